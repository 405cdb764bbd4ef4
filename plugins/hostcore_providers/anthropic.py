"""Anthropic's protocol."""

from __future__ import annotations

from hostcore import Api, Model, ModelProtocol

from .reading import check_key, first, input_kinds


class Anthropic(ModelProtocol):
    name = "anthropic"
    headers = {"anthropic-version": "2026-10-21"}

    async def models(self, api: Api) -> list[Model]:
        entries = await api.pages(
            "v1/models", "data", {"limit": 1000}, cursor=("last_id", "after_id"), more="has_more"
        )
        return [
            Model(
                entry.get("id", ""),
                entry.get("max_input_tokens"),
                entry.get("max_tokens"),
                thinking=first(entry, "capabilities.thinking.supported"),
                inputs=input_kinds(
                    image=first(entry, "capabilities.image_input.supported"),
                    file=first(entry, "capabilities.pdf_input.supported"),
                ),
            )
            for entry in entries
        ]

    async def check(self, api: Api) -> None:
        await check_key(api, "v1/models", "v1/messages")
