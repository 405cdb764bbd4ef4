"""Bedrock, Vertex and Azure with Entra, on the vendors' real credential libraries."""

import asyncio
import json
import sys

import pytest

from hostcore import EndpointError, Endpoints, MissingExtraError, Provider
from support.clouds import Azure, Bedrock, Mantle, Vertex, VertexUser
from support.plugins import plugin
from support.vendors import configure, stored

pytestmark = pytest.mark.xdist_group("pydantic-ai")


def on(*kinds):
    return pytest.mark.parametrize("cloud", kinds or [Mantle, Vertex, Azure], indirect=True)


async def log_in(env, cloud, **options):
    return await env.login("c", provider=cloud.provider, url=cloud.url, scope="user", **options)


@on(Bedrock, Mantle, Vertex, Azure)
async def test_a_login_lists_and_every_dialect_chats(sandbox, cloud):
    written = [*cloud.unlisted]
    async with sandbox.open() as env:
        await log_in(env, cloud, settings={"models": written})
        assert [model.model for model in env.models().values()] == [*cloud.models, *written]
        for name in env.models():
            agent = await env.agent_create(name, tools=[])
            assert (await agent.run("Hi")).text == "Hello."
            assert [event async for event in agent.stream("Hi")][-1].result.text == "Hello."
            cloud.is_cut_off = True
            with pytest.raises(EndpointError, match=r"broke off|ended before"):
                [event async for event in agent.stream("Hi")]
            cloud.is_cut_off = False
    assert len({path.partition(":")[0] for path in cloud.models_asked}) == len(cloud.routes)
    assert getattr(cloud, "issued", 1) == 1
    assert cloud.token not in str(stored(sandbox))


@on()
async def test_a_refused_token_is_fetched_again_and_never_shown(sandbox, cloud):
    async with sandbox.open() as env:
        await log_in(env, cloud)
        http = env.connection(f"c/{cloud.models[0]}").http_client()
        path = cloud.server.requests[-1].path
        cloud.revoke()
        assert (await http.get(cloud.server.url + path)).status_code == 200
        cloud.accepts = lambda _: False
        refusal = await http.get(cloud.server.url + path)
        assert "Refused" in refusal.text and cloud.token not in refusal.text
        with pytest.raises(EndpointError, match="refused the credentials") as error:
            await log_in(env, cloud)
    assert error.value.kind == "auth" and cloud.token not in str(error.value)


@on()
async def test_what_is_missing_is_named(sandbox, cloud, monkeypatch):
    cloud.withdraw()
    async with sandbox.open() as env:
        with pytest.raises(EndpointError, match=r"no usable credentials.*Run `(aws|gcloud|az) "):
            await log_in(env, cloud)
        monkeypatch.setitem(sys.modules, cloud.library, None)
        extra = cloud.provider.partition("-")[0]
        with pytest.raises(EndpointError, match=rf"pip install '\.\[{extra}\]'"):
            await log_in(env, cloud)
    assert not any(request.headers["Authorization"] for request in cloud.server.requests)
    assert not list(sandbox.user.glob("auth-*"))


@on()
async def test_credentials_are_not_detected_and_stay_with_their_origin(sandbox, cloud):
    urls = {"ollama": False, "lmstudio": False, cloud.provider: cloud.url}
    async with sandbox.open(settings={"detect": True, "detect_urls": urls}) as env:
        await env.models_ready()
        assert not env.endpoints()
    configure(sandbox, c=cloud.endpoint(url=f"http://127.0.0.1:1{cloud.path}"))
    async with sandbox.open(settings={"providers": {"c": {"url": cloud.url}}}) as env:
        await env.models_ready()
        assert "are for http://127.0.0.1:1, and not for" in env.endpoints()["c"].error
    async with sandbox.open(settings={"providers": {"c": cloud.endpoint()}}, auth=False) as env:
        await env.models_ready()
        assert "auth=False" in env.endpoints()["c"].error
    assert not cloud.server.requests


@on(Vertex)
async def test_requests_at_once_fetch_one_token_off_the_loop(sandbox, cloud):
    configure(sandbox, c=cloud.endpoint(list=False))
    loop, answer = asyncio.get_running_loop(), cloud.answer

    def needing_the_loop(request):
        asyncio.run_coroutine_threadsafe(asyncio.sleep(0), loop).result(10)
        return answer(request)

    cloud.server.answer = needing_the_loop
    async with sandbox.open() as env:
        http = env.connection("c/meta/llama").http_client()
        asking = (http.post("endpoints/openapi/chat/completions", json={}) for _ in range(4))
        assert {reply.status_code for reply in await asyncio.gather(*asking)} == {200}
    assert cloud.issued == 1


@on(Bedrock)
async def test_bedrock_takes_a_profile_or_an_api_key(sandbox, cloud, monkeypatch):
    cloud.grant("work")
    async with sandbox.open() as env:
        await log_in(env, cloud, settings={"profile": "work"})
        monkeypatch.setitem(sys.modules, cloud.library, None)
        await log_in(env, cloud, token="bedrock-api-key-0123")
        monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "bedrock-api-key-0123")
        await env.login("d", provider="bedrock", url=cloud.url)
        with pytest.raises(EndpointError, match="refused the credentials"):
            await log_in(env, cloud, token="a-wrong-key-0123")
        monkeypatch.setitem(sys.modules, "hostcore_agents.bedrock_chat", None)
        with pytest.raises(MissingExtraError, match=r"\[bedrock\]"):
            await (await env.agent_create("d/m", tools=[])).run("Hi")


@on(Bedrock)
async def test_converse_outlasts_a_session_and_fails_as_the_others_do(sandbox, cloud):
    async with sandbox.open() as env:
        await log_in(env, cloud)
        agent = await env.agent_create("c/eu.amazon.nova-pro-v1:0", tools=[])
        cloud.revoke()
        assert (await agent.run("Hi")).text == "Hello."
        cloud.server.requests.clear()
        cloud.server.answer = lambda _: (429, {"message": cloud.token}, {"Retry-After-Ms": "1"})
        with pytest.raises(EndpointError) as error:
            await agent.run("Hi")
    assert (error.value.kind, len(cloud.server.requests)) == ("rate_limit", 3)
    assert "(HTTP 429: ********)" in str(error.value)


@on(VertexUser)
async def test_a_person_is_billed_to_the_quota_project_or_else_the_urls(sandbox, cloud):
    for more, billed in ({}, "acme"), ({"quota_project_id": "quota"}, "quota"):
        cloud.grant(**more)
        async with sandbox.open() as env:
            await log_in(env, cloud)
        assert cloud.server.requests[-1].headers["x-goog-user-project"] == billed


async def test_a_token_for_downloads_makes_no_endpoint(sandbox, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_0123456789")
    detecting = {"detect": True, "detect_urls": {"ollama": False, "lmstudio": False}}
    async with sandbox.open(settings=detecting, init={"models": False}) as env:
        assert "huggingface" not in env.endpoints()


@on(Mantle)
def test_the_command_saves_no_credential_and_a_listing_imports_no_library(sandbox, cloud):
    done = sandbox.run("login", "bedrock", "--provider", cloud.provider, "--url", cloud.url)
    assert "with no key saved: 3 models" in done.stdout, done.stderr
    login = json.loads((sandbox.user / "auth-bedrock.json").read_text())
    assert login == {"bedrock": {"version": 1, "provider": cloud.provider, "url": cloud.url}}
    cloud.patch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    listing = sandbox.run("models")
    assert "bedrock/openai.gpt-5.5" in listing.stdout
    assert "hostcore_models" in listing.stderr and "botocore" not in listing.stderr


MANTLE = "https://bedrock-mantle.us-gov-west-1.api.aws"
RUNTIME = "https://bedrock-runtime.eu-west-1.amazonaws.com"
PLACE = "googleapis.com/v1/projects/acme/locations"
URLS = {
    ("bedrock", "eu-west-1"): RUNTIME,
    ("bedrock", f"{RUNTIME}/openai/v1"): RUNTIME,
    ("bedrock-mantle", "us-gov-west-1"): f"{MANTLE}/v1",
    ("bedrock-mantle", f"{MANTLE}/anthropic"): f"{MANTLE}/v1",
    ("bedrock-mantle", f"{MANTLE}/openai/v1/"): f"{MANTLE}/v1",
    ("vertex", "acme/global"): f"https://aiplatform.{PLACE}/global",
    ("vertex", "acme/eu"): f"https://aiplatform.eu.rep.{PLACE}/eu",
    ("vertex", "acme/us-east5"): f"https://us-east5-aiplatform.{PLACE}/us-east5",
    ("vertex", f"https://aiplatform.{PLACE}/global/endpoints/openapi"): (
        f"https://aiplatform.{PLACE}/global"
    ),
    ("together", "https://api.together.ai"): "https://api.together.ai/v1",
    ("fireworks", "https://api.fireworks.ai"): "https://api.fireworks.ai/inference/v1",
    ("cerebras", "https://api.cerebras.ai"): "https://api.cerebras.ai/v1",
}


async def test_urls_are_read_as_people_write_them(sandbox):
    async with sandbox.open() as env:
        locate = env.service(Endpoints).locate
        for (provider, written), url in URLS.items():
            assert locate("c", provider, written)[1] == locate("c", provider, url)[1] == url
        with pytest.raises(EndpointError, match="names no project and location"):
            locate("c", "vertex", "https://aiplatform.googleapis.com")
        with pytest.raises(EndpointError, match="Use the provider `bedrock-mantle`"):
            locate("c", "bedrock", MANTLE)


async def test_a_plugin_keeps_a_name_that_a_preset_took_later(sandbox):
    names = ["azure-entra", "bedrock", "bedrock-mantle", "cerebras", "fireworks", "huggingface"]
    names += ["together", "vertex"]
    own = plugin("own", providers=[Provider(name, "openai", "Mine") for name in names])
    async with sandbox.open(plugins=[own], strict=True) as env:
        assert {env.service(Endpoints).providers()[name].label for name in names} == {"Mine"}


@on(Bedrock)
@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize(
    "sent", [b"", b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n", b"HTTP/1.1 429 Busy\r\n"]
)
async def test_cancelling_converse_ends_its_request_and_retries(sandbox, cloud, is_streamed, sent):
    asked, hung_up, is_busy = asyncio.Queue(), asyncio.Event(), b"429" in sent

    async def stall(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(sent + b"Retry-After-Ms: 400\r\nContent-Length: 0\r\n\r\n" * is_busy)
        asked.put_nowait(None)
        await reader.read()
        hung_up.set()
        writer.close()

    async def run():
        if not is_streamed:
            return await model_request(model, [ModelRequest.user_text_prompt("Hi")])
        async with model_request_stream(model, [ModelRequest.user_text_prompt("Hi")]) as stream:
            return [event async for event in stream]

    from pydantic_ai.direct import model_request, model_request_stream
    from pydantic_ai.messages import ModelRequest

    async with await asyncio.start_server(stall, "127.0.0.1") as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        endpoint = cloud.endpoint(url=url, list=False, models=["eu.amazon.nova-pro-v1:0"])
        async with sandbox.open(settings={"providers": {"c": endpoint}}) as env:
            model = env.pydantic_model("c/eu.amazon.nova-pro-v1:0")
            running = asyncio.create_task(run())
            await asyncio.wait_for(asked.get(), 60)
            await asyncio.sleep(0.05)
            running.cancel()
            with pytest.raises(asyncio.CancelledError):
                await running
            await (asyncio.sleep(0.6) if is_busy else asyncio.wait_for(hung_up.wait(), 5))
            assert asked.empty()
