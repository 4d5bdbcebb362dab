"""The vocabulary: a `Sample` goes in, a verifier gives it a `Score`, and a `Verdict` comes out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from enum import Enum
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from reward_managers.rollouts.chat_format import ChatFormat
from reward_managers.rollouts.markers import Markers, is_plain
from reward_managers.rollouts.messages import Messages, UnreadableMessages, opened_by, prompt_text, turns_of_messages
from reward_managers.rollouts.replies import before_next_question
from reward_managers.rollouts.turns import Segment, proven_segments, turns_of_segments, turns_of_text
from reward_managers.rollouts.turns import Turn as Turn
from reward_managers.values import native

if TYPE_CHECKING:
    from reward_managers.rollouts.tokens import Reading

Extra = bool | int | float | str | None
"""A value in the extra info. Anything else is stored as its JSON text."""

Split = Literal["train", "val"]
Isolation = Literal["auto", "process", "thread", "ray"]
Signature = Literal["verl", "sample", "verl_batch", "trl"]


class Status(str, Enum):
    """What became of a rollout. Only `ok` has a real reward."""

    OK = "ok"
    EMPTY = "empty"
    TIMEOUT = "timeout"
    ERROR = "error"
    INVALID = "invalid"
    MISSING = "missing"


MAX_EXPLANATION_CHARS = 2000

FAILED = (Status.TIMEOUT, Status.ERROR, Status.INVALID)
"""The statuses of a rollout whose reward is a fallback."""


# Not frozen, which would cost as much as grading a plain number. Change a sample with `dataclasses.replace`.
@dataclass(slots=True)
class Sample:
    """One rollout, and what is needed to grade it. `response` and `prompt` are text or chat messages.

    `group_id` names the rollouts of one prompt, and `step` the training step. `n_tokens` is the response's length,
    and `truncated` says that generation stopped at the length limit. Integrations fill in the other fields.
    """

    data_source: str
    response: str | Messages
    ground_truth: Any
    extra_info: Any = None
    _: KW_ONLY
    prompt: str | Messages | None = None
    group_id: str | int | None = None
    step: int | None = None
    n_tokens: int | None = None
    truncated: bool = False
    read_error: str | None = field(default=None, repr=False)
    """Why the row could not be read. It then gets the status `error`, and no verifier sees it."""
    read_error_is_outside: bool = field(default=False, repr=False)
    """The fault lies with the data set or the engine, and not with the response."""
    segments: tuple[Segment, ...] | None = field(default=None, repr=False)
    """The response by author and with its markers, where its tokens say more than its text."""
    messages: Messages | None = field(default=None, repr=False)
    """The response as the trainer's own chat messages, where `response` is the text of its tokens."""
    opened: str | None = field(default=None, repr=False)
    """The reasoning marker that the prompt leaves open, or "". With None, `prompt` decides."""
    markers: Markers | None = field(default=None, repr=False)
    """The option `reasoning_markers`."""
    turns_unknown: bool = field(default=False, repr=False)
    """The trainer learns only later which tokens are a tool's, and then checks the number of turn rewards itself."""
    origin: "Origin | None" = field(default=None, repr=False, compare=False)
    """The rollout's identity in a run. Only the ledger reads it."""
    _turns: tuple[Turn, ...] | None = field(default=None, init=False, repr=False, compare=False)
    _plain_text: str | None = field(default=None, init=False, repr=False, compare=False)

    @classmethod
    def from_reading(
        cls, reading: "Reading", data_source: str, ground_truth: Any, extra_info: Any = None, **fields: Any
    ) -> "Sample":
        """Make a sample of what was read from a response's tokens."""
        sample = cls(data_source, reading.text, ground_truth, extra_info, **fields)
        text, sample.segments, sample.n_tokens, sample.truncated, sample.opened, sample.read_error, plain = reading
        sample._plain_text = text if plain else None
        return sample

    @property
    def turns(self) -> tuple[Turn, ...]:
        """The turns of the policy and of its tools, in order."""
        if self._turns is None:
            opened = opened_by(self.prompt, self.markers) if self.opened is None else self.opened
            segments, response = self.segments, self.response
            if segments and (len(segments) > 1 or not segments[0][0]):
                turns = turns_of_segments(segments, opened, self.markers)
            elif segments:
                turns = turns_of_text(segments[0][1], opened, self.markers, forged=True)
            elif isinstance(response, str):
                turns = turns_of_text(response, opened, self.markers)
            else:
                turns = turns_of_messages(response, opened, self.markers, self.truncated)
            if isinstance(self.prompt, str) and len(turns) == 1:
                turns[0] = turns[0]._replace(reply=before_next_question(turns[0].reply, self.prompt))
            self._turns = tuple(turns)
        return self._turns

    @property
    def policy_turns(self) -> list[Turn]:
        """The turns that the policy wrote."""
        return [turn for turn in self.turns if turn.role == "policy"]

    @property
    def reply(self) -> str:
        """The policy's last reply, without reasoning, tool calls or the space around it. It may be empty."""
        return self.last_answer(str.strip) or ""

    @property
    def shown(self) -> str:
        """What the policy cannot hide from a penalty or a judge: all but its reasoning and what a tool surely wrote."""
        return "\n".join(turn.shown for turn in self.turns if turn.shown)

    @property
    def last_shown(self) -> str:
        """The part of `shown` that is the policy's last message: from the last sure output of a tool before it."""
        texts: list[str] = []
        for turn in reversed(self.turns):
            if turn.role == "policy" or turn.shown:
                texts.append(turn.shown)
            elif texts:
                break
        return "\n".join(reversed(texts))

    @property
    def text(self) -> str:
        """The response as one string. Of chat messages, it holds the policy's, with reasoning and calls in tags."""
        response = self.response
        return response if isinstance(response, str) else "\n".join(turn.text for turn in self.policy_turns)

    @property
    def prompt_text(self) -> str:
        """The prompt as one string, without a chat template. Empty if there is none."""
        return "" if self.prompt is None else prompt_text(self.prompt)

    @property
    def is_empty(self) -> bool:
        """Whether the policy wrote no token or, where tokens were not counted, no text."""
        return not (self.text or self.read_error) if self.n_tokens is None else self.n_tokens == 0

    @property
    def no_answer_reason(self) -> str:
        """The `reason` for a rollout in which a verifier finds no answer."""
        turns = self.policy_turns
        return "unfinished_reasoning" if turns and turns[-1].reasoning_form == "unfinished" else "no_answer"

    def form_problem(self) -> str | None:
        """Say what is wrong with the type of the source or of the response, if anything."""
        source: Any = self.data_source
        if not isinstance(source, str):
            return f"a data_source is text, not {source!r}."
        response: Any = self.response
        if isinstance(response, str):
            return None
        response = native(response)  # as pandas reads a list from Parquet
        if not isinstance(response, list | tuple):
            return f"a response is text or a list of chat messages, not a {type(response).__name__}."
        return None

    def with_markers(self, reasoning: Markers | None, tool_output: tuple[Markers, ...]) -> "Sample":
        """Return the sample as the options `reasoning_markers` and `tool_output_markers` have it read."""
        sample = self if reasoning in (None, self.markers) else replace(self, markers=reasoning)
        if tool_output and not self.segments and isinstance(self.response, str):
            text = ChatFormat(tool_tags=tool_output).rewrite(self.response)
            sample = sample if text == self.response else replace(sample, segments=proven_segments(text, "text"))
        return sample

    def readable(self) -> "Sample":
        """Return the sample or, if its chat messages cannot be read, one without them whose `read_error` says why."""
        try:
            if not isinstance(self.response, str):
                self.turns  # noqa: B018
        except UnreadableMessages as error:
            return replace(self, response="", read_error=str(error))
        return self

    def bare_reply(self) -> str | None:
        """Return the response if it is all reply. Most are, and need not pay for their turns."""
        text = self.response
        if self.segments or self.markers or not isinstance(text, str):
            return None
        if self.opened or (self.opened is None and opened_by(self.prompt, None)):
            return None
        if text is not self._plain_text and not is_plain(text):
            return None
        self._plain_text = text
        return text

    def last_answer(self, find: Callable[[str], str | None]) -> str | None:
        """Return what `find` finds in the last of the policy's replies that gives an answer."""
        if text := self.bare_reply():
            return find(before_next_question(text, self.prompt)) or None
        for turn in reversed(self.turns):
            if turn.reply and (answer := find(turn.reply)):
                return answer
        return None


class GradedCriterion(NamedTuple):
    """One criterion of a rubric. `met` is 1 or 0, or between them for a judge with a scale."""

    text: str
    points: float
    met: float


@dataclass(slots=True)
class Score:
    """What a verifier decided.

    `extras` holds `acc`, where it differs from `value`, and any components. `answer` is what the verifier read, and
    `reason` a short code for why it gave less than full marks. `turn_rewards` adds one number on the last token of
    each of the policy's turns. `explanation` says why in free text, of which the first 2,000 characters are kept.
    `terms` names the amounts that a weighted sum added up. `criteria` has a rubric's `(text, points, met)`.
    """

    value: float
    extras: Mapping[str, Extra] = field(default_factory=dict)
    answer: str | None = None
    reason: str | None = None
    turn_rewards: Sequence[float] | None = None
    explanation: str | None = None
    terms: Mapping[str, float] | None = None
    criteria: Sequence[GradedCriterion] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        # One comes back from a worker for each sample, and a dataclass's own pickling is slow.
        fields = self.value, self.extras, self.answer, self.reason, self.turn_rewards, self.explanation, self.terms
        return Score, (*fields, self.criteria)


@dataclass(slots=True)
class Verdict:
    """What became of a sample.

    `score` is the verifier's. `reward` is what to train on: it includes the length penalty, the group's reward and
    the sum of `turn_rewards`. `cause` says why scoring failed, and `reason` why an `ok` rollout did not get full
    marks. `outside` marks a failure that the response cannot have caused, and `excluded` a row not to train on.
    """

    status: Status
    score: float
    reward: float
    extras: Mapping[str, Extra] = field(default_factory=dict)
    answer: str | None = None
    cause: str | None = None
    seconds: float = 0.0
    reason: str | None = None
    turn_rewards: Sequence[float] | None = None
    excluded: bool = False
    data_source: str | None = field(default=None, compare=False)
    explanation: str | None = None
    terms: Mapping[str, float] | None = None
    penalty: float = field(default=0.0, compare=False)
    """The length penalty in `reward`: 0 or less."""
    criteria: Sequence[GradedCriterion] | None = None
    outside: bool = False
    has_reward: bool = field(init=False)
    """Whether the reward is real, and not a fallback. A field, so that it is a column of a data frame."""

    def __post_init__(self) -> None:
        self.has_reward = self.status is Status.OK


class Origin(NamedTuple):
    """Where in a run a sample comes from."""

    rollout_id: str
    step: int
    split: Split = "train"
    group_id: str | int | None = None
    attempt: int = 0
    prompt_tokens: int = 0
    earlier_calls: tuple[tuple[int, int], ...] = ()
    """The prompt's and the response's tokens in each model call before the one that is scored."""
    prompt_id: str | None = None
    """By default, a digest of the sample's source, prompt and ground truth."""
    keeps_text: bool | None = None
    """Whether the ledger keeps its text, as the trainer chose. With None, the recorder chooses."""
