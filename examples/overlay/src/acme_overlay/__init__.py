"""One organisation's rules for every agent on a machine. Copy it, and put in your own."""

import shutil
from pathlib import Path

from hostcore import Env, Probe, Setting, hookimpl

hostcore_api = 1

HERE = Path(__file__).parent


@hookimpl
def hostcore_settings_schema() -> list[Setting]:
    text = {"type": "string"}
    return [
        Setting("acme.team", description="The team that you work in.", schema=text),
        Setting("acme.help", description="Where to ask about these rules.", schema=text),
    ]


@hookimpl
def hostcore_settings() -> Path:
    return HERE / "settings.yaml"


@hookimpl
def hostcore_policy() -> Path:
    return HERE / "policy.yaml"


@hookimpl
def hostcore_skills() -> list[Path]:
    return [HERE / "skills"]


@hookimpl
def hostcore_prompts() -> list[Path]:
    return [HERE / "prompts"]


def workstation(env: Env) -> dict[str, object]:
    return {
        "team": env.settings["acme"]["team"],
        "freeDiskGiB": shutil.disk_usage(env.folder).free // 2**30,
    }


@hookimpl
def hostcore_probes() -> list[Probe]:
    return [Probe("workstation", workstation)]
