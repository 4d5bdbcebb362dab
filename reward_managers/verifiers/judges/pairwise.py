"""A judge that compares the rollouts of one prompt in pairs.

Both orders are judged, so a judge that goes by position ranks nothing. Equal responses tie without a call. Past
`max_calls`, each response meets as many others as it can, chosen by a hash of the texts, and at least two.
"""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations
from typing import Annotated, ClassVar, NamedTuple

from pydantic import Field, model_validator
from typing_extensions import Self

from reward_managers.errors import ConfigError
from reward_managers.rewards.base import Group, GroupReward, Runtime, turn_total
from reward_managers.rewards.registry import verifier
from reward_managers.types import Sample, Score
from reward_managers.verifiers.judges.chat import ChatJudge, ChatOptions, all_of
from reward_managers.verifiers.judges.prompts import Question
from reward_managers.verifiers.judges.service import Service
from reward_managers.verifiers.judges.text import shortened
from reward_managers.verifiers.judges.verdict import Ruling

_QUALITY = (
    "Decide which response answers the task better. A correct final answer counts most: where there is a reference, it "
    "must mean the same as the reference. An answer inside reasoning does not count. Neither the order of the "
    "responses nor their length is a merit."
)
_DEFAULT_CALLS = 128
_TIE = 0.5
_QUOTED_CHARS = 600
_FIRST_WINS = {"A": 1.0, "B": 0.0, "tie": _TIE}
_CHOICES = '"A" if response_a is better, "B" if response_b is better, or "tie"'


class PairwiseOptions(ChatOptions):
    """The options of `pairwise_judge`."""

    must_show: ClassVar[tuple[str, ...]] = ("response_a", "response_b")

    max_calls: Annotated[int, Field(ge=2)] | None = None
    """The most calls for one group. By default 128, or twice the group's size if that is more."""

    @model_validator(mode="after")
    def _names_the_winner(self) -> Self:
        if self.verdict and not self.verdict.scores:
            raise ValueError('verdict needs scores, which give response_a\'s share of the win: {"A": 1, "B": 0}.')
        if self.verdict:
            self.verdict.require_shares("response_a's share of the win")
        return self


@verifier("pairwise_judge")
class PairwiseJudge(GroupReward):
    """Ranks a group's rollouts by how often a model prefers each to the others."""

    Options = PairwiseOptions
    needs_prompt = compares_rollouts = True

    def __init__(self, options: PairwiseOptions) -> None:
        self.options = options
        question = Question(f"You compare two responses. {options.instructions or _QUALITY}", _FIRST_WINS, _CHOICES)
        self.model = ChatJudge(options, Service(options), question)

    async def rewards(self, group: Group, runtime: Runtime) -> Sequence[Score]:
        shares = zip(await self._win_shares(group.samples, runtime), group.verdicts, strict=True)
        return [replace(share, value=share.value + turn_total(verdict)) for share, verdict in shares]

    async def _win_shares(self, samples: Sequence[Sample], runtime: Runtime) -> list[Score]:
        """Return each sample's share of wins against the others, from 0 to 1. A tie is half a win.

        Equal responses tie without a call, and a group of one wins nothing.
        """
        size, max_calls = len(samples), self._max_calls(len(samples))
        if size == 1:
            return [Score(0.0, explanation="Its group has no other rollout to compare it with.")]
        responses = ["" if self.options.lacks_reply(sample) else self.model.shown(sample) for sample in samples]
        copies = Counter(responses)
        if len(copies) == 1:
            return [Score(_TIE, explanation="All responses of its group are equal.")] * size
        # By hash, so that who meets whom depends neither on the order of the rows nor on how a response begins.
        distinct = sorted(copies, key=lambda text: hashlib.sha256(text.encode(errors="surrogatepass")).digest())
        pairs = [(distinct[a], distinct[b]) for a, b in _schedule(len(distinct), max_calls)]
        games: dict[str, list[_Game]] = {text: [] for text in distinct}
        for (first, second), ruling in zip(pairs, await self._compare(samples[0], pairs, runtime), strict=True):
            first_won = _first_won(ruling)
            games[first].append(_Game(first_won, copies[second], "A", ruling.explanation))
            games[second].append(_Game(1 - first_won, copies[first], "B", ruling.explanation))
        scores = {text: _score(played, copies[text], size) for text, played in games.items()}
        return [scores[text] for text in responses]

    async def aclose(self) -> None:
        """Close the connections."""
        await self.model.aclose()

    def _max_calls(self, size: int) -> int:
        """Return the bound for a group. It must let each rollout meet two others, in both orders."""
        given, needed = self.options.max_calls, size * min(size - 1, 2)
        if given is not None and given < needed:
            raise ConfigError(
                f"pairwise_judge needs max_calls of at least {needed} for a group of {size}, not {given}."
            )
        return given or max(_DEFAULT_CALLS, needed)

    async def _compare(self, sample: Sample, pairs: Sequence[tuple[str, str]], runtime: Runtime) -> list[Ruling]:
        """Judge all pairs at once, under one deadline."""

        async def compare(first: str, second: str) -> Ruling:
            if not first or not second:
                return Ruling(float(bool(first)), float(bool(first)), f"{'B' if first else 'A'} has no reply.")
            [ruling] = await self.model.judge(sample, {"response_a": first, "response_b": second}, runtime, deadline)
            return ruling

        async with self.model.service.shared_deadline(runtime) as deadline:
            return await all_of(compare(*pair) for pair in pairs)


class _Game(NamedTuple):
    """One comparison, as one of its responses saw it. The other stands for `opponents` equal rollouts."""

    won: float
    opponents: int
    side: str
    explanation: str


def _first_won(ruling: Ruling) -> float:
    """Where the verdict may be a quotation, decide against the response that holds it."""
    if len(ruling.quoted) > 1:
        return min(max(ruling.low, _TIE), ruling.high)
    return ruling.high if "response_b" in ruling.quoted else ruling.low


def _score(games: Sequence[_Game], copies: int, size: int) -> Score:
    won = sum(game.won * game.opponents for game in games) * (size - copies) / sum(game.opponents for game in games)
    worst = sorted(games, key=lambda game: game.won)[:3]
    lines = [f"Won {sum(game.won for game in games):g} of {len(games)} comparisons."]
    lines += [f"Got {game.won:g} as {game.side}: {shortened(game.explanation, _QUOTED_CHARS)}" for game in worst]
    return Score((won + _TIE * (copies - 1)) / (size - 1), explanation="\n".join(lines))


def _schedule(size: int, max_calls: int) -> list[tuple[int, int]]:
    """Return who meets whom, in both orders: everyone or, where that is too many, the nearest in a ring."""
    if size * (size - 1) <= max_calls:
        return list(permutations(range(size), 2))
    reach = max_calls // (2 * size)
    return [(one, (one + step) % size) for one in range(size) for step in range(-reach, reach + 1) if step]
