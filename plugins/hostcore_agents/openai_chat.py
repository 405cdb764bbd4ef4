"""Chat Completions, as compatible servers speak it."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterable
from contextlib import asynccontextmanager, suppress
from typing import Any

from openai import OpenAIError
from openai.types.chat.chat_completion_chunk import ChatCompletionChunk, ChoiceDelta
from pydantic_ai.exceptions import ModelContextWindowExceededError
from pydantic_ai.messages import ModelMessage, ModelResponse, ThinkingPart
from pydantic_ai.models import StreamedResponse
from pydantic_ai.models.ollama import OllamaModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIStreamedResponse

_SMALLEST_WINDOW = 256


class _Stream(OpenAIStreamedResponse):
    async def validate_chunks(self) -> AsyncIterable[ChatCompletionChunk]:
        # Azure's content filter sends its verdict without a delta, and pydantic-ai would skip it.
        async for chunk in super().validate_chunks():
            for choice in chunk.choices or ():
                choice.delta = choice.delta or ChoiceDelta()
            yield chunk


class ChatModel(OpenAIChatModel):
    """pydantic-ai's model, with the finish reason of every chunk."""

    @property
    def streamed_response_cls(self) -> type[OpenAIStreamedResponse]:
        return _Stream


class OllamaChatModel(ChatModel, OllamaModel):
    """Ollama cuts a prompt that does not fit, and says nothing. This raises, as others do."""

    async def request(
        self, messages: list[ModelMessage], *args: Any, **kwargs: Any
    ) -> ModelResponse:
        response = await super().request(messages, *args, **kwargs)
        await self._check_fitted(messages, response)
        return response

    @asynccontextmanager
    async def request_stream(
        self, messages: list[ModelMessage], *args: Any, **kwargs: Any
    ) -> AsyncGenerator[StreamedResponse]:
        async with super().request_stream(messages, *args, **kwargs) as stream:
            yield stream
        await self._check_fitted(messages, stream.get())

    async def _check_fitted(self, messages: list[ModelMessage], response: ModelResponse) -> None:
        # The count leaves out whole messages that were dropped, but a word is at least one token.
        parts = (
            p for message in messages for p in message.parts if not isinstance(p, ThinkingPart)
        )
        texts = (getattr(part, "content", None) for part in parts)
        words = sum(len(text.split()) for text in texts if isinstance(text, str))
        tokens = max(words, response.usage.input_tokens)
        if (
            tokens >= _SMALLEST_WINDOW
            and (window := await self.loaded_window())
            and tokens >= window
        ):
            raise ModelContextWindowExceededError(
                self.model_name,
                f"Ollama cut the prompt to its window of {window:,} tokens; the variable "
                "OLLAMA_CONTEXT_LENGTH of its server raises that",
            )

    async def loaded_window(self) -> int | None:
        """The window that the model was loaded with; None behind a proxy that hides it."""
        with suppress(OpenAIError, LookupError, TypeError, ValueError):
            url = str(self.client.base_url.join("../api/ps"))
            loaded: Any = await self.client.get(url, cast_to=object, options={"max_retries": 0})
            for entry in loaded["models"]:
                if entry["name"] in (self.model_name, f"{self.model_name}:latest"):
                    return int(entry["context_length"])
        return None
