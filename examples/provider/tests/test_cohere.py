import json

import hostcore_cohere
import pytest

from hostcore.testing import ProviderContract

PAGES = {
    None: {
        "models": [
            {"name": "command-a-03-2025", "context_length": 288000.0, "features": ["tools"]}
        ],
        "next_page_token": "second",
    },
    "second": {"models": [{"name": "house-tuned", "features": None}]},
}


def chat(body):
    assert "stream_options" not in body, "Cohere refuses a request that has this field."
    choice = {"index": 0, "delta": {"content": "Hello."}, "finish_reason": "stop"}
    chunk = {"id": "1", "created": 1, "model": body["model"], "choices": [choice]}
    return f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n"


class TestCohere(ProviderContract):
    plugin = hostcore_cohere
    provider = "cohere"
    models = ("command-a-03-2025", "house-tuned")

    def answer(self, request):
        if request.headers["Authorization"] != f"Bearer {self.key}":
            return 401, {"message": "invalid api token"}
        if request.path == "/compatibility/v1/chat/completions":
            return 200, chat(json.loads(request.body))
        if request.path != "/v1/models":
            return 404, {"message": "not found"}
        return 200, PAGES[request.query.get("page_token")]

    def test_what_cohere_says_of_a_model_is_read(self, env, vendor):
        env.login("cohere", url=vendor.url, token=self.key)
        command, tuned = env.models().values()
        assert env.connection(command.name).protocol == "cohere"
        assert (command.context_window, command.tools) == (288000, True)
        assert command.price is None  # List prices hold only at Cohere's own URL.
        assert (tuned.context_window, tuned.tools, tuned.price) == (None, None, None)

    def test_its_url_variable_is_read(self, env, vendor, monkeypatch):
        monkeypatch.setenv("CO_API_URL", vendor.url)
        assert env.login("cohere", token=self.key).endpoint.url == vendor.url

    def test_an_agent_runs_on_it(self, env, vendor):
        pytest.importorskip("pydantic_ai")
        env.login("cohere", url=vendor.url, token=self.key)
        *_, done = env.agent_create("cohere/command-a-03-2025").stream("Hi")
        assert done.result.text == "Hello."
