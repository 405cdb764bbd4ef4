"""`hostcore.testing.Sandbox`: a place for tests that must see nothing of their machine."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pytest

from hostcore import SyncEnv
from hostcore.testing import Opening, open_isolated

pytest.register_assert_rewrite("hostcore_devkit.provider_contract")

_KEPT_VARIABLES = re.compile(
    r"PATH|PATHEXT|LANG|LC_\w+|TZ|TERM|TMPDIR|TEMP|TMP|USER(NAME)?|LOGNAME|SHELL|SYSTEMROOT|COMSPEC"
    r"|CI|SSL_CERT_\w+|PYTEST_\w+|COVERAGE_\w+|WINE\w+",
    re.IGNORECASE,
)


class Sandbox:
    """A temporary home, user folder and project, with clean variables, no detection or download.

    `open` loads the built-ins, the files in the user folder, and only those other plugins that it
    is given. `run` starts the real program, which sees whatever is installed, and `site`.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.home = root / "home"
        self.user = root / "user"
        self.project = root / "project"
        self.site = root / "site"
        for folder in (self.home, self.user, self.project, self.site):
            folder.mkdir()

    @property
    def variables(self) -> dict[str, str]:
        """What the fixture sets, having removed all but the most basic variables."""
        return {
            "HOME": str(self.home),
            "USERPROFILE": str(self.home),
            "APPDATA": str(self.home / "AppData" / "Roaming"),
            "HOSTCORE_HOME": str(self.user),
            "HOSTCORE_DETECT": "0",
            "HOSTCORE_HUGGINGFACE": "0",
            "PYTHONPATH": str(self.site),
        }

    def write(self, path: str | Path, text: str) -> Path:
        """Write dedented text to a path under the sandbox, such as `user/settings.yaml`."""
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(text).removeprefix("\n"), encoding="utf-8", newline="")
        return file

    def open(self, **options: Any) -> Opening:
        """`Env.open` on the project, with `open_isolated`'s `installed=` and `overlays=`."""
        return open_isolated(self.project, **options)

    def open_sync(self, **options: Any) -> SyncEnv:
        """`open`, as `Env.open_sync`."""
        return self.open(**options).blocking()

    def install(
        self,
        name: str,
        source: str,
        *,
        overlay: bool = False,
        distribution: str | None = None,
        files: Mapping[str, str] | None = None,
    ) -> Path:
        """Put a one-plugin distribution into `site`, and give its package's folder."""
        distribution = distribution or f"{name}-dist"
        package = re.sub(r"\W", "_", distribution)
        group = "hostcore.overlays" if overlay else "hostcore"
        info = f"site/{package}-1.0.dist-info"
        self.write(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {distribution}\nVersion: 1.0\n"
        )
        self.write(f"{info}/entry_points.txt", f"[{group}]\n{name} = {package}\n")
        for path, text in {"__init__.py": source, **(files or {})}.items():
            self.write(f"site/{package}/{path}", text)
        return self.site / package

    def python(self, *arguments: str, **options: Any) -> subprocess.CompletedProcess[str]:
        """Run this interpreter in the project. `options` go to `subprocess.run`."""
        defaults: dict[str, Any] = {"cwd": self.project, "timeout": 120, "encoding": "utf-8"}
        if "input" not in options:
            defaults["stdin"] = subprocess.DEVNULL
        command = [sys.executable, *arguments]
        return subprocess.run(command, capture_output=True, text=True, **{**defaults, **options})

    def run(self, *arguments: str, **options: Any) -> subprocess.CompletedProcess[str]:
        """Run `hostcore` in the project."""
        return self.python("-m", "hostcore", *arguments, **options)

    def json(self, *arguments: str, **options: Any) -> Any:
        """What a command that must succeed prints under `--format json`."""
        result = self.run(*arguments, "--format", "json", **options)
        if result.returncode:
            pytest.fail(
                f"hostcore {' '.join(arguments)} exited {result.returncode}: {result.stderr}"
            )
        return json.loads(result.stdout)


@pytest.fixture
def sandbox(
    tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch
) -> Iterator[Sandbox]:
    """A fresh `Sandbox`. Its variables hold for this process and its children during the test."""
    box = Sandbox(tmp_path_factory.mktemp("sandbox").resolve())
    for name in [name for name in os.environ if not _KEPT_VARIABLES.fullmatch(name)]:
        monkeypatch.delenv(name)
    for name, value in box.variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.syspath_prepend(box.site)
    yield box
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(box.root)):
            del sys.modules[name]
