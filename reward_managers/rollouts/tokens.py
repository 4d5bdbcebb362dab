"""Reads a response's token ids: its text, who wrote each stretch of it, and whether it was cut off."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from reward_managers.rollouts import markers as known
from reward_managers.rollouts.chat_format import THINK
from reward_managers.rollouts.decoding import Decoder, Ids
from reward_managers.rollouts.markers import END_TOKEN, Markers, is_plain
from reward_managers.rollouts.reasoning import ANALYSIS_CHANNEL, left_open
from reward_managers.rollouts.replies import without_end_tokens
from reward_managers.rollouts.templates.learning import learn
from reward_managers.rollouts.turns import Evidence, Segment, has_tool_tags, proven_segments

PROMPT_END_TOKENS = 48
"""How much of a prompt's end shows whether it opens the reasoning."""

_PROMPT_END_CHARS = 200
# A special token that is part of this text gives a response its structure, so verifiers must see it.
_STRUCTURE = " ".join(
    [
        *chain(*known.REASONING, *known.CALL_BLOCKS.items(), *known.TOOL_BLOCKS.items(), *known.TOOL_MESSAGES.items()),
        *chain(*known.AMBIGUOUS_BLOCKS.items(), known.CALL_WRAPPERS, known.END_TOKENS),
        ANALYSIS_CHANNEL,
        "<|start|> <|constrain|> <answer> </answer> <|begin_of_box|> <|end_of_box|> <|python_tag|> [ARGS] [CALL_ID]",
        '<|"|> <｜tool▁sep｜> <|tool_call_argument_begin|> <arg_key> </arg_key> <arg_value> </arg_value>',
        "<function= </function> <parameter= </parameter> <invoke </invoke> <search> </search> <code> </code>",
    ]
)


class Reading(NamedTuple):
    """What one response's tokens say. `Sample.from_reading` takes it."""

    text: str
    """Exactly as the tokenizer decodes it under `skip_special_tokens`."""
    segments: tuple[Segment, ...] | None
    """By author, and with the known markers for the model's own. None where `text` says it all."""
    n_tokens: int
    """0 if the policy wrote none of them."""
    truncated: bool
    opened: str | None
    read_error: str | None = None
    is_plain: bool = False
    """The text is known to hold no marker."""


class ReadingOptions(Protocol):
    """The options that say how to read tokens."""

    @property
    def skip_special_tokens(self) -> bool: ...
    @property
    def reasoning_markers(self) -> Markers | None: ...
    @property
    def tool_output_markers(self) -> tuple[Markers, ...]: ...


class TokenReader:
    """Reads responses with one tokenizer, in the format of its chat template or else of `template`.

    `end_ids` are further tokens that end a turn.
    """

    def __init__(
        self,
        tokenizer: Any,
        skip_special_tokens: bool = True,
        markers: Markers | None = None,
        end_ids: Collection[int] = (),
        tool_tags: tuple[Markers, ...] = (),
        template: str | None = None,
    ) -> None:
        self._arguments = (tokenizer, skip_special_tokens, markers, end_ids, tool_tags, template)
        self.decoder = Decoder(tokenizer, skip_special_tokens)
        self._verbatim = Decoder(tokenizer, False) if skip_special_tokens else self.decoder
        self._tokenizer, self._skip, self._markers = tokenizer, skip_special_tokens, markers
        self.learned = learn(tokenizer, template)
        if markers:
            self.learned.unreadable.pop("reasoning", None)
        self._format = replace(self.learned.format, tool_tags=tool_tags)
        special = self._special = _special_tokens(tokenizer)
        ends = [index for index, token in special.items() if END_TOKEN.fullmatch(token) or token in self.learned.ends]
        self._end_ids = frozenset([getattr(tokenizer, "eos_token_id", None), *end_ids, *ends])
        needed = " ".join([_STRUCTURE, *self.learned.markers, *self.learned.ends, *(markers or ()), *chain(*tool_tags)])
        control = {index for index, token in special.items() if not _is_needed(token, needed)}
        self._closing_ids = frozenset(control | (self._end_ids & special.keys()))
        # One further entry, False, stands for every larger id.
        self._is_control, self._is_marker = np.zeros((2, max(special, default=0) + 2), dtype=bool)
        self._is_control[list(control)] = self._is_marker[list(special.keys() - control)] = True
        self._opened_by = lru_cache(16_384)(self._read_prompt_end)

    @classmethod
    def of(
        cls, tokenizer: Any, options: ReadingOptions, end_ids: Collection[int] = (), template: str | None = None
    ) -> "TokenReader":
        """Make the reader that the options ask for."""
        skip, markers, tool_tags = options.skip_special_tokens, options.reasoning_markers, options.tool_output_markers
        return cls(tokenizer, skip, markers, end_ids, tool_tags, template)

    def __reduce__(self) -> tuple[Any, ...]:
        return TokenReader, self._arguments

    def read(
        self,
        responses: Sequence[Ids],
        *,
        masks: Sequence[Ids | None] | None = None,
        prompts: Sequence[Ids] | NDArray[Any] | None = None,
        limit: int | None = None,
    ) -> list[Reading]:
        """Read each response. A mask is 1 on the policy's tokens, and of a prompt the last few tokens are enough."""
        nothing = [None] * len(responses)
        prompt_rows = nothing if prompts is None else prompts
        rows = zip(responses, self.texts(responses), masks or nothing, prompt_rows, strict=True)
        return [self.read_row(*row, "tokens", limit) for row in rows]

    def read_row(
        self,
        ids: Ids,
        text: str | Exception,
        mask: Ids | None,
        prompt: Ids | None,
        evidence: Evidence,
        limit: int | None,
    ) -> Reading:
        """Read one response as `read` does, given what `texts` made of it.

        `evidence` says, for a row without a mask, what else the trainer knows of who wrote it.
        """
        n_tokens = len(ids) if mask is None or np.any(mask) else 0
        truncated = limit is not None and len(ids) >= limit and self.is_cut_off(ids, limit)
        try:
            if isinstance(text, Exception):
                raise text
            opened = None
            if prompt is not None and len(prompt):
                opened = self._opened_by(np.asarray(prompt[-PROMPT_END_TOKENS:], np.int64).tobytes())
            has_markers = not self._skip or self._has_dropped_marker(ids)
            if mask is None and not has_markers and self._format.is_idle and is_plain(text):
                return Reading(text, None, n_tokens, truncated, opened, None, True)  # most rows
            if mask is None or np.all(mask):
                marked = self._policy_text(ids, text) if has_markers else text
                segments = self._flat_segments(text, marked, opened, evidence if mask is None else "mask")
            else:
                segments = self._format.rewrite_segments(self._by_mask(ids, mask), opened == THINK)
            return Reading(text, segments, n_tokens, truncated, opened)
        except Exception as error:
            return Reading("", None, n_tokens, truncated, None, f"decoding raised {error!r}")

    def read_text(
        self, response: str, prompt: str | None = None, limit: int | None = None, evidence: Evidence = "tokens"
    ) -> Reading:
        """Read a response that is given as text with its special tokens. `prompt` is what the model saw before it."""
        # The tokenizer refuses a lone surrogate, which JSON allows.
        valid = response.encode(errors="replace").decode()
        ids = self._tokenizer(valid, add_special_tokens=False, verbose=False)["input_ids"]
        opened = None if prompt is None else self.opened_by(prompt)
        return Reading(*self.texts_of(response, opened, evidence), len(ids), self.is_cut_off(ids, limit), opened)

    def texts_of(self, response: str, opened: str | None, evidence: Evidence) -> tuple[str, tuple[Segment, ...] | None]:
        """Return a reading's `text` and `segments` without decoding, which not every tokenizer does faithfully."""
        text = marked = response
        if self._skip and self._special:
            text, marked = (pattern.sub("", response) for pattern in self._dropped)
        marked = without_end_tokens(marked)
        return text, self._flat_segments(text, marked, opened, evidence)

    def opened_by(self, prompt: str) -> str:
        """Return the reasoning marker that the text of a prompt leaves open, or ""."""
        return THINK if self._format.opens(prompt) else left_open(prompt[-_PROMPT_END_CHARS:], self._markers)

    def is_cut_off(self, ids: Ids, limit: int | None) -> bool:
        """Tell whether a response reached the length limit without a token that ends it."""
        return bool(limit and len(ids) >= limit and int(ids[-1]) not in self._end_ids)

    def texts(self, rows: Sequence[Ids]) -> Sequence[str | Exception]:
        """Decode each row. An id that the tokenizer rejects costs its row only."""
        try:
            return self.decoder.decode_rows(rows)
        except Exception as error:
            return [error] if len(rows) == 1 else [text for ids in rows for text in self.texts([ids])]

    def _flat_segments(
        self, text: str, marked: str, opened: str | None, evidence: Evidence
    ) -> tuple[Segment, ...] | None:
        marked = self._format.rewrite(marked, opened == THINK)
        if has_tool_tags(marked) or (evidence == "agent" and END_TOKEN.search(marked)):
            return proven_segments(marked, evidence)
        return None if marked == text else ((True, marked),)

    def _has_dropped_marker(self, ids: Ids) -> bool:
        """Tell whether a row has a special token which decoding drops and readers need, but for a last end token."""
        # Searching bytes costs a tenth of a NumPy call.
        first = self._is_marker.take(ids, mode="clip").tobytes().find(1) if len(ids) else -1
        return first >= 0 and (first + 1 < len(ids) or int(ids[first]) not in self._end_ids)

    def _by_mask(self, ids: Ids, mask: Ids) -> list[Segment]:
        tokens, own = np.asarray(ids, dtype=np.int64), np.asarray(mask) != 0
        starts = np.flatnonzero(np.diff(own)) + 1
        return [
            (by_policy, self._policy_text(stretch) if by_policy else self._verbatim.decode(stretch))
            for by_policy, stretch in zip(own[[0, *starts]].tolist(), np.split(tokens, starts), strict=True)
        ]

    def _policy_text(self, ids: Ids, text: str | None = None) -> str:
        """Decode with the markers. Other special tokens go as `skip_special_tokens` says, and always at the end."""
        end = len(ids)
        while end and int(ids[end - 1]) in self._closing_ids:
            end -= 1
        tokens = np.asarray(ids[:end], dtype=np.int64)
        if not self._skip:
            return text if text is not None and end == len(ids) else self._verbatim.decode(tokens)
        return self._verbatim.decode(tokens[~self._is_control.take(tokens, mode="clip")])

    @cached_property
    def _dropped(self) -> list[re.Pattern[str]]:
        """Patterns for all special tokens, and for those that no reader needs."""
        special = sorted(self._special.items(), key=lambda item: -len(item[1]))
        groups = ([token for _, token in special], [token for index, token in special if self._is_control[index]])
        return [re.compile("|".join(map(re.escape, tokens))) for tokens in groups]

    def _read_prompt_end(self, end: bytes) -> str:
        ids = np.frombuffer(end, dtype=np.int64)
        # An image's place may be held by a negative id.
        return self.opened_by(self._verbatim.decode(ids[ids >= 0]))


def _is_needed(token: str, markers: str) -> bool:
    """Tell whether a special token is part of a marker, or is a tag with a value such as `<function=search>`."""
    return bool(token.strip()) and (token in markers or "=" in token)


def _special_tokens(tokenizer: Any) -> dict[int, str]:
    """Return the tokens that `skip_special_tokens` drops, by id."""
    added = getattr(tokenizer, "added_tokens_decoder", None) or {}
    special = {index: token.content for index, token in added.items() if token.special}
    ids, tokens = getattr(tokenizer, "all_special_ids", ()), getattr(tokenizer, "all_special_tokens", ())
    return dict(zip(ids, tokens, strict=False)) | special
