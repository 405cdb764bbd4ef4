"""`hostcore.testing.ProviderContract`: the tests of what every provider owes its users."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from types import NoneType
from typing import TYPE_CHECKING, Any

import pytest

from hostcore import Api, EndpointError, Model, ModelProtocol, Price, Provider, resolve

from .fake_server import FakeServer, Reply, Request
from .sandbox import Sandbox

if TYPE_CHECKING:
    from hostcore import SyncEnv

_ENDPOINT = "under-test"
_FIELD_TYPES: dict[str, tuple[type, ...]] = {
    "id": (str,),
    **dict.fromkeys(("context_window", "max_output"), (int, float, NoneType)),
    **dict.fromkeys(("tools", "thinking"), (bool, NoneType)),
    "inputs": (list, tuple, NoneType),
    "price": (Price, NoneType),
}
_AT_ONCE = {"Retry-After": "0"}
_FAILURES: dict[str, tuple[Reply, tuple[str, ...]]] = {
    "outage": ((503, {"error": "overloaded"}, _AT_ONCE), ("down",)),
    "rate limit": ((429, {"error": "slow down"}, _AT_ONCE), ("rate_limit",)),
    "wrong path": ((404, {"error": "not found"}), ("url",)),
    "web page": ((200, "<html>Welcome</html>"), ("url", "answer")),
    "another API": ((200, {"status": "ok"}), ("url", "answer")),
}


class ProviderContract:
    """A base class of tests for one provider. Subclass it as `TestName`.

    Set `plugin` and `provider`. A provider with a protocol of its own also gives `answer`, which
    plays its vendor's server. Every request goes to that stand-in, on loopback.
    """

    plugin: object = None
    """The plugin's module. None for a provider that hostcore has itself."""
    provider: str
    """The provider's name."""
    models: Sequence[str] = ("contract-large", "contract-small")
    """The ids of the models that `answer` lists."""
    key = "contract-key-0123456789"
    """The only key that `answer` accepts."""
    path = ""
    """What follows the server's origin in the endpoint's URL, such as `/v1`."""

    def answer(self, request: Request) -> Reply:
        """By default, a server that is compatible with OpenAI's."""
        if not any(value in (self.key, f"Bearer {self.key}") for value in request.headers.values()):
            return 401, {"error": {"message": "Incorrect API key provided."}}
        if request.path.endswith("/models"):
            return 200, {"data": [{"id": model} for model in self.models]}
        return 404, {"error": {"message": "Unknown route."}}

    @pytest.fixture
    def vendor(self) -> Iterator[FakeServer]:
        """The running stand-in."""
        with FakeServer(self.answer) as server:
            yield server

    @pytest.fixture
    def env(self, sandbox: Sandbox) -> Iterator[SyncEnv]:
        """An Env that has the plugin, and no endpoint yet."""
        with self._open(sandbox) as env:
            yield env

    def _open(self, sandbox: Sandbox, **options: Any) -> SyncEnv:
        plugins = [] if self.plugin is None else [self.plugin]
        return sandbox.open_sync(plugins=plugins, strict=True, **options)

    def _declared(self, env: Any) -> dict[str, Provider]:
        providers = {provider.name: provider for _, provider in env.declared("provider")}
        assert self.provider in providers, f"No plugin gives the provider {self.provider!r}."
        return providers

    def _protocol(self, env: SyncEnv) -> Any:
        providers = self._declared(env)
        protocol: Any = self.provider
        while isinstance(protocol, str):
            assert protocol in providers, f"No plugin gives the protocol {protocol!r}."
            protocol = providers.pop(protocol).protocol
        return resolve(protocol)

    def _login(self, env: SyncEnv, vendor: FakeServer, key: str | None = None) -> None:
        url, token = vendor.url + self.path, key or self.key
        env.login(_ENDPOINT, provider=self.provider, url=url, token=token, scope="user")

    def test_a_login_lists_every_model(self, env: SyncEnv, vendor: FakeServer) -> None:
        self._login(env, vendor)
        listed = [info.model for info in env.models(secret=True).values()]
        assert self.models, "Give `models` at least one id."
        assert sorted(listed) == sorted(self.models)

    def test_each_field_has_its_type(
        self, env: SyncEnv, sandbox: Sandbox, vendor: FakeServer
    ) -> None:
        """The catalog drops a value of another type, so users would only miss it."""
        original = self._protocol(env)
        given: list[Model] = []

        async def models(instance: object, api: Api) -> list[Model]:
            given.extend(await original.models(instance, api))
            return given

        recording = type(original.__name__, (original,), {"models": models})
        with self._open(sandbox, providers={self.provider: recording}) as watched:
            self._login(watched, vendor)
        for model in given:
            for field, types in _FIELD_TYPES.items():
                value = getattr(model, field)
                assert type(value) in types, f"The {field} of {model.id!r} is {value!r}."

    def test_a_wrong_key_is_refused(
        self, env: SyncEnv, sandbox: Sandbox, vendor: FakeServer
    ) -> None:
        with pytest.raises(EndpointError) as refusal:
            self._login(env, vendor, "wrong-key-9876543210")
        assert refusal.value.kind == "auth", str(refusal.value)
        assert "wrong-key-9876543210" not in str(refusal.value)
        assert not list(sandbox.user.glob("auth-*"))

    def test_a_connection_carries_the_key(self, env: SyncEnv, vendor: FakeServer) -> None:
        self._login(env, vendor)
        connection = env.connection(f"{_ENDPOINT}/{self.models[0]}")
        assert (connection.provider, connection.key) == (self.provider, self.key)
        assert connection.url.startswith(vendor.url)
        if self._protocol(env).sign_request is ModelProtocol.sign_request:
            assert any(self.key in value for value in connection.headers.values())
            return
        # One that signs for itself must do so for an SDK's requests as for its own.
        listing = vendor.requests[-1]
        answer = connection.http_client(sync=True).request(
            listing.method, vendor.url + listing.path, params=listing.query, content=listing.body
        )
        assert answer.is_success, answer.text

    @pytest.mark.parametrize("failure", _FAILURES)
    def test_a_failure_is_told_as_what_it_is(
        self, env: SyncEnv, vendor: FakeServer, failure: str
    ) -> None:
        """A protocol that hid it would replace the last good list with an empty one."""
        reply, kinds = _FAILURES[failure]
        vendor.answer = _always(reply)
        with pytest.raises(EndpointError) as refusal:
            self._login(env, vendor)
        assert refusal.value.kind in kinds, str(refusal.value)

    def test_each_key_variable_is_detected(
        self, env: SyncEnv, sandbox: Sandbox, vendor: FakeServer, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        providers = self._declared(env)
        provider = providers[self.provider]
        if not provider.key_variables:
            pytest.skip("It names no key variable.")
        # Nothing but the stand-in may be asked, so the other providers are not looked for.
        urls = {**dict.fromkeys(providers, False), self.provider: vendor.url + self.path}
        settings = {"detect": True, "detect_urls": urls}
        for variable in provider.key_variables:
            with monkeypatch.context() as patch:
                patch.setenv(variable, self.key)
                with self._open(sandbox, settings=settings, settings_dir=None) as detecting:
                    detecting.models_ready()
                    found = {info.model for info in detecting.models(secret=True).values()}
            assert found == set(self.models), f"With {variable} set, it lists {found}."


def _always(reply: Reply) -> Callable[[Request], Reply]:
    return lambda _: reply
