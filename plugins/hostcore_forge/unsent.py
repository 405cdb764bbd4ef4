"""Batches that an Env could not store before it closed, in files for a later one."""

from __future__ import annotations

import json
import re
from pathlib import Path
from zlib import crc32

from hostcore import ForgeEffect
from hostcore.files import write_atomic

from .batches import Batch, Uses
from .storage.location import Location

_VERSION = 1


def folder_for(data: Path | None, location: Location) -> Path | None:
    if not (data and location.key):
        return None
    # Less the credentials, which may be what had to be mended.
    place = re.sub(r"^.*@|password=[^&]*", "", location.url) if location.url else location.key
    return data / "forge-unsent" / f"{crc32(ascii(place).encode()):08x}"


def write(folder: Path, batches: list[Batch]) -> Path:
    file = folder / f"{batches[0].writer}.json"
    kept = [
        {
            "writer": batch.writer,
            "number": batch.number,
            "uses": {tool: uses._asdict() for tool, uses in batch.uses.items()},
            "effects": [effect._asdict() for effect in batch.effects.values()],
        }
        for batch in batches
    ]
    write_atomic(file, json.dumps({"version": _VERSION, "batches": kept}))
    return file


def read(file: Path) -> list[Batch]:
    """Raises `ValueError` for what this release did not write."""
    data = json.loads(file.read_bytes())
    try:
        if data["version"] != _VERSION:
            raise ValueError(f"it has version {data['version']}")
        return [
            Batch(
                batch["writer"],
                batch["number"],
                {tool: Uses(**uses) for tool, uses in batch["uses"].items()},
                {effect["id"]: ForgeEffect(**effect) for effect in batch["effects"]},
            )
            for batch in data["batches"]
        ]
    except (KeyError, TypeError, AttributeError):
        raise ValueError("it is damaged") from None
