"""Runs the conformance suite's client scenarios against a user of hostcore's public API.

Usage, inside a network namespace: mcp_conformance.py FOLDER REVISION

The suite starts a command for each scenario. That only relays the scenario to this process, so
that the SDK is imported once. What each scenario's calls gave ends up in FOLDER/results.json.
"""

import asyncio
import json
import shlex
import sys
from pathlib import Path

import httpx2

from hostcore import Env, HostcoreError, McpLoginRequiredError, ToolContext

EXAMPLES = {"number": 2, "integer": 2, "string": "text", "boolean": True}
RELAY = """
import json, os, socket, sys
names = ("MCP_CONFORMANCE_SCENARIO", "MCP_CONFORMANCE_CONTEXT")
with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as driver:
    driver.sendall(json.dumps([sys.argv[2], *map(os.environ.get, names)]).encode() + b"\\n")
    sys.exit(driver.recv(2) != b"ok")
"""


async def browser(address):
    async with httpx2.AsyncClient(follow_redirects=True) as client:
        await client.get(address)


def least(schema):
    """A value for each field that must have one."""
    fields = schema.get("properties", {}).items()
    needed = [(n, f) for n, f in fields if n in schema.get("required", ()) and "default" not in f]
    return {name: EXAMPLES.get(field.get("type")) for name, field in needed}


async def accept(question):
    return least(question.schema)


async def use(env, scenario, given, results):
    await env.mcp_connect("s")
    tools = [tool for name, tool in (await env.tools()).items() if name.startswith("s__")]
    calls = [(f"s__{call['name']}", call["arguments"]) for call in given.get("toolCalls", ())]
    calls = calls or [(tool.name, least(tool.schema)) for tool in tools]
    for name, arguments in calls * (2 if "migration" in scenario else 1):
        try:
            results[name] = (await env.tool_call(name, arguments, ToolContext(on_ask=accept))).text
        except McpLoginRequiredError:
            raise
        except HostcoreError as error:
            results[name] = f"error: {error}"
    if scenario == "http-standard-headers":
        for resource in await env.mcp_resources("s"):
            await env.mcp_resource("s", resource["uri"])
        for prompt in await env.mcp_prompts("s"):
            await env.mcp_prompt(prompt["name"])


async def play(folder, url, scenario, given):
    oauth = {key: given[key] for key in ("client_id", "client_secret", "issuer") if key in given}
    if scenario == "auth/basic-cimd":
        oauth["client_metadata_url"] = "https://conformance-test.local/client-metadata.json"
    results = {}
    async with Env.open(folder, settings={"mcp": {"s": {"url": url, "oauth": oauth}}}) as env:
        for logins in range(3):
            try:
                if logins:
                    await env.mcp_login("s", open_url=browser)
                await use(env, scenario, given, results)
                break
            except McpLoginRequiredError:
                continue
            except HostcoreError as error:
                results["error"] = str(error)
                break
    return results


async def main(folder, revision):
    results, one_at_a_time = {}, asyncio.Lock()

    async def relayed(reader, writer):
        url, scenario, context = json.loads(await reader.readline())
        try:
            async with one_at_a_time:
                results[scenario] = await play(folder, url, scenario, json.loads(context or "{}"))
            writer.write(b"ok")
        finally:
            writer.close()

    async with await asyncio.start_server(relayed, "127.0.0.1", 0) as server:
        (folder / "relay.py").write_text(RELAY)
        port = server.sockets[0].getsockname()[1]
        command = shlex.join([sys.executable, "-IS", str(folder / "relay.py"), str(port)])
        options = ["--command", command, "--requirements", revision, "--timeout", "150000"]
        suite = await asyncio.create_subprocess_exec("conformance", "client", *options, cwd=folder)
        status = await suite.wait()
    (folder / "results.json").write_text(json.dumps(results))
    return status


if __name__ == "__main__":
    sys.exit(asyncio.run(main(Path(sys.argv[1]), sys.argv[2])))
