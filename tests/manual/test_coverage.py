"""Everything public is in the manual, and the manual's links lead somewhere."""

import re

import pytest

from hostcore_hookspecs import hooks
from support import reference
from support.manual import CHECKOUT, PAGES, undocumented


@pytest.fixture
async def env(sandbox):
    async with sandbox.open() as env:
        yield env


def test_every_hook_has_a_contract_and_a_row():
    specs = {name: spec for name, spec in vars(hooks).items() if name.startswith("hostcore_")}
    assert len(specs) == 19 and all(spec.__doc__ for spec in specs.values())
    assert [name for name in specs if f"| `{name}" not in PAGES["hooks"]] == []


async def test_every_member_option_and_event(env):
    members = [name for name in dir(env) if name[0] != "_"]
    assert undocumented([*members, *env.options, *env.options["init"], *vars(env.EVENT)]) == []


async def test_every_setting_is_described(env):
    assert [key for key, setting in env.settings_schema().items() if not setting.description] == []


async def test_the_generated_pages_are_current(env):
    for name, text in reference.pages(env).items():
        assert PAGES[name] == text, "Run python tests/manual/generate.py."


def anchors(text):
    headings = re.findall(r"(?m)^#+ (.*)", re.sub(r"(?s)```.*?```", "", text))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links(page):
    own = CHECKOUT / ("README.md" if page == "README" else f"docs/{page}.md")
    prose = re.sub(r"(?s)```.*?```", "", PAGES[page])
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose):
        file = (own.parent / target).resolve() if target else own
        assert file.exists(), target
        assert not anchor or anchor in anchors(file.read_text()), f"{target}#{anchor}"
    assert page == "README" or f"(docs/{page}.md)" in PAGES["README"]
