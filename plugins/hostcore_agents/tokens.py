"""Estimating tokens, with no tokenizer."""

import string

ASSUMED_WINDOW = 128_000
"""The context window of a model that does not say."""

_PROSE = f"{string.ascii_lowercase} ".encode()
_NOT_ASCII = bytes(range(128, 256))


def tokens_in(text: str) -> int:
    """An estimate on the high side. Digits, capitals and signs take far more tokens than prose."""
    data = text.encode(errors="replace")
    dense = data.translate(None, _PROSE)
    signs = len(dense.translate(None, _NOT_ASCII))
    return int(0.28 * (len(data) - len(dense)) + 0.9 * signs + 0.45 * (len(dense) - signs)) + 1
