"""Ranking by meaning: a small embedding model, whose vectors are cached by their texts."""

import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hostcore import ToolInfo, __version__
from hostcore.files import CacheFile, Memo

from .documents import prose_of
from .words import words_of

Step: TypeAlias = Literal["download", "index", "brief"]
Note: TypeAlias = Callable[[Step, float], None]
"""A function that hears what is being done, and which share of it is done."""

_WEIGHTS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model.onnx")
_ANSWER_SECONDS = 5
_MOST_TOKENS = 128
_INDEXED_BRIEFLY = 100
_MOST_CACHED = 20_000
_SHARE_OF_WORDS = 0.3
# Below this cosine, a tool that has none of the query's words is no match.
_UNRELATED = 0.2
# English models have 30,000 to 50,000 tokens, and those of many languages over 100,000.
_ENGLISH_TOKENS = 64_000
_NOT_LATIN = re.compile(r"[^\x00-\u024f]+")


def _model_files(model: str, cache: Path | None, note: Note) -> tuple[Path, Path]:
    """The weights and the tokenizer, from a folder or, downloaded once, from Hugging Face."""
    if (folder := Path(os.path.expanduser(model))).is_absolute():
        found = [folder / name for name in _WEIGHTS if (folder / name).is_file()]
        return (found or [folder / _WEIGHTS[-1]])[0], folder / "tokenizer.json"
    from huggingface_hub import try_to_load_from_cache

    kept = cache and cache / "models"
    for names in ((weights, "tokenizer.json") for weights in _WEIGHTS):
        known = [try_to_load_from_cache(model, name, cache_dir=kept) for name in names]
        if all(isinstance(path, str) for path in known):
            return Path(str(known[0])), Path(str(known[1]))
    return _downloaded(model, kept, note)


def _downloaded(model: str, folder: Path | None, note: Note) -> tuple[Path, Path]:
    from huggingface_hub import constants, get_hf_file_metadata, hf_hub_download, hf_hub_url
    from huggingface_hub.errors import RemoteEntryNotFoundError
    from tqdm import tqdm  # type: ignore[import-untyped]

    # By default it tells of each 10 MB, so that a slow line would seem to be a dead one.
    constants.DOWNLOAD_CHUNK_SIZE = min(constants.DOWNLOAD_CHUNK_SIZE, 128 * 1024)
    constants.HF_HUB_DISABLE_TELEMETRY = True  # Or it would tell the Hub which app we run under.

    class Progress(tqdm):  # type: ignore[misc]
        """A bar that prints nothing."""

        def __init__(self, *given: Any, **options: Any) -> None:
            super().__init__(*given, **{**options, "disable": True})

        def update(self, n: float | None = 1) -> None:
            self.n += n or 0
            note("download", self.n / self.total if self.total else 0)

    def fetched(name: str) -> Path:
        note("download", 0)
        return Path(hf_hub_download(model, name, cache_dir=folder, tqdm_class=Progress))

    note("download", 0)
    # This fails at once and with the cause, where a download would retry for half a minute.
    get_hf_file_metadata(hf_hub_url(model, "tokenizer.json"), timeout=_ANSWER_SECONDS)
    try:
        weights = fetched(_WEIGHTS[0])
    except RemoteEntryNotFoundError:
        weights = fetched(_WEIGHTS[1])
    tokenizer = fetched("tokenizer.json")
    note("brief", 0)
    return weights, tokenizer


class Similarities(NamedTuple):
    """The cosine between one query and each tool."""

    rows: Mapping[str, int]
    names: Sequence[str]
    cosines: NDArray[np.float32]

    def ranked(self, scores: Iterable[tuple[str, float]]) -> Iterator[str]:
        """The tools that match, by these and their words' `scores`, each scaled by its best."""
        words = np.zeros_like(self.cosines)
        for name, score in scores:
            if name in self.rows:
                words[self.rows[name]] = score
        total = _SHARE_OF_WORDS * words / (words.max() or 1)
        total += (1 - _SHARE_OF_WORDS) * self.cosines / max(self.cosines.max(), _UNRELATED)
        matches = (words > 0) | (self.cosines > _UNRELATED)
        return (self.names[row] for row in np.argsort(-total, kind="stable") if matches[row])


class VectorIndex:
    """Tools' vectors, from a sentence-transformers model in ONNX form. Every method blocks."""

    def __init__(self, model: str, cache: Path | None, note: Note) -> None:
        weights, tokenizer = _model_files(model, cache, note)
        import onnxruntime  # type: ignore[import-untyped]
        from tokenizers import Tokenizer, Truncation

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # More would spin beside the server's own work.
        self._session = onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"])
        self._inputs = [each.name for each in self._session.get_inputs()]
        rules = Tokenizer.from_file(str(tokenizer))
        rules.truncation, rules.padding = Truncation(_MOST_TOKENS), None
        self._tokenizer = rules.compile()
        self._is_english = self._tokenizer.get_vocab_size() < _ENGLISH_TOKENS
        status = weights.stat()
        key = [__version__, str(weights.resolve()), status.st_size, status.st_mtime_ns]
        self._cached = Memo(CacheFile(cache and cache / "vectors", key), _MOST_CACHED)
        self._note = note
        self._lock = threading.Lock()
        self._tools: Mapping[str, ToolInfo] = {}
        self._known = Similarities({}, [], np.zeros(0, np.float32))

    def similarities(self, tools: Mapping[str, ToolInfo], query: str) -> Similarities | None:
        """None for a query that the model cannot read."""
        if self._is_english and not self._seems_english(query):
            return None
        with self._lock:
            if tools is not self._tools:
                self._follow(tools)
            rows, names, matrix = self._known
        return Similarities(rows, names, np.einsum("ij,j", matrix, self._vector(query)))

    def _seems_english(self, query: str) -> bool:
        """Whether half of its words are in the vocabulary. Others' cosines would be noise."""
        words, bare = words_of(query), len(self._tokenizer.encode("").ids)
        is_known = (w.isascii() and len(self._tokenizer.encode(w).ids) == bare + 1 for w in words)
        return 2 * sum(is_known) >= max(len(words), 1)

    def _follow(self, tools: Mapping[str, ToolInfo]) -> None:
        names, (rows, _, matrix) = sorted(tools), self._known
        texts = {name: prose_of(t) for name, t in tools.items() if self._tools.get(name) is not t}
        found = {text: self._cached.get(text) for text in texts.values()}
        new = [text for text, vector in found.items() if vector is None]
        try:
            for done, text in enumerate(new):
                self._note("index" if len(new) > _INDEXED_BRIEFLY else "brief", done / len(new))
                found[text] = self._vector(text).tobytes()
                self._cached.put(text, found[text])
        finally:
            self._cached.save()
        vectors = [
            np.frombuffer(found[texts[name]], np.float32) if name in texts else matrix[rows[name]]
            for name in names
        ]
        rows = {name: row for row, name in enumerate(names)}
        self._tools, self._known = tools, Similarities(rows, names, np.array(vectors))

    def _vector(self, text: str) -> NDArray[np.float32]:
        """One at a time: in a quantised model, a batch's other texts would change the result."""
        text = _NOT_LATIN.sub(" ", text) if self._is_english else text
        ids = np.array([self._tokenizer.encode(text).ids], np.int64)
        given = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        tokens: Any = self._session.run(None, {name: given[name] for name in self._inputs})[0][0]
        mean = tokens.mean(axis=0, dtype=np.float32)
        vector: NDArray[np.float32] = mean / np.linalg.norm(mean)
        return vector
