"""Providers that sign for themselves, run in the process, or chat through a wire of their own."""

import hmac
import re
import sys
from types import ModuleType

import pytest

from hostcore import EndpointError, Policy, PolicyError, Provider
from support.chat import OpenAIChat
from support.manual import PAGES
from support.plugins import plugin
from support.vendors import configure

pytestmark = pytest.mark.xdist_group("pydantic-ai")

AT_ONCE = {"Retry-After-Ms": "1"}


def printed(heading, number=0, name="acme"):
    """An example of the manual, as a module."""
    section = PAGES["providers"].partition(f"## {heading}")[2]
    module = ModuleType(name)
    exec(re.findall(r"(?s)```python\n(.*?)```", section)[number], vars(module))
    return module


SIGNING = sys.modules["hostcore_acme"] = printed("Signing requests", name="hostcore_acme")
TestThePrintedContract = printed("Signing requests", 1).TestAcme
del sys.modules["hostcore_acme"]


async def run(env, model):
    return (await (await env.agent_create(model, tools=[])).run("Hi")).text


class Signed(OpenAIChat):
    provider = "acme"

    def given_key(self, request):
        text = f"POST {request.path}\n{request.text}".encode()
        signature = hmac.digest(self.key.encode(), text, "sha256").hex()
        return self.key if request.headers["Authorization"] == f"HMAC {signature}" else None


async def test_chat_is_signed_after_masking_and_at_each_redirect(sandbox, serve):
    server = serve(lambda: Signed((307, {}, {"Location": "/b/v1/chat/completions"}), "Hello."))
    configure(sandbox, acme=server.endpoint())
    async with sandbox.open(plugins=[SIGNING]) as env:
        agent = await env.agent_create("acme/m", tools=[])
        assert (await agent.run(f"My key is {server.key}")).text == "Hello."
    assert len(server.requests) == 2
    assert not any(server.key in f"{r.headers}{r.text}" for r in server.requests)


async def test_a_signer_can_neither_leave_the_origin_nor_show_the_key(sandbox, serve):
    here, elsewhere = serve(), serve()

    class Moving(SIGNING.Acme):
        async def sign_request(self, request, access):
            request.url = request.url.join(elsewhere.url)

    class Failing(SIGNING.Acme):
        def sign_request(self, request, access):
            raise ValueError(f"{access.key} is too short")

    async with sandbox.open(providers={"moving": Moving, "failing": Failing}) as env:
        with pytest.raises(EndpointError, match="off the origin"):
            await env.login("moving", url=here.url, token="short-key")
        with pytest.raises(EndpointError, match=r"could not sign.*is too short") as error:
            await env.login("failing", url=here.url, token="short-key")
    assert "short-key" not in str(error.value) and not (here.requests or elsewhere.requests)


async def test_a_model_in_the_process_needs_no_url_and_is_under_policy(sandbox):
    echo, heard = printed("A model in the process"), []
    audit = plugin("audit", activity=lambda record: heard.append(record))
    only = plugin("org", policy=Policy(allow_models=["echo/*"]))
    async with sandbox.open(plugins=[echo, audit], overlays=[only]) as env:
        await env.login("echo", scope="user")
        assert await run(env, "echo/parrot") == "Hi"
        refusal = await env.connection("echo/parrot").http_client().get("http://127.0.0.1:1/")
        assert "has no url" in refusal.text
    assert (heard[0].name, heard[0].outcome) == ("echo/parrot", "ok")
    none = plugin("org", policy=Policy(allow_models=["openai/*"]))
    async with sandbox.open(plugins=[echo], overlays=[none]) as env:
        with pytest.raises(PolicyError):
            await run(env, "echo/parrot")
        await env.logout("echo")
    found = Provider("found", echo.Echo, in_process=True, detect_running=True)
    detecting = {"detect": True, "detect_urls": {"ollama": False, "lmstudio": False}}
    async with sandbox.open(providers=[found], settings=detecting) as env:
        assert await run(env, None) == "Hi"


@pytest.mark.parametrize(
    ("status", "kind", "attempts"),
    [
        (401, "auth", 1),
        (404, "url", 1),
        (422, "answer", 1),
        (429, "rate_limit", 3),
        (503, "down", 3),
    ],
)
async def test_an_own_wire_fails_as_a_built_in_does(sandbox, fake_server, status, kind, attempts):
    server = fake_server(lambda _: (status, {"message": "Not so, a-key-0123."}, AT_ONCE))
    configure(sandbox, acme={"url": server.url, "auth": "a-key-0123", "list": False})
    async with sandbox.open(plugins=[printed("Chatting")]) as env:
        with pytest.raises(EndpointError, match="Not so") as error:
            await run(env, "acme/swift")
    assert (error.value.kind, error.value.status, len(server.requests)) == (kind, status, attempts)
    assert "a-key-0123" not in str(error.value)


async def test_an_own_wire_outlasts_a_broken_connection(sandbox, fake_server):
    replies = [(200, "", {"Content-Length": "many"}), (200, {"text": "Hello."})]
    server = fake_server(lambda _: replies.pop(0))
    configure(sandbox, acme={"url": server.url, "auth": "a-key", "list": False})
    async with sandbox.open(plugins=[printed("Chatting")]) as env:
        assert await run(env, "acme/swift") == "Hello."


async def test_only_a_bearer_token_is_taken_for_a_placeholder(sandbox, fake_server):
    server = fake_server(lambda _: (200, {}))
    configure(sandbox, acme={"url": server.url, "auth": "a-key", "list": False})
    async with sandbox.open(plugins=[printed("Chatting")]) as env:
        for value in ("Bearer unused", "HMAC 00ff"):
            await env.connection("acme/m").http_client().get("", headers={"Authorization": value})
    assert [request.headers["Authorization"] for request in server.requests] == [None, "HMAC 00ff"]


@pytest.mark.parametrize(
    ("key_header", "own", "sent", "warns"),
    [
        ("X-Acme-Key", "Bearer own-token-0123", "Bearer own-token-0123", False),
        ("X-Acme-Key", "Bearer unused", None, False),
        ("X-Acme-Key", "Bearer sk-openai-0123", None, True),
        ("Authorization", "HMAC 00ff00ff00ff", "HMAC 00ff00ff00ff", False),
        ("Authorization", "Bearer own-token-0123", "Bearer a-key", True),
    ],
)
async def test_a_wires_own_header_is_never_removed_in_silence(
    sandbox, fake_server, monkeypatch, caplog, key_header, own, sent, warns
):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-openai-0123")
    server = fake_server(lambda request: (401, {"message": request.headers["Authorization"]}))

    class Own(printed("Chatting").Acme):
        def wire(self, connection, http):
            http.headers["Authorization"] = own
            return super().wire(connection, http)

    Own.key_header = key_header
    configure(sandbox, acme={"url": server.url, "auth": "a-key", "list": False})
    async with sandbox.open(providers={"acme": Own}) as env:
        with pytest.raises(EndpointError) as error:
            await run(env, "acme/m")
    assert server.requests[0].headers["Authorization"] == sent
    assert ("must set it in `sign_request`" in caplog.text) == warns
    assert own.split()[1] not in str(error.value)


@pytest.mark.parametrize(("kind", "attempts"), [("down", 3), ("rate_limit", 3), ("answer", 1)])
async def test_a_busy_model_in_the_process_is_asked_again(sandbox, kind, attempts):
    asked = []

    class Busy(printed("A model in the process").Echo):
        def wire(self, connection, http):
            async def request(*_):
                asked.append(kind)
                raise EndpointError("No memory is free.", kind, retry_after=0.001)

            model = super().wire(connection, http)
            model.request = request
            return model

    async with sandbox.open(providers=[Provider("busy", Busy, in_process=True)]) as env:
        await env.login("busy")
        with pytest.raises(EndpointError, match="No memory is free") as error:
            await run(env, "busy/parrot")
    assert (error.value.kind, len(asked)) == (kind, attempts)
