"""One scripted client gets the same replies from each reference server and through `serve`.

`as_if_direct` and `as_served` hold every deliberate difference. The manual lists the same.
"""

import asyncio
import json
import os
import re
import shutil
import subprocess
from contextlib import asynccontextmanager

import pytest
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.stdio import stdio_client

from support import need
from support.mcp_servers import configure
from support.serving import connected, on_stdio

pytestmark = pytest.mark.filterwarnings("ignore::mcp.shared.exceptions.MCPDeprecationWarning")
PREFIX = "ref__"
TIMES = r"\d{1,2}:\d\d:\d\d(\.\d+)?(\s[AP]M)?|\b1[6-9]\d{11}\b"


def scripts(folder):
    """For each server: its command line, and a call of each of its tools."""
    file, repo = f"{folder}/note.txt", {"repo_path": str(folder)}
    zones = {"source_timezone": "UTC", "target_timezone": "Asia/Tokyo"}
    everything = [
        ("echo", {"message": "héllo \U0001f600"}),
        ("get-sum", {"a": 2, "b": 0.5}),
        ("get-annotated-message", {"messageType": "error", "includeImage": True}),
        ("get-resource-links", {"count": 3}),
        ("get-resource-reference", {"resourceType": "Text", "resourceId": 2}),
        ("get-structured-content", {"location": "Chicago"}),
        ("get-tiny-image", {}),
        ("gzip-file-as-resource", {"name": "a.gz", "data": "data:text/plain;base64,aGk="}),
        ("trigger-long-running-operation", {"duration": 0.2, "steps": 2}),
        ("trigger-elicitation-request", {}),
        ("trigger-sampling-request", {"prompt": "Why?"}),
        ("get-roots-list", {}),
    ]
    filesystem = [
        ("list_allowed_directories", {}),
        ("write_file", {"path": f"{folder}/new.txt", "content": "one\n"}),
        ("edit_file", {"path": file, "edits": [{"oldText": "hello", "newText": "bye"}]}),
        ("create_directory", {"path": f"{folder}/inner"}),
        ("move_file", {"source": f"{folder}/new.txt", "destination": f"{folder}/inner/new.txt"}),
        *((name, {"path": file}) for name in ("read_file", "read_text_file", "read_media_file")),
        ("read_multiple_files", {"paths": [file, f"{folder}/gone"]}),
        ("get_file_info", {"path": file}),
        ("list_directory", {"path": str(folder)}),
        ("list_directory_with_sizes", {"path": f"{folder}/inner"}),
        ("directory_tree", {"path": f"{folder}/inner"}),
        ("search_files", {"path": str(folder), "pattern": "*.txt"}),
        ("read_text_file", {"path": str(folder.parent / "outside")}),
    ]
    time = [
        ("get_current_time", {"timezone": "Asia/Tokyo"}),
        ("convert_time", {"time": "12:00", **zones}),
        ("get_current_time", {"timezone": "Nowhere/Land"}),
    ]
    git = [
        ("git_status", repo),
        ("git_diff_unstaged", repo),
        ("git_add", {**repo, "files": ["note.txt"]}),
        ("git_diff_staged", repo),
        ("git_reset", repo),
        ("git_create_branch", {**repo, "branch_name": "other"}),
        ("git_checkout", {**repo, "branch_name": "other"}),
        ("git_branch", {**repo, "branch_type": "local"}),
        ("git_diff", {**repo, "target": "main"}),
        ("git_log", repo),
        ("git_show", {**repo, "revision": "HEAD"}),
        ("git_add", {**repo, "files": ["note.txt"]}),
        ("git_commit", {**repo, "message": "Second"}),
        ("git_show", {**repo, "revision": "nothing"}),
    ]
    return {
        "everything": ([], everything),
        "filesystem": ([str(folder)], filesystem),
        "time": ([], time),
        "git": ([], git),
    }


DATES = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2026-01-02T03:04:05 +0000")
DATES |= {f"GIT_{who}_{what}": "a" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}


def fresh(folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    (folder / "note.txt").write_text("first\n")
    for words in ("init -q -b main", "add .", "commit -qm First"):
        subprocess.run(
            [need("git"), *words.split()], cwd=folder, check=True, env=os.environ | DATES
        )
    (folder / "note.txt").write_text("hello\n")


def plain(model):
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


async def transcript(connect, prefix, calls, folder):
    """Every reply, and all that the server has asked or sent meanwhile, by step."""
    seen, updated = {}, asyncio.Event()

    async def step(name, request):
        try:
            reply = plain(await request)
        except MCPError as error:
            reply = {"error": error.code, "message": error.message}
        seen[name] = reply
        return reply

    def answering(name, result):
        async def answer(_, params=None):
            if params:
                seen[name] = {k: v for k, v in plain(params).items() if k != "_meta"}
            return result

        return answer

    async def progress(*values):
        if values[0] == 1:  # The last may come after the result.
            seen["progress"] = list(values)

    async def hear(message):
        if isinstance(message, types.ResourceUpdatedNotification):
            seen["update"] = message.params.uri
            updated.set()

    said = types.CreateMessageResult(
        role="assistant", content=types.TextContent(text="So."), model="m"
    )
    roots = types.ListRootsResult(roots=[types.Root(uri=folder.as_uri(), name="Mine")])
    fresh(folder)
    async with connect(
        sampling_callback=answering("sampling", said),
        elicitation_callback=answering("question", types.ElicitResult(action="decline")),
        list_roots_callback=answering("roots", roots),
        message_handler=hear,
    ) as client:
        seen["instructions"] = client.instructions
        await step("tools", client.list_tools())
        links = []
        for n, (name, arguments) in enumerate(calls):
            reply = await step(
                f"{n} {name}", client.call_tool(prefix + name, arguments, 60, progress)
            )
            links += [block["uri"] for block in reply.get("content", ()) if "uri" in block]
        await step("no such tool", client.call_tool(f"{prefix}nothing"))
        await step("wrong arguments", client.call_tool(prefix + calls[1][0], {}))
        await step("prompts", client.list_prompts())
        await step("resourceTemplates", client.list_resource_templates())
        listed = (await step("resources", client.list_resources())).get("resources", ())
        for uri in [*(resource["uri"] for resource in listed), *links]:
            await step(f"read {uri}", client.read_resource(uri))
        if not listed:
            return seen
        for name, arguments in {
            "simple-prompt": {},
            "args-prompt": {"city": "Oslo"},
            "completable-prompt": {"department": "Sales", "name": "Eve"},
            "resource-prompt": {"resourceType": "Text", "resourceId": "1"},
        }.items():
            await step(name, client.get_prompt(prefix + name, arguments))
        prompt = types.PromptReference(name=f"{prefix}completable-prompt")
        name = {"name": "name", "value": ""}
        await step("complete a prompt", client.complete(prompt, name, {"department": "Sales"}))
        template = types.ResourceTemplateReference(uri="demo://resource/dynamic/text/{resourceId}")
        await step(
            "complete a URI", client.complete(template, {"name": "resourceId", "value": "1"})
        )
        async with subscribed(client, "demo://resource/dynamic/text/1"):
            for n in ("on", "off"):
                await step(f"updates {n}", client.call_tool(f"{prefix}toggle-subscriber-updates"))
                await asyncio.wait_for(updated.wait(), 30)
    return seen


@asynccontextmanager
async def subscribed(client, uri):
    if client.protocol_version >= "2026":
        async with client.listen(resource_subscriptions=[uri]):
            yield
    else:
        await client.subscribe_resource(uri)
        yield
        await client.unsubscribe_resource(uri)


LISTS = ("tools", "prompts", "resources", "resourceTemplates")


def comparable(seen):
    """Less what differs between any two runs, or revisions: times, and the reply's envelope."""
    seen = json.loads(re.sub(TIMES, "TIME", json.dumps(seen, ensure_ascii=False)))
    for name, reply in seen.items():
        if isinstance(reply, dict):
            for key in ("resultType", "ttlMs", "cacheScope"):
                reply.pop(key, None)
            if not [key for key in reply.get("_meta", ()) if "modelcontextprotocol" not in key]:
                reply.pop("_meta", None)
            if "/dynamic/blob/" in name:  # It holds the time.
                reply["contents"][0]["blob"] = bool(reply["contents"][0]["blob"])
    return seen


def as_served(direct):
    """A server's own replies, with the changes that hostcore means to make."""
    for field in LISTS:
        # A list that the server lacks is empty. Names have its prefix, and are in another order.
        entries = direct[field].get(field, ())
        direct[field] = {PREFIX + e["name"]: {**e, "name": PREFIX + e["name"]} for e in entries}
    for tool in direct["tools"].values():
        tool.pop("execution", None)  # Calls are not run as tasks.
        tool["annotations"] = {"readOnlyHint": False, **tool.get("annotations", {})}
    # hostcore refuses these two itself, in its own words.
    for name in ("no such tool", "wrong arguments"):
        reply = direct.pop(name)
        assert reply.get("isError") or reply.get("error")
    return direct


def as_if_direct(served, instructions):
    """The replies through `serve`, less what hostcore adds."""
    for field in LISTS:
        served[field] = {entry["name"]: entry for entry in served[field][field]}
    # Its own instructions and a heading come first.
    if instructions is None or served["instructions"].endswith(f"\n\n{instructions.strip()}"):
        served["instructions"] = instructions
    assert served.pop("no such tool")["error"] == -32602
    assert served.pop("wrong arguments")["isError"]
    return served


@pytest.mark.parametrize("name", ["everything", "filesystem", "time", "git"])
async def test_every_reply_is_the_same_through_serve(sandbox, name):
    folder = sandbox.root / "work"
    args, calls = scripts(folder)[name]
    command = need(f"mcp-server-{name}")
    entry = {"command": command, "args": args, "env": DATES, "start_timeout": 120}
    configure(sandbox, ref={**entry, "trust_hints": True, "sampling": True})

    def directly(**options):
        program = StdioServerParameters(command=command, args=args, env=DATES)
        return Client(stdio_client(program, subprocess.DEVNULL), **options)

    direct = as_served(comparable(await transcript(directly, "", calls, folder)))
    async with sandbox.open() as env:
        await env.tools()
    ways = [("stdio", "legacy"), ("http", "auto")]
    for transport, mode in ways + [("stdio", "auto"), ("http", "legacy")] * (name == "everything"):

        @asynccontextmanager
        async def through_serve(transport=transport, mode=mode, **options):
            if transport == "stdio":
                async with on_stdio(sandbox, "--include", "ref__*", mode=mode, **options) as client:
                    yield client
            else:
                async with sandbox.open() as env:
                    listener = await env.mcp_serve(include=["ref__*"])
                    async with connected(listener, mode, "mine", **options) as client:
                        yield client

        served = comparable(await transcript(through_serve, PREFIX, calls, folder))
        served = as_if_direct(served, direct["instructions"])
        assert served.keys() == direct.keys(), (transport, mode)
        for step, reply in direct.items():
            assert served[step] == reply, (transport, mode, step)
