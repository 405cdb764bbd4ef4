"""What a client's model reads holds no credential. Programs and other tools get values whole."""

from hostcore import ToolContext, ToolFailedError, ToolResult
from support.serving import both_revisions, connected, error_of, text_of, write_skill

TOKEN = "h5Tq8Wn3Ck7Xe2"


@both_revisions
async def test_results_errors_and_texts_are_masked(sandbox, monkeypatch, mode):
    monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
    write_skill(sandbox, "deploy", f"Use {TOKEN}.")
    sandbox.write("user/prompts/ship.md", f"Ship with {TOKEN}.")
    blocks = [{"type": "text", "text": f"is {TOKEN}"}]

    def data() -> dict:
        return {"rows": [{"token": TOKEN}]}

    def fail() -> None:
        raise ToolFailedError("It failed.", ToolResult(blocks))

    async def measure(context: ToolContext) -> int:
        inner = await context.env.tool_call("data", {}, context, as_result=True)
        return len(inner.structured["rows"][0]["token"])

    async with sandbox.open() as env:
        for function in (data, fail, measure):
            env.tool_add(function.__name__, function)
        env.tool_add("blocks", lambda: ToolResult(blocks, {"token": TOKEN}))
        assert await env.tool_call("data", {}) == data()
        async with connected(await env.mcp_serve(), mode) as client:
            replies = [
                await client.call_tool("data", {}),
                await client.call_tool("blocks", {}),
                await client.call_tool("skill_load", {"name": "deploy"}),
                await client.get_prompt("ship"),
                await error_of(client, "fail"),
            ]
            assert await text_of(client, "measure") == str(len(TOKEN))
    for reply in map(repr, replies):
        assert TOKEN not in reply and "********" in reply
