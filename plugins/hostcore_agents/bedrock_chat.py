"""Bedrock's Converse API. botocore writes each request and reads each answer, but sends none."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from typing import Any

import anyio.from_thread
import httpx2
from botocore import UNSIGNED
from botocore.awsrequest import AWSResponse
from botocore.config import Config
from botocore.session import Session
from pydantic_ai.models.bedrock import BedrockConverseModel
from pydantic_ai.providers.bedrock import BedrockProvider

from hostcore import Connection


def converse_model(connection: Connection, http: httpx2.AsyncClient) -> BedrockConverseModel:
    """The model for a connection. It sends through `http`, which signs and retries."""

    async def send(request: Any) -> AWSResponse:
        headers = dict(request.headers)
        built = http.build_request(
            request.method, request.url, headers=headers, content=request.body
        )
        response = await http.send(built, stream=True)
        return AWSResponse(request.url, response.status_code, response.headers, _Body(response))

    def send_from_thread(request: Any, **_: Any) -> AWSResponse:
        # Not anyio's `run`, whose task is reported as a fault when the user interrupts.
        loop = anyio.from_thread.run_sync(asyncio.get_running_loop)
        return asyncio.run_coroutine_threadsafe(send(request), loop).result()

    # Whatever the user's AWS files say, this client looks for no credential and no other address.
    config = Config(
        signature_version=UNSIGNED,
        retries={"total_max_attempts": 1},
        defaults_mode="legacy",
        use_fips_endpoint=False,
        use_dualstack_endpoint=False,
    )
    session = Session({"profile": (None, None, None, None)})
    sdk = session.create_client(
        "bedrock-runtime", "unused", endpoint_url=connection.url, config=config
    )
    sdk.meta.events.register("before-send", send_from_thread)
    return BedrockConverseModel(connection.model, provider=BedrockProvider(bedrock_client=sdk))


class _Body:
    """An answer's body, as botocore reads it from a thread."""

    def __init__(self, response: httpx2.Response) -> None:
        self._response, self._loop = response, asyncio.get_running_loop()

    def stream(self) -> Iterator[bytes]:
        chunks = self._response.aiter_bytes()

        async def read() -> bytes | None:
            return await anext(chunks, None)

        while chunk := asyncio.run_coroutine_threadsafe(read(), self._loop).result():
            yield chunk

    def close(self) -> None:
        asyncio.run_coroutine_threadsafe(self._response.aclose(), self._loop)
