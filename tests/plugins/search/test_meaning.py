"""The `search` extra: ranking by meaning, and the model's download from a stand-in Hub."""

import hashlib
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from hostcore import ToolContext
from hostcore_search import meaning
from support import missing
from support.searching import found, kit
from support.serving import on_stdio, text_of

_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
MODEL = Path(os.environ.get("COMPONENTS") or _CACHE / "hostcore-components", "embedding")
RAIN = "will it rain tomorrow"
TOOL = 'from hostcore import tool\n@tool\ndef forecast():\n    "Tell the weather in a city."\n'


@pytest.fixture
def model():
    return str(MODEL) if (MODEL / "tokenizer.json").exists() else missing("the embedding model")


class _Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.asked.append(self.path)
        self.server.answering.wait(60)
        file = MODEL / self.path.partition("/resolve/")[2].partition("/")[2]
        is_there = file.is_file() and not self.server.is_broken
        data = file.read_bytes() if is_there else b""
        self.send_response(200 if is_there else 503)
        self.send_header("ETag", hashlib.sha256(data).hexdigest())
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        return data

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(sandbox, model, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Hub) as server:
        server.asked, server.answering, server.is_broken = [], threading.Event(), False
        server.answering.set()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        # The library reads it once, so only new processes are given this Hub.
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        sandbox.write("user/tools/weather.py", TOOL)
        yield server
        server.answering.set()
        server.shutdown()


async def test_meaning_finds_what_words_cannot_and_only_what_is_allowed(sandbox, model):
    async with sandbox.open(plugins=kit(30).plugins) as env:
        assert await found(env, RAIN) == []
        env.settings_store.set("tool_search.model", model)
        assert await found(env, RAIN) == ["forecast"]
        assert (await found(env, "delete my hard drive"))[0] == "wipe"
        assert "wipe" not in await found(
            env, "delete my hard drive", context=ToolContext(safe=True)
        )
        assert await found(env, "qzxv jjkw") == await found(env, "a giraffe in love") == []
        env.tool_remove("forecast")
        env.tool_add("zoo", dict, {}, description="Facts about wild animals.")
        assert await found(env, "a giraffe in love") == ["zoo"] and not env.problems


async def test_an_english_model_leaves_other_languages_to_the_words(sandbox, model):
    texts = [
        "查询城市的天气",
        "查询火车余票",
        "Прогноз погоды",
        "Wetter einer Stadt abrufen",
        "Stadt",
    ]
    queries = ["北京天气", "查询 weather 天气", "прогноз", "Wetter einer Stadt anzeigen"]
    async with sandbox.open(plugins=kit().plugins) as env:
        for number, text in enumerate(texts):
            env.tool_add(f"t{number}", dict, {}, description=text)
        by_words = [await found(env, query) for query in queries]
        env.settings_store.set("tool_search.model", model)
        assert [await found(env, query) for query in queries] == by_words and all(by_words)


async def test_a_folder_without_a_model_is_reported_and_words_rank(sandbox):
    settings = {"tool_search": {"model": str(sandbox.project)}}
    async with sandbox.open(plugins=kit().plugins, settings=settings) as env:
        assert await found(env, "weather") == ["forecast"]
        assert "by words alone" in env.problems[0] and "model.onnx" in env.problems[0]


async def test_a_model_does_not_wait_long_for_the_index(sandbox, model, monkeypatch):
    monkeypatch.setattr(meaning, "MODELS_WAIT_SECONDS", 0.01)
    settings = {"tool_search": {"model": model}}
    async with sandbox.open(plugins=kit(1000).plugins, settings=settings) as env:
        assert await found(env, "weather", context=ToolContext(from_model=True)) == ["forecast"]
        assert "not ready yet" in env.problems[0]


def test_the_first_search_downloads_the_model_and_says_if_it_cannot(sandbox, hub):
    def search(query):
        run = sandbox.run("tools", "search", query, "--format", "json")
        return [row["name"] for row in json.loads(run.stdout)], run.stderr

    hub.is_broken = True
    names, said = search("weather")
    assert names == ["forecast"] and "by words alone" in said and "503" in said
    assert len(hub.asked) == 1
    hub.is_broken = False
    names, said = search(RAIN)
    assert names == ["forecast"] and "Downloading the embedding model" in said
    hub.asked.clear()
    assert search(RAIN) == (["forecast"], "") and not hub.asked


async def test_a_download_that_hangs_holds_no_server(sandbox, hub):
    hub.answering.clear()
    sandbox.write("user/tools/z.py", "import hostcore_search.meaning as m\nm.STALLED_SECONDS = 1")
    async with on_stdio(sandbox, "--search") as client:
        assert "forecast" in await text_of(client, "tool_search", query="weather")
    assert "is not downloading" in (sandbox.root / "stderr").read_text()
