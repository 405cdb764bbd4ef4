"""Credentials: telling one by its name or shape, knowing those that are held, and masking them."""

from hostcore_hookspecs import errors

from ._held import VENDORS_KEY, held_in, known, masked, masked_data, remember, watch
from ._shapes import (
    MASK,
    is_secret_key,
    is_secret_name,
    looks_like_a_token,
    scrubbed,
    secrets_in,
    tokens_in,
)

__all__ = [
    "MASK",
    "VENDORS_KEY",
    "held_in",
    "is_secret_key",
    "is_secret_name",
    "known",
    "looks_like_a_token",
    "masked",
    "masked_data",
    "remember",
    "scrubbed",
    "secrets_in",
    "tokens_in",
    "watch",
]  # fmt: skip

errors.masks.append(masked)
