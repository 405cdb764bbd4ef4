"""What policy's rules and redaction add to a call and to a start."""

import json
import os

from bench_growth import tools

PROGRAM = """
import asyncio, time
from hostcore import Env

RESULT = {result}

async def add(a: int, b: int = 1):
    return RESULT

async def main():
    async with Env.open(".") as env:
        env.tool_add("add", add)
        await env.tool_call("add", {{"a": 1}}, as_result={converted})
        started = time.perf_counter()
        for n in range({calls}):
            await env.tool_call("add", {{"a": {a}}}, as_result={converted})
        print(time.perf_counter() - started)

asyncio.run(main())
"""
TOOL = "from hostcore import tool\n@tool\ndef add(a: int, b: int = 1):\n    return a + b\n"
ROWS = "[{'id': n, 'text': 'Some words.\\n' * 7} for n in range(10_000)]"


def rules(count, tool):
    entry = {"effect": "deny", "tool": tool, "when": 'args.a == -N && !("x" in principal.groups)'}
    return {
        "rules": [{k: v.replace("N", str(n + 1)) for k, v in entry.items()} for n in range(count)]
    }


def run(bench):
    file = bench.sandbox.root / "policy.yaml"

    def under(policy, work):
        def side():
            file.write_text(json.dumps(policy))
            os.environ["HOSTCORE_POLICY"] = str(file)
            try:
                return work()
            finally:
                del os.environ["HOSTCORE_POLICY"]

        return side

    def calls(work, policy, result="2", calls=20_000, converted=False, a="1"):
        source = PROGRAM.format(result=result, calls=calls, converted=converted, a=a)
        program = bench.python(source)
        sides = under(policy, program), program
        bench.compare(work, *sides, against="no policy", per=calls, self_timed=True)

    redact = {"redact": ["AKIA[0-9A-Z]{16}", r"\b\d{3}-\d{2}-\d{4}\b"]}
    calls("`tool_call`, 100 rules for other tools", rules(100, "*otherN*"))
    calls("`tool_call`, 1 rule whose `when` is false", rules(1, "add"))
    calls("`tool_call`, 100 rules whose `when` is false", rules(100, "add"))
    calls("`tool_call`, the same, with a new value each time", rules(100, "add"), a="n")
    calls("`tool_call`, 2 patterns to redact", redact, "'Some words.'", converted=True)
    calls("`tool_call`, 2 patterns to redact in 1 MB", redact, ROWS, calls=5, converted=True)
    bench.sandbox.write("user/tools/maths.py", TOOL)
    command = bench.hostcore("tools", "call", "add", '{"a": 1}')
    ruled = under(rules(100, "*otherN*") | redact, command)
    bench.compare(
        "`hostcore tools call`, 100 rules, 2 patterns", ruled, command, against="no policy"
    )
    for size in (500, 5000):
        tools(bench.sandbox, size)
        policy = rules(size // 10, "*_N0") | {"deny_tools": [f"*_{n}1" for n in range(size // 10)]}
        listing, work = bench.hostcore("tools"), f"{size:,} tools, {size // 5:,} globs"
        bench.compare(
            f"`hostcore tools`, {work}", under(policy, listing), listing, against="no policy"
        )
        check = bench.hostcore("policy", "check", file, "--format", "json")
        bench.compare(f"`hostcore policy check`, {work}", under(policy, check))
