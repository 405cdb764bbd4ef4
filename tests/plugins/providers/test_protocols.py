import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostcore import EndpointError, Model, Price, Provider
from hostcore_providers.presets import PRESETS
from support.vendors import KEY, Anthropic, Azure, Gemini, OpenAI, OpenList, OpenRouter, stored

SERVERS = {
    **dict.fromkeys(("openai", "groq", "mistral", "xai", "deepseek", "vllm", "lmstudio"), OpenAI),
    **dict.fromkeys(("together", "fireworks", "cerebras"), OpenAI),
    "azure": Azure,
    "anthropic": Anthropic,
    "gemini": Gemini,
    "openrouter": OpenRouter,
    "llama-cpp": OpenList,
}


async def described(sandbox, provider, vendor):
    async with sandbox.open() as env:
        await env.login("box", provider=provider, url=vendor.url, token=KEY)
        return [Model(info.model, *info[5:11]) for info in env.models().values()]


async def test_every_vendor_has_a_preset(sandbox):
    async with sandbox.open() as env:
        others = "ollama", "huggingface", "bedrock", "bedrock-mantle", "vertex", "azure-entra"
        assert {preset.name for preset in env.login_presets()} == {*SERVERS, *others}


@pytest.mark.parametrize("provider", SERVERS)
async def test_a_wrong_key_is_refused_and_the_right_one_reads_every_page(sandbox, serve, provider):
    names = [f"m{number}" for number in range(7)]
    vendor = serve(SERVERS[provider], models=names, key=KEY, routes={"/props": {}})
    vendor.page_size = 3
    async with sandbox.open() as env:
        with pytest.raises(EndpointError, match="refused the key") as refusal:
            await env.login(provider, url=vendor.url, token="sk-wrong-key", scope="user")
        assert refusal.value.kind == "auth"
        assert "sk-wrong-key" not in str(refusal.value)
        assert stored(sandbox) == {}
    assert [model.id for model in await described(sandbox, provider, vendor)] == names


@pytest.mark.parametrize("token", ["sk-wrong-key", None])
async def test_an_open_list_proves_no_key_under_the_generic_provider(sandbox, serve, token):
    vendor = serve(OpenList, key=KEY)
    async with sandbox.open() as env:
        with pytest.raises(EndpointError) as refusal:
            await env.login("box", url=vendor.url, token=token, scope="user")
        assert (refusal.value.kind, stored(sandbox)) == ("auth", {})
        await env.login("box", url=vendor.url, token=KEY)


async def test_a_preset_may_put_its_key_in_another_header(sandbox, serve):
    vendor, preset = serve(), Provider("acme", "openai", key_header="api-key")
    async with sandbox.open(providers=[preset]) as env:
        await env.login("acme", url=vendor.url, token=KEY)
        assert env.connection("acme/alpha").headers == {"api-key": KEY}
    assert (vendor.saw(f"api-key: {KEY}"), vendor.saw("Bearer")) == (True, False)


@pytest.mark.parametrize(
    ("variable", "secret", "headers"),
    [
        ("AZURE_OPENAI_API_KEY", "0123abcd", {"api-key": "0123abcd"}),
        ("AZURE_OPENAI_AD_TOKEN", "eyJh.eyJp.c2ln", {"Authorization": "Bearer eyJh.eyJp.c2ln"}),
    ],
)
def test_azure_gets_a_key_and_a_token_each_in_its_header(
    sandbox, serve, monkeypatch, variable, secret, headers
):
    monkeypatch.setenv(variable, secret)
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", serve(Azure, key=secret).origin)
    settings = {"detect": True, "detect_urls": {"ollama": False, "lmstudio": False}}
    for _ in ("without the index", "with it"):
        with sandbox.open_sync(settings=settings) as env:
            env.models_ready()
            assert list(env.models()) == ["azure/alpha", "azure/beta"]
            assert env.connection("azure/alpha").headers == headers


ENTRIES = {
    "openrouter": (
        {
            "context_length": 8000,
            "top_provider": {"max_completion_tokens": 900},
            "supported_parameters": ["tools"],
            "architecture": {"input_modalities": ["text", "image"]},
            "pricing": {"prompt": "0.0000011", "completion": "-1"},
        },
        (8000, 900, True, False, ("text", "image"), Price(1.1, None)),
    ),
    "mistral": (
        {
            "max_context_length": 32768,
            "capabilities": {"function_calling": False, "audio": True, "reasoning": True},
        },
        (32768, None, False, True, ("text", "audio")),
    ),
    "groq": ({"context_window": 8192, "max_completion_tokens": 64, "active": True}, (8192, 64)),
    "deepseek": ({"context_window": 0, "max_output_tokens": "many"}, ()),
    "vllm": ({"max_model_len": 4096, "pricing": {"prompt": 0.3}}, (4096,)),
    "anthropic": (
        {
            "max_input_tokens": 200_000,
            "max_tokens": None,
            "capabilities": {
                "thinking": {"supported": True},
                "image_input": {"supported": False},
                "pdf_input": {"supported": True},
            },
        },
        (200_000, None, None, True, ("text", "file")),
    ),
    "gemini": (
        {"name": "m", "inputTokenLimit": 1000, "outputTokenLimit": 80, "thinking": True},
        (1000, 80, None, True),
    ),
}


@pytest.mark.parametrize("provider", ENTRIES)
async def test_each_vendors_fields_become_capabilities(sandbox, serve, provider):
    entry, expected = ENTRIES[provider]
    vendor = serve(SERVERS[provider], models=[{"id": "m", **entry}], key=KEY)
    assert await described(sandbox, provider, vendor) == [Model("m", *expected)]


async def test_lm_studio_gives_the_loaded_context_size(sandbox, serve):
    loaded = {
        "key": "a",
        "max_context_length": 32768,
        "loaded_instances": [{"config": {"context_length": 4096}}],
        "capabilities": {"vision": True, "trained_for_tool_use": True},
    }
    loaded["capabilities"]["reasoning"] = {"allowed_options": ["off", "on"]}
    models = [loaded, {"key": "b", "max_context_length": 512, "loaded_instances": []}]
    vendor = serve(routes={"/api/v1/models": {"models": models}})
    assert await described(sandbox, "lmstudio", vendor) == [
        Model("a", 4096, tools=True, thinking=True, inputs=("text", "image")),
        Model("b"),
    ]


async def test_an_older_lm_studio_answers_an_unknown_route_with_200(sandbox, serve):
    vendor = serve(routes={"/api/v1/models": {"error": "Unexpected endpoint or method."}})
    assert await described(sandbox, "lmstudio", vendor) == [Model("alpha"), Model("beta")]


async def test_models_that_cannot_be_called_are_left_out(sandbox, serve):
    models = [{"id": "a", "active": False}, {"id": "b", "archived": True}, "c"]
    assert await described(sandbox, "mistral", serve(models=models)) == [Model("c")]


async def test_gemini_may_send_an_empty_page_before_the_last(sandbox, serve):
    vendor = serve(Gemini, key=KEY)
    vendor.script = [(200, {"nextPageToken": "alpha"})]
    assert await described(sandbox, "gemini", vendor) == [Model("beta")]


@pytest.mark.parametrize(("parameters", "window"), [("", None), ("num_ctx 99999", 8192)])
async def test_ollama_never_gives_a_size_that_it_will_not_use(sandbox, serve, parameters, window):
    facts = {"general.architecture": "llama", "llama.context_length": 8192}
    shown = {"parameters": parameters, "model_info": facts}
    vendor = serve(routes={"/api/tags": {"models": [{"name": "a:1"}]}, "/api/show": shown})
    assert await described(sandbox, "ollama", vendor) == [Model("a:1", window)]


async def test_ollama_gives_the_size_in_effect_else_the_one_in_the_models_file(sandbox, serve):
    shown = {"parameters": 'stop "x"\nnum_ctx    2048', "capabilities": ["tools", "vision"]}
    routes = {
        "/api/tags": {"models": [{"name": "a:1"}, {"name": "b:1"}]},
        "/api/ps": {"models": [{"name": "a:1", "context_length": 4096}]},
        "/api/show": shown,
    }
    vendor = serve(routes=routes)
    assert await described(sandbox, "ollama", vendor) == [
        Model("a:1", 4096, None, True, False, ("text", "image")),
        Model("b:1", 2048, None, True, False, ("text", "image")),
    ]
    asked = {json.loads(r.body)["model"] for r in vendor.requests if r.path == "/api/show"}
    assert asked == {"a:1", "b:1"}


def read_url(provider, text):
    return next(preset for preset in PRESETS if preset.name == provider).read_url(text)


@pytest.mark.parametrize(
    ("provider", "text", "url"),
    [
        ("ollama", "box", "http://box:11434"),
        ("ollama", "box:99", "http://box:99"),
        ("ollama", "[::1]", "http://[::1]:11434"),
        ("ollama", ":99", "http://127.0.0.1:99"),
        ("ollama", "https://box", "https://box"),
        ("ollama", "box/prefix", "http://box:11434/prefix"),
        ("ollama", "0.0.0.0", "http://127.0.0.1:11434"),
        ("ollama", "[::]", "http://[::1]:11434"),
        ("ollama", "ollama.com", "https://ollama.com"),
        ("ollama", '"http://box:1/v1/"', "http://box:1"),
        ("azure", "https://r.example/", "https://r.example/openai/v1"),
        ("azure", "https://r.example/openai", "https://r.example/openai/v1"),
        ("azure", "https://r.example/openai/v1/", "https://r.example/openai/v1"),
        ("azure", "https://r.example/openai/v1/responses", "https://r.example/openai/v1"),
        ("azure", "https://r.example/openai/deployments/d", "https://r.example/openai/v1"),
        (
            "azure",
            "https://r.example/openai/deployments/d/chat/completions?api-version=2025-01-01-preview",
            "https://r.example/openai/v1",
        ),
        ("azure", "https://gateway/team", "https://gateway/team/openai/v1"),
        ("azure", "https://gateway/team/openai", "https://gateway/team/openai/v1"),
        ("azure", "https://gateway/team/v1", "https://gateway/team/v1"),
        ("vllm", "http://box/proxy/v1", "http://box/proxy/v1"),
        ("anthropic", "https://box/v1/", "https://box"),
    ],
)
def test_urls_are_read_as_people_write_them(provider, text, url):
    assert read_url(provider, text) == url


@given(
    st.sampled_from(["", "http://", "https://"]),
    st.sampled_from(["box", "0.0.0.0", "[::]", "[fe80::1]", "a.b-c.example"]),
    st.none() | st.integers(1, 65535),
    st.sampled_from(["", "/", "/v1", "/api/", "/prefix"]),
)
def test_a_stored_ollama_url_reads_as_itself(scheme, host, port, path):
    url = read_url("ollama", f"{scheme}{host}{f':{port}' if port else ''}{path}")
    assert read_url("ollama", url) == url
    assert port is None or f":{port}" in url


async def test_an_embedding_model_of_fireworks_cannot_chat(sandbox, fake_server):
    kinds = {"talks": "HF_BASE_MODEL", "embeds": "EMBEDDING_MODEL"}
    data = [{"id": id, "kind": kind, "supports_chat": True} for id, kind in kinds.items()]
    url = fake_server(lambda request: (200, {"data": data})).url
    providers = {"fireworks": {"url": f"{url}/v1", "auth": "a-key"}}
    async with sandbox.open(settings={"providers": providers}) as env:
        await env.models_ready()
        assert [name for name, m in env.models().items() if m.chat] == ["fireworks/talks"]


async def test_together_fireworks_and_hugging_face_describe_their_models(sandbox, fake_server):
    offers = [
        {"status": "live", "context_length": 131072, "supports_tools": True},
        {"status": "live", "context_length": 32768, "supports_tools": True},
        {"status": "staging", "context_length": 8, "supports_tools": False},
    ]
    flags = {"supports_chat": True, "supports_tools": True, "supports_image_input": True}
    lists = {
        "together": [{"id": "a/m", "type": "chat", "context_length": 8}],
        "fireworks": {"data": [{"id": "a/m", "context_length": 8, **flags}]},
        "huggingface": {"data": [{"id": "a/m", "providers": offers}]},
    }
    url = fake_server(lambda request: (200, lists[request.path.split("/")[1]])).url
    providers = {name: {"url": f"{url}/{name}/v1", "auth": "a-key"} for name in lists}
    async with sandbox.open(settings={"providers": providers}) as env:
        await env.models_ready()
        found = {m.endpoint: (m.context_window, m.tools, m.inputs) for m in env.models().values()}
    assert found == {
        "together": (8, None, None),
        "fireworks": (8, True, ("text", "image")),
        "huggingface": (32768, True, None),
    }
