"""Checking a server's results against its own `outputSchema`."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from hostcore.text import one_line


class OutputChecks:
    """The compiled output schemas of one server's tools, by name."""

    def __init__(self) -> None:
        self._compiled: dict[str, tuple[object, Any]] = {}

    def misfit(self, name: str, schema: dict[str, Any], data: object) -> str | None:
        """What to report if `data` does not fit. A schema that cannot be compiled takes all."""
        known, check = self._compiled.get(name, (None, None))
        if known is not schema:
            from jsonschema_rs import validator_for

            check = None
            with suppress(Exception):
                check = validator_for(schema, validate_formats=False, offline=True)
            self._compiled[name] = schema, check
        with suppress(ValueError):
            if check and not check.is_valid(data):
                # The schema's rule, and no part of the result, which filters have yet to see.
                rule = "/".join(map(str, next(check.iter_errors(data)).schema_path))
                fault = "has no structured content" if data is None else f"breaks its {rule}"
                return (
                    f"A result of the tool {name!r} does not fit its outputSchema: it "
                    f"{one_line(fault)[:200]}. It was passed on as it is. Tell the server's author."
                )
        return None
