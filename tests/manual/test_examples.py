"""The manual's Python examples, run in a project that has what they speak of.

The tutorials, which are followed step by step, have their own tests.
"""

import json

import pytest

from support.chat import calls
from support.manual import PAGES, blocks

TUTORIALS = {"bundles", "devkit", "fleet", "frameworks", "overlays", "providers", "testing"}
TUTORIALS |= {"guide-plugins", "guide-user"}

# Runs a page's examples in order. Those that are plugins are then loaded, strictly.
RUNNER = """
import ast, asyncio, json, sys, types
import httpx2
from hostcore.formats import parse
from hostcore import *

page = json.load(sys.stdin)

async def run(source, names):
    outcome = eval(compile(source, "example", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
    if outcome is not None:
        await outcome

async def main():
    names = dict(globals())
    for source in page["examples"]:
        if "@hookimpl" in source:
            plugin = sys.modules["example"] = types.ModuleType("example")
            plugin.__file__ = page["file"]
            await run("from hostcore import *", vars(plugin))
            await run(source, vars(plugin))
            await (await Env.open(".", plugins=[plugin], strict=True)).close()
            continue
        async with Env.open(".") as env, httpx2.AsyncClient() as client:
            names.update(env=env, client=client, **page["names"])
            await run(page["setup"], names)
            await run(source, names)

asyncio.run(main())
"""

ADD = "def plus(a: int, b: int) -> int: return a + b\n"
SETUP = {
    "agents": "open('dog.jpg', 'wb').close()",
    "forge": f"{ADD}env.tool_add('add', plus); definition = parse(triple, 'a.yaml')",
    "mcp": "env.tool_add('time__get_current_time', lambda timezone: env.tool_result(timezone))",
    "models": "redraw = print; messages = [{'role': 'user', 'content': 'Hi'}]",
    "processes": "await (await env.spawn('git', ['init'])).communicate()",
    "tools": "def echo(text): return text\nname, args, schema = 'add', {}, {'type': 'object'}",
}


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python") and p not in TUTORIALS])
def test_a_pages_examples_run(sandbox, furnished, page):
    listing = furnished.listing
    if page == "README":
        sandbox.write("user/tools/maths.py", blocks(page, "python")[0])
    if page == "agents":
        dog = calls(final_result={"name": "Rex", "age": 3})
        furnished.chat.turns += [lambda seen: dog if "final_result" in seen.tools else "Yes."] * 9
    examples = blocks(page, "python")
    if page == "guide-embedding":
        # Its later examples share one Env.
        examples[2:] = ["".join(examples[2:])]
    package = sandbox.write("package/skills/.keep", "").parents[1]
    given = {
        "examples": examples,
        "setup": SETUP.get(page, ""),
        "file": str(package / "__init__.py"),
        "names": {"url": listing.url, "key": listing.key, "triple": blocks("forge", "yaml")[0]},
    }
    result = sandbox.python("-c", RUNNER, input=json.dumps(given))
    assert result.returncode == 0, result.stderr
    if page == "guide-embedding":
        assert [shown for shown in blocks(page, "text") if shown not in result.stdout] == []
