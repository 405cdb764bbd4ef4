"""Providers and the model catalog."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Protocol, TypeAlias

from ..errors import HostcoreError

if TYPE_CHECKING:
    from .tools import ToolContext

__all__ = [
    "Api",
    "Connection",
    "EndpointAccess",
    "EndpointError",
    "EndpointInfo",
    "Endpoints",
    "FailureKind",
    "Model",
    "ModelInfo",
    "ModelMembers",
    "ModelProtocol",
    "OAuth",
    "Price",
    "Provider",
    "SignedTransport",
]

FailureKind: TypeAlias = Literal["auth", "url", "down", "rate_limit", "answer", "settings"]


class EndpointError(HostcoreError):
    """An endpoint cannot be used.

    `kind` tells a wrong key (`auth`) from a wrong `url`, a server that is `down`, a `rate_limit`,
    an `answer` that makes no sense and wrong `settings`. `retry_after` is in seconds.
    """

    def __init__(
        self,
        message: str,
        kind: FailureKind = "answer",
        *,
        status: int | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.status = status
        self.retry_after = retry_after


class Price(NamedTuple):
    """US dollars per million tokens."""

    input: float | None = None
    output: float | None = None


class Model(NamedTuple):
    """A model as its endpoint describes it. What the endpoint does not say stays None.

    `chat` is False for one that holds no conversation, such as an embedding or a speech model.
    """

    id: str
    context_window: int | None = None
    max_output: int | None = None
    tools: bool | None = None
    thinking: bool | None = None
    inputs: Sequence[str] | None = None
    price: Price | None = None
    chat: bool | None = None


class Api(Protocol):
    """JSON requests to one endpoint, with its credential, timeouts, retries and errors.

    A path is relative to the endpoint's URL, and cannot leave its origin. Every failure is an
    `EndpointError`.
    """

    async def get(
        self, path: str, params: Mapping[str, Any] | None = None, *, anonymous: bool = False
    ) -> Any:
        """The answer to a GET; `anonymous` leaves the credential out."""

    async def post(self, path: str, body: Mapping[str, Any] | str, *, retry: bool = True) -> Any:
        """The answer to a POST of a mapping as JSON, or of an encoded form."""

    async def pages(
        self,
        path: str,
        items: str,
        params: Mapping[str, Any] | None = None,
        *,
        cursor: tuple[str, str] | None = None,
        more: str | None = None,
    ) -> list[dict[str, Any]]:
        """The objects in the field `items` of every page.

        `cursor` is the field that says where the next page starts, and the parameter that takes
        it. `more` is the field that says whether there is a next page, if the cursor does not.
        """


@dataclass(frozen=True)
class EndpointAccess:
    """What a protocol signs with: an endpoint's URL, its key if it has one, and its settings."""

    url: str
    key: str | None = field(repr=False)
    settings: Mapping[str, Any]


class ModelProtocol:
    """How to talk to one kind of server. A subclass gives `models`; the rest is optional.

    For agents to run its models, it has a built-in protocol's `name`, or a method
    `wire(connection, http)` that returns a pydantic-ai `Model` and sends through `http`.
    """

    name: ClassVar[str] = ""
    """What `Connection.protocol` says; by default the name of the provider that gives the class."""
    key_header: ClassVar[str] = "Authorization"
    """Where the key goes. `Authorization` takes it as a bearer token."""
    headers: ClassVar[Mapping[str, str]] = {}
    """Sent with every request."""

    async def models(self, api: Api) -> Iterable[Model]:
        """Every model that the endpoint offers."""
        raise NotImplementedError(f"{type(self).__name__} needs an async `models` method.")

    async def check(self, api: Api) -> None:
        """Raise for a wrong key, at login. Needed only if `models` would not."""

    def sign_request(self, request: Any, access: EndpointAccess) -> Any:
        """Put the credential on an `httpx2.Request`, in place. With this, the key is not sent.

        It runs in a thread, unless it is async, before each attempt of each request. One instance
        signs for an endpoint until the server refuses it, so it may keep a token.
        """


class OAuth(NamedTuple):
    """A browser sign-in: authorization code with PKCE. The URLs may be relative to the endpoint's.

    `port` is that of the loopback callback, for an issuer that insists on one. The `openrouter`
    dialect has no client, and trades the code for a lasting key.
    """

    authorize_url: str
    token_url: str
    client_id: str = ""
    scopes: Sequence[str] = ()
    port: int = 0
    dialect: Literal["standard", "openrouter"] = "standard"


@dataclass(frozen=True)
class Provider:
    """A vendor or server of models, and its login preset. docs/providers.md has every field.

    `protocol` is a `ModelProtocol` class, or the name of a provider whose protocol this one shares.
    """

    name: str
    protocol: str | Callable[[], ModelProtocol]
    label: str = ""
    url: str | None = None
    key_variables: Sequence[str] = ()
    url_variable: str | None = None
    header_variables: Mapping[str, str] = field(default_factory=dict)
    key_required: bool = True
    key_header: str | Callable[[str], str] | None = None
    check_path: str | None = None
    detect_running: bool = False
    read_url: Callable[[str], str] | None = None
    prices: str | None = None
    oauth: OAuth | None = None
    note: str = ""
    secret: bool = False
    ambient_credentials: bool = False
    in_process: bool = False


class ModelInfo(NamedTuple):
    """One `endpoint/model` pair. The plugins' fields in `extra` also read as attributes.

    `origin` is the settings layer that gave the endpoint, or `detected`. `last_used` is in seconds
    since the epoch. `error` says why the endpoint's list could not be brought up to date.
    """

    name: str
    endpoint: str
    model: str
    provider: str
    origin: str
    context_window: int | None = None
    max_output: int | None = None
    tools: bool | None = None
    thinking: bool | None = None
    inputs: Sequence[str] | None = None
    price: Price | None = None
    chat: bool | None = None
    secret: bool = False
    login_required: bool = False
    error: str | None = None
    last_used: float | None = None
    extra: Mapping[str, Any] = {}

    def __getattr__(self, name: str) -> Any:
        if name not in self.extra:
            raise AttributeError(f"A model's record has no field {name!r}.")
        return self.extra[name]


class EndpointInfo(NamedTuple):
    """An endpoint and its last error, without its credential."""

    name: str
    provider: str
    url: str
    origin: str
    secret: bool = False
    login_required: bool = False
    listed_at: float | None = None
    error: str | None = None
    error_kind: FailureKind | None = None
    notes: Sequence[str] = ()


class Connection(Protocol):
    """What it takes to call one model. Its `repr`, and its mappings', hide the credential.

    `info` is the model's record, without `last_used` and plugins' fields; None if the endpoint has
    given no list. `secrets` are the names of those in its key and headers.
    """

    endpoint: str
    model: str
    provider: str
    protocol: str
    url: str
    key: str | None
    headers: Mapping[str, str]
    settings: Mapping[str, Any]
    info: ModelInfo | None
    secrets: Sequence[str]

    async def auth_set(self, data: str | Mapping[str, Any]) -> None:
        """Replace the credential: in its login file if it has one, else in memory."""

    async def auth_reload(self, current: str | None = None) -> Mapping[str, str]:
        """Take up the newest stored credential, renew it if it has expired, and give `headers`.

        `current` is a `key` that the server refused; it is renewed if nobody has done so yet.
        A secret is fetched again after that too, and once its `ttl` has passed.
        """

    def http_client(self, context: ToolContext | None = None, *, sync: bool = False) -> Any:
        """An `httpx2.AsyncClient` for any SDK, or with `sync` an `httpx2.Client`.

        It signs each request and keeps it on the origin. Each is a use, under policy and in the
        activity log, by the principal of `context`. One that hostcore refuses is answered with
        HTTP 403 and the reason, which every SDK shows and none repeats.
        """


class SignedTransport(Protocol):
    """An httpx2 transport that signs each request to one model as the Env would now.

    It sends to one origin only, and masks errors. It also repeats what a busy server turns away:
    the SDKs would wait in silence, one for days. It records no use.
    """

    connection: Connection
    reconnects: bool
    """Whether it also repeats a request whose connection broke, for an SDK that does not."""
    keeps_credentials: bool
    """Whether a request's own credential headers are sent, as for a provider's `wire`."""

    def adopt(self, connection: Connection) -> None:
        """Take `connection` as the newest, and mask its secrets from now on."""

    def masked(self, text: str) -> str:
        """`text` without any secret that this transport has held."""

    async def aclose(self) -> None:
        """Close its HTTP connections."""


class ModelMembers(Protocol):
    """The Env members of the `models` plugin."""

    def models(self, secret: bool = False) -> dict[str, ModelInfo]:
        """Every `endpoint/model` pair known now; with `secret`, the hidden ones too."""

    async def models_ready(self) -> None:
        """Wait until every endpoint has a fresh list, or has failed once."""

    def model_info_changed(self) -> None:
        """Fire `MODELS_CHANGED`, from any thread: a plugin's `hostcore_model_info` now differs."""

    def endpoints(self, secret: bool = False) -> dict[str, EndpointInfo]:
        """Every endpoint, with its error if it has one."""

    def connection(
        self, selector: str | None = None, remember: bool = True, fetch: bool = True
    ) -> Connection:
        """The handle on `endpoint/model`, by default the `model` setting.

        It blocks while a secret is fetched. Without `fetch` it never does, and a connection that
        has `secrets` gets its key and headers from `auth_reload`.
        """


class Endpoints(Protocol):
    """The service for a plugin that adds and removes endpoints, as `login` does."""

    def providers(self) -> Mapping[str, Provider]:
        """Every provider, by name."""

    def protocol(self, provider: Provider) -> tuple[str, ModelProtocol]:
        """A provider's protocol, its own or a borrowed one, and that protocol's name."""

    def locate(self, name: str, provider: str | None, url: str | None) -> tuple[Provider, str]:
        """The provider and URL that a login would use. The URL is empty if none is known."""

    async def trial(
        self, name: str, entry: Mapping[str, Any], replaces: Path | None
    ) -> tuple[dict[str, ModelInfo], Callable[[], EndpointInfo]]:
        """Check the key and list the models of an endpoint as it would be with `entry`.

        `replaces` is the login file that `entry` is meant for. Nothing changes until the function
        that comes with the models is called, once the settings hold the entry.
        """

    def secrets(self, name: str) -> Sequence[str]:
        """The names of the secrets that `trial`, or any request to the endpoint, would fetch."""

    async def ready(self, *names: str) -> None:
        """`env.models_ready()`, with no secret fetched but for the endpoints in `names`."""

    def is_detected(self, name: str) -> bool:
        """Whether detection would give this endpoint if no settings did."""

    def forget(self, name: str, cached: bool) -> None:
        """Stop detecting an endpoint in this Env; with `cached`, delete what is kept about it."""

    def api(self, url: str, secret: str | None = None) -> AbstractAsyncContextManager[Api]:
        """Requests to `url`'s origin, from any event loop. `secret` is only kept out of errors."""

    def admit_redirect(self, name: str, url: str) -> None:
        """Raise `PolicyError` if the endpoint `name` must not be followed to `url`."""

    def transport(self, connection: Connection, keep_alive: bool) -> SignedTransport:
        """A new transport. Without `keep_alive` it serves any loop, and needs no closing."""
