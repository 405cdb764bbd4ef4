"""The protocol of Google's Gemini API."""

from __future__ import annotations

from hostcore import Api, Model, ModelProtocol


class Gemini(ModelProtocol):
    name = "gemini"
    key_header = "x-goog-api-key"

    async def models(self, api: Api) -> list[Model]:
        entries = await api.pages(
            "v1beta/models", "models", {"pageSize": 1000}, cursor=("nextPageToken", "pageToken")
        )
        return [
            Model(
                str(entry.get("name") or "").removeprefix("models/"),
                entry.get("inputTokenLimit"),
                entry.get("outputTokenLimit"),
                thinking=entry.get("thinking"),
            )
            for entry in entries
        ]
