"""Bedrock, Vertex and Azure with Entra. Each signs with its vendor's own credential library.

A library is imported, and looks for credentials, only when a request is signed, on a thread.
"""

from __future__ import annotations

import os
import re
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from hostcore import Api, EndpointAccess, EndpointError, MissingExtraError, Model, ModelProtocol
from hostcore.masking import remember
from hostcore.text import one_line

from .protocols import OpenAI, optional

if TYPE_CHECKING:
    from httpx2 import Request

_TOKEN_SECONDS = 30
_RENEW_EARLY_SECONDS = 300


def _refuse_local_programs(*names: str) -> None:
    """The libraries run what they find first: on Windows, or with `.` on PATH, a project's file."""
    for found in filter(None, map(shutil.which, names)):
        if not os.path.isabs(found):
            raise EndpointError(
                f"Signing in would run {found}, which is in the working folder. Work in another "
                "folder, or remove that file.",
                "auth",
            )


class _Cloud(ModelProtocol):
    """A protocol that sends the endpoint's key if it has one, and otherwise asks the library."""

    label: str
    extra: str
    advice: str

    def __init__(self) -> None:
        self._credentials: Any = None
        self._turn = threading.Lock()  # So that requests made at once fetch one token.

    def sign_request(self, request: Request, access: EndpointAccess) -> None:
        if access.key:
            request.headers["Authorization"] = f"Bearer {access.key}"
        else:
            with self._explaining(), self._turn:
                self._sign(request, access)

    def _sign(self, request: Request, access: EndpointAccess) -> None:
        raise NotImplementedError

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except ImportError as error:
            raise MissingExtraError(f"Signing in to {self.label}", self.extra) from error
        except EndpointError:
            raise
        except Exception as error:
            said = one_line(str(error))[:400].rstrip(". ")
            message = f"{self.label} has no usable credentials here ({said}). {self.advice}"
            raise EndpointError(message, "auth") from None


class Bedrock(_Cloud):
    """Amazon Bedrock's runtime endpoint. `name` is also the service that it signs for."""

    name = "bedrock"
    label, extra = "Amazon Bedrock", "bedrock"
    advice = "Run `aws login` or `aws sso login`, or check the endpoint's `profile`."

    async def models(self, api: Api) -> list[Model]:
        return []  # AWS lists them at another origin.

    async def check(self, api: Api) -> None:
        try:
            await api.get("async-invoke", {"maxResults": 1})
        except EndpointError as error:
            if "is not authorized" not in str(error):  # AWS says so only to callers that it knows.
                raise

    def _sign(self, request: Request, access: EndpointAccess) -> None:
        key = os.environ.get("AWS_BEARER_TOKEN_BEDROCK", "").strip()
        if key and "profile" not in access.settings:
            remember(key, sure=True)
            request.headers["Authorization"] = f"Bearer {key}"
            return

        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.exceptions import NoCredentialsError
        from botocore.session import Session

        if self._credentials is None:
            session = Session(profile=access.settings.get("profile"))
            in_host = re.search(r"\bbedrock-[a-z-]+\.([a-z]+(?:-[a-z]+)+-\d+)\.", request.url.host)
            self._region = (
                access.settings.get("region")
                or (in_host and in_host[1])
                or os.environ.get("AWS_REGION")
                or session.get_config_variable("region")
            )
            if not self._region:
                raise EndpointError("Its url names no AWS region. Give it a `region`.", "settings")
            profiles = session.full_config["profiles"]
            profile, used = session.profile or "default", set[str]()
            while profile in profiles.keys() - used:
                used.add(profile)
                _refuse_local_programs(*profiles[profile].get("credential_process", "").split()[:1])
                profile = profiles[profile].get("source_profile")
            self._credentials = session.get_credentials()
        if self._credentials is None:
            raise NoCredentialsError
        keys = self._credentials.get_frozen_credentials()
        remember(keys.secret_key, keys.token, sure=True)
        # A proxy may change any other header.
        headers = {n: v for n, v in request.headers.items() if n.startswith(("x-amz", "host"))}
        signed = AWSRequest(request.method, str(request.url), headers, request.content)
        SigV4Auth(keys, self.name, self._region).add_auth(signed)
        request.headers.update(dict(signed.headers))


class BedrockMantle(Bedrock):
    """Bedrock's other endpoint, which speaks OpenAI's and Anthropic's protocols."""

    name = "bedrock-mantle"

    async def models(self, api: Api) -> list[Model]:
        return await OpenAI().models(api)

    async def check(self, api: Api) -> None:
        await api.get("models")


class Vertex(_Cloud):
    """Google's Vertex AI. The endpoint's URL is that of one project and location."""

    name = "vertex"
    label, extra = "Google Vertex AI", "vertex"
    advice = "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS."

    async def models(self, api: Api) -> list[Model]:
        def of(publisher: str) -> Any:
            # The catalog belongs to no project, and v1 lacks it.
            path = f"../../../../../v1beta1/publishers/{publisher}/models"
            cursor = "nextPageToken", "pageToken"
            return api.pages(path, "publisherModels", {"pageSize": 100}, cursor=cursor)

        entries = [*await of("google"), *await optional(of("anthropic"))]
        names = (str(entry.get("name")).rpartition("/")[2] for entry in entries)
        # Most of the others have to be deployed first.
        return [Model(name) for name in names if name.startswith(("gemini", "claude"))]

    def sign_request(self, request: Request, access: EndpointAccess) -> None:
        super().sign_request(request, access)
        # A person's credentials belong to no project, so the catalog must be told whom to bill.
        is_personal = not hasattr(self._credentials, "service_account_email")
        if is_personal and "/projects/" not in request.url.path:
            request.headers.setdefault("x-goog-user-project", access.url.split("/")[-3])

    def _sign(self, request: Request, access: EndpointAccess) -> None:
        import google.auth
        from google.auth.transport.requests import Request as Transport

        if self._credentials is None:
            _refuse_local_programs("gcloud")
            scopes = ["https://www.googleapis.com/auth/cloud-platform"]
            self._credentials, _ = google.auth.default(scopes)
        if not self._credentials.valid:
            self._credentials.refresh(partial(Transport(), timeout=_TOKEN_SECONDS))
            remember(self._credentials.token, sure=True)
        self._credentials.apply(request.headers)


_AZURE_CLOUDS = {"us": "azure.us", "cn": "azure.cn"}


class AzureEntra(_Cloud, OpenAI):
    """Azure OpenAI, with tokens from Microsoft Entra ID."""

    label, extra = "Azure", "azure"
    advice = "Run `az login`, or set AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET."
    _token: Any = None

    def _sign(self, request: Request, access: EndpointAccess) -> None:
        from azure.identity import DefaultAzureCredential

        self._credentials = self._credentials or DefaultAzureCredential()
        # Kept here, since the library would run `az` again for each request.
        if self._token is None or self._token.expires_on - time.time() < _RENEW_EARLY_SECONDS:
            _refuse_local_programs("az", "azd", "pwsh", "powershell")
            cloud = _AZURE_CLOUDS.get(request.url.host.rpartition(".")[2], "azure.com")
            self._token = self._credentials.get_token(f"https://cognitiveservices.{cloud}/.default")
            remember(self._token.token, sure=True)
        request.headers["Authorization"] = f"Bearer {self._token.token}"
