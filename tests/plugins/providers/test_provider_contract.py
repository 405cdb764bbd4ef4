"""The built-in protocols, held to the contract that any provider can run."""

from hostcore.testing import ProviderContract


class TestOpenAI(ProviderContract):
    provider = "openai"
    path = "/v1"


class TestBorrowedProtocol(ProviderContract):
    provider = "azure"
    path = "/openai/v1"


class TestHuggingFace(ProviderContract):
    provider = "huggingface"
    path = "/v1"


class TestAnthropic(ProviderContract):
    provider = "anthropic"

    def answer(self, request):
        if not request.headers["anthropic-version"]:
            return 400, {"error": {"message": "anthropic-version is required"}}
        return super().answer(request)


class TestGemini(ProviderContract):
    provider = "gemini"

    def answer(self, request):
        if request.headers["x-goog-api-key"] != self.key:
            return 400, {"error": {"details": [{"reason": "API_KEY_INVALID"}]}}
        assert request.path == "/v1beta/models"
        return 200, {"models": [{"name": f"models/{model}"} for model in self.models]}


class TestOllama(ProviderContract):
    """Behind a proxy that wants a key."""

    provider = "ollama"

    def answer(self, request):
        if request.headers["Authorization"] != f"Bearer {self.key}":
            return 401, {"error": "unauthorized"}
        return 200, {
            "/api/tags": {"models": [{"name": model} for model in self.models]},
            "/api/ps": {"models": []},
            "/api/show": {"capabilities": ["tools"], "parameters": "num_ctx 4096"},
        }[request.path]
