import json
from urllib.request import Request, urlopen

import pytest

from hostcore import EndpointError
from support import model_servers
from support.vendors import KEY, NO_LOCAL_SERVERS, configure, stored

pytestmark = pytest.mark.xdist_group("model-servers")


@pytest.fixture(scope="module")
def llama_cpp(tmp_path_factory):
    with model_servers.llama_cpp(tmp_path_factory.mktemp("llama-cpp"), KEY) as origin:
        yield origin


def test_ollama_is_detected_logged_in_to_and_listed(sandbox, tmp_path, monkeypatch):
    sandbox.write("user/settings.yaml", "{detect: true, detect_urls: {lmstudio: false}}")
    with model_servers.ollama(tmp_path) as host:
        monkeypatch.setenv("OLLAMA_HOST", host)
        (model,) = sandbox.json("models")
        assert (model["name"], model["origin"]) == ("ollama/smol:latest", "detected")
        assert (model["context_window"], model["inputs"]) == (None, ["text"])
        assert sandbox.json("login", "mine", "--provider", "ollama")["models"] == 1
    assert [row["name"] for row in sandbox.json("models")] == ["mine/smol:latest"]


def test_ollamas_window_is_known_once_loaded_and_a_cut_prompt_fails(sandbox, tmp_path):
    with model_servers.ollama(tmp_path) as host:
        url = f"http://{host}"
        small = {"model": "small", "from": "smol", "stream": False}
        small["parameters"] = {"num_ctx": 256, "num_predict": 1}
        for path, body in (("create", small), ("generate", {"model": "smol"})):
            urlopen(f"{url}/api/{path}", json.dumps(body).encode(), timeout=120).close()
        with urlopen(f"{url}/api/ps", timeout=120) as answer:
            (loaded,) = json.load(answer)["models"]
        configure(sandbox, ollama={"url": url})
        windows = [model["context_window"] for model in sandbox.json("models")]
        assert windows == [256, loaded["context_length"]]
        flags = ["--model", "ollama/small:latest"]
        assert sandbox.json("ask", "Hi", *flags)["usage"]["input_tokens"] < 256
        cut = sandbox.run("ask", "1,2;" * 200, *flags)
    assert (cut.returncode, "cut the prompt to its window of 256" in cut.stderr) == (1, True)


@pytest.mark.parametrize("provider", ["llama-cpp", "openai"])
async def test_llama_cpp_refuses_a_wrong_key_though_its_list_does_not(sandbox, llama_cpp, provider):
    place = {"provider": provider, "url": f"{llama_cpp}/v1", "scope": "user"}
    async with sandbox.open() as env:
        with pytest.raises(EndpointError, match="refused the key"):
            await env.login("box", token="sk-wrong", **place)
        assert stored(sandbox) == {}
        await env.login("box", token=KEY, **place)
        assert env.models()["box/smol"].context_window == 2048


async def test_llama_cpp_is_detected_and_its_connection_works(sandbox, llama_cpp, monkeypatch):
    monkeypatch.setenv("LLAMA_API_KEY", KEY)
    urls = {**NO_LOCAL_SERVERS, "llama-cpp": llama_cpp}
    async with sandbox.open(settings={"detect": True, "detect_urls": urls}) as env:
        await env.models_ready()
        model, link = env.models()["llama-cpp/smol"], env.connection("llama-cpp/smol")
    assert (model.inputs, type(model.tools)) == (("text",), bool)
    body = {"model": link.model, "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}
    request = Request(f"{link.url}/chat/completions", json.dumps(body).encode(), link.headers)
    with urlopen(request, timeout=120) as answer:
        assert json.load(answer)["usage"]["completion_tokens"] == 1
