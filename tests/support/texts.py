"""Writing skills, and plugins that declare them."""

from contextlib import asynccontextmanager
from types import ModuleType

from ruamel.yaml import YAML

from hostcore import Policy, hookimpl

PROJECT = "project/.agents/skills"
REDACTOR = """
from hostcore import hookimpl

@hookimpl
def hostcore_result_filter(result):
    return result.replace("hunter2", "[gone]") if isinstance(result, str) else None
"""


def write_skill(sandbox, name, body="Do it.", root=PROJECT, folder=None, more=""):
    """Gives the skill's folder. Its body starts on line 5, or later with `more` front matter."""
    text = f"---\nname: {name}\ndescription: About {name}.\n{more}---\n{body}\n"
    return sandbox.write(f"{root}/{folder or name}/SKILL.md", text).parent


def plugin(name, **results):
    hooks = {f"hostcore_{hook}": _returning(value) for hook, value in results.items()}
    module = ModuleType(name)
    vars(module).update(hooks)
    return module


def _returning(value):
    return hookimpl(lambda: value)


def denying(*patterns):
    return plugin("acme", policy=Policy(deny_skills=patterns))


@asynccontextmanager
async def audited(sandbox, result_filter=None, **options):
    """An Env whose filter redacts `hunter2`, and its records, which are all in once it closes."""
    records, auditor = [], ModuleType("auditor")
    exec(REDACTOR, vars(auditor))
    if result_filter:
        auditor.hostcore_result_filter = hookimpl(result_filter)
    auditor.hostcore_activity = hookimpl(lambda record: records.append(record))
    async with sandbox.open(plugins=[auditor], **options) as env:
        yield env, records


def load_yaml(text):
    """As the library itself reads it, without hostcore's reader."""
    return YAML(typ="safe", pure=True).load(text)
