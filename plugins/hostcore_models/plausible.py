"""A protocol's models, less what cannot be true of them."""

from __future__ import annotations

from typing import Any

from hostcore import EndpointError, Model, Price

MAX_MODELS = 200_000
_ABSURD = 10**12


def _tokens(value: Any) -> int | None:
    return int(value) if type(value) in (int, float) and 1 <= value < _ABSURD else None


def _dollars(value: Any) -> float | None:
    return float(value) if type(value) in (int, float) and 0 <= value < _ABSURD else None


def _kinds(value: Any) -> tuple[str, ...] | None:
    if not isinstance(value, list | tuple):
        return None
    return tuple(kind for kind in value if isinstance(kind, str)) or None


def _plausible(model: Model) -> Model:
    """Servers send 0, -1 or text for what they do not know."""
    price = model.price and Price(*map(_dollars, model.price))
    return Model(
        model.id,
        _tokens(model.context_window),
        _tokens(model.max_output),
        model.tools if isinstance(model.tools, bool) else None,
        model.thinking if isinstance(model.thinking, bool) else None,
        _kinds(model.inputs),
        None if price == Price() else price,
    )


def usable(listed: list[Model]) -> list[Model]:
    if len(listed) > MAX_MODELS:
        raise EndpointError(f"It lists more than {MAX_MODELS:,} models. Check its url.")
    for other in (item for item in listed if not isinstance(item, Model)):
        raise EndpointError(
            f"Its protocol's `models` gave a {type(other).__name__}, not a hostcore.Model. Tell "
            "the provider's author."
        )
    models = [_plausible(m) for m in listed if isinstance(m.id, str) and m.id.strip()]
    if listed and not models:
        raise EndpointError("It lists models without names. Check its provider and url.")
    return models
