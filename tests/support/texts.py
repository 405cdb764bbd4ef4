"""Writing skills, and plugins that declare them."""

from types import ModuleType

from ruamel.yaml import YAML

from hostcore import Policy, hookimpl

PROJECT = "project/.agents/skills"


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


def load_yaml(text):
    """As the library itself reads it, without hostcore's reader."""
    return YAML(typ="safe", pure=True).load(text)
