"""Token ids to text, exactly as the tokenizer would, and from a table where that is possible.

Byte-level BPE decodes by concatenating each token's bytes, so an Arrow array of those decodes many rows at once. The
table is used only if it matches the tokenizer on probes.
"""

import codecs
import inspect
import logging
import threading
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

logger = logging.getLogger(__name__)

Ids = Sequence[int] | NDArray[np.integer[Any]]

_TOKENS_AT_ONCE = 1 << 13  # few enough that the buffers are reused, and stay in the cache
_PROBE_TOKENS = 2048
# Where tokenizers that tidy their output differ from the raw bytes.
_PROBE_TEXT = "  a . b , c ! d ? it 's I 'm do n't we 've you 're ' x\n\n\t é 漢 🙂 "
_TAKE = pc.get_function("array_take")


class Decoder:
    """Decodes with any tokenizer that has `decode`."""

    def __init__(self, tokenizer: Any, skip_special_tokens: bool) -> None:
        self._tokenizer = tokenizer
        self._skip = skip_special_tokens
        self._arguments = {"skip_special_tokens": skip_special_tokens} if _can_skip(tokenizer) else {}
        self._table: _ByteTable | None = None
        # Building the table costs about as much as decoding this many tokens, so small jobs never pay for it.
        self._tokens_until_table = 2 * tokenizer.vocab_size if _is_byte_level(tokenizer) else None
        self._lock = threading.Lock()

    def prepare(self) -> None:
        """Build the table now, for a caller that will decode much."""
        self._count(self._tokens_until_table or 0)

    def decode(self, ids: Ids) -> str:
        """Return the text of one row."""
        return self.decode_rows([ids])[0]

    def decode_rows(self, rows: Sequence[Ids]) -> list[str]:
        """Return the text of each row."""
        if self._tokens_until_table is not None:
            self._count(sum(map(len, rows)))
        if self._table is None:
            return [self._by_tokenizer(ids) for ids in rows]
        if len(rows) == 1:
            return self._table.decode(rows) or [self._by_tokenizer(rows[0])]
        texts: list[str] = []
        start = tokens = 0
        for end, ids in enumerate(rows, 1):
            tokens += len(ids)
            if tokens >= _TOKENS_AT_ONCE or end == len(rows):
                group = rows[start:end]
                texts += self._table.decode(group) or [self._by_tokenizer(ids) for ids in group]
                start, tokens = end, 0
        return texts

    def __reduce__(self) -> tuple[Any, ...]:
        return Decoder, (self._tokenizer, self._skip)

    def _by_tokenizer(self, ids: Ids) -> str:
        listed = ids.tolist() if hasattr(ids, "tolist") else list(ids)
        text: str = self._tokenizer.decode(listed, **self._arguments)
        return text

    def _count(self, tokens: int) -> None:
        with self._lock:
            if self._tokens_until_table is not None:
                self._tokens_until_table -= tokens
                if self._tokens_until_table <= 0:
                    self._tokens_until_table = None
                    self._table = self._checked_table()

    def _checked_table(self) -> "_ByteTable | None":
        backend = self._tokenizer.backend_tokenizer
        table = _ByteTable(backend, self._skip)
        probes: list[Ids] = [
            np.random.default_rng(0).integers(0, table.size, _PROBE_TOKENS),
            backend.encode(_PROBE_TEXT, add_special_tokens=False).ids,
            list(backend.get_added_tokens_decoder()),
        ]
        if table.decode(probes) == [self._by_tokenizer(ids) for ids in probes]:
            return table
        logger.info("%s does more than join bytes, so it decodes every response.", type(self._tokenizer).__name__)
        return None


def _can_skip(tokenizer: Any) -> bool:
    """Tell whether the tokenizer's `decode` takes `skip_special_tokens`."""
    try:
        parameters = inspect.signature(tokenizer.decode).parameters
    except (TypeError, ValueError):  # written in C
        return True
    return "skip_special_tokens" in parameters or any(part.kind is part.VAR_KEYWORD for part in parameters.values())


def _is_byte_level(tokenizer: Any) -> bool:
    decoder = getattr(getattr(tokenizer, "backend_tokenizer", None), "decoder", None)
    if type(decoder).__name__ != "ByteLevel":
        return False
    # A subclass or a patch may change the text in ways that no probe would meet.
    modules = [getattr(getattr(tokenizer, name, None), "__module__", "") for name in ("decode", "_decode")]
    return all(module.startswith("transformers.tokenization_") for module in modules)


class _ByteTable:
    """Each token's bytes. Byte-level BPE decodes by joining them."""

    def __init__(self, backend: Any, skip_special_tokens: bool) -> None:
        vocabulary = backend.get_vocab(with_added_tokens=False)
        added = backend.get_added_tokens_decoder()
        self.size: int = max([*vocabulary.values(), *added]) + 1
        pieces = [b""] * self.size
        for token, index in vocabulary.items():
            pieces[index] = _token_bytes(token)
        for index, token in added.items():
            pieces[index] = b"" if token.special and skip_special_tokens else _token_bytes(token.content)
        offsets = np.cumsum([0, *map(len, pieces)], dtype=np.int64)
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(pieces))]
        self._pieces = pa.Array.from_buffers(pa.large_binary(), self.size, buffers)

    def decode(self, rows: Sequence[Ids]) -> list[str] | None:
        """Return each row's text, or None if an id is outside the table and so left to the tokenizer."""
        ids = np.ascontiguousarray(rows[0] if len(rows) == 1 else np.concatenate(rows), dtype=np.int64)
        try:
            taken = _TAKE.call([self._pieces, pa.Array.from_buffers(pa.int64(), len(ids), [None, pa.py_buffer(ids)])])
        except pa.ArrowIndexError:
            return None
        _, offsets, data = taken.buffers()
        if len(rows) == 1:
            return [str(memoryview(data)[: memoryview(offsets).cast("q")[len(ids)]], "utf-8", "replace")]
        ends, joined, position = memoryview(offsets).cast("q"), memoryview(data), 0
        bounds = [0, *(ends[position := position + len(row)] for row in rows)]
        return [str(joined[start:end], "utf-8", "replace") for start, end in pairwise(bounds)]


def _token_bytes(token: str) -> bytes:
    try:
        return codecs.charmap_encode(token, "strict", _byte_alphabet())[0]
    except UnicodeEncodeError:  # an added token, written as ordinary text
        return token.encode()


@cache
def _byte_alphabet() -> dict[int, int]:
    """Byte-level BPE writes printable bytes as themselves, and the others as the characters from U+0100 on."""
    printable = [byte for byte in range(256) if chr(byte).isprintable() and byte != ord(" ")]
    others = [byte for byte in range(256) if byte not in printable]
    return {byte: byte for byte in printable} | dict(enumerate(others, 256))
