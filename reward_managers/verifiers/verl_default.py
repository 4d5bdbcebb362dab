"""verl's own default function as a verifier, for runs whose rewards must not change."""

from collections.abc import Callable, Hashable, Mapping
from copy import copy
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any

from reward_managers.config import Settings
from reward_managers.config.verl_releases import edited_files, reward_folder
from reward_managers.errors import ConfigError, SampleFailure
from reward_managers.rewards.base import Runtime, Verifier
from reward_managers.rewards.functions import FunctionVerifier, calls_sandbox_fusion
from reward_managers.rewards.loader import load_object
from reward_managers.rewards.registry import verifier
from reward_managers.rewards.sources import builtin_sources, matches, unknown_source
from reward_managers.rewards.spec import Builder
from reward_managers.types import Isolation, Sample, Score, Status
from reward_managers.verifiers.math.verifier import SIGNED_SOURCES, SOURCE_OPTIONS
from reward_managers.verifiers.qa import SEARCH_R1_SOURCES

_CODE_SOURCES = ("apps", "taco", "codecontests", "codeforces")
_CREDITED_TESTS = 10
# The statuses with which verl's SandboxFusion client says that a test ran, or that the program did not compile.
_JUDGED = ("success", "wrong_answer", "runtime_error", "timeout", "compile_")

VERL_SOURCES = (*SOURCE_OPTIONS, *_CODE_SOURCES, *SEARCH_R1_SOURCES)


class VerlOptions(Settings):
    """The options of the type `verl`."""

    isolation: Isolation | None = None
    """`auto`, `process` or `thread`, by default the manager's. Model text runs unconfined in all three."""
    tool_output: bool = False
    """Give it the tools' output too, as verl does. Otherwise it gets only the policy's turns."""


def load_default() -> Any:
    """Import verl's default function."""
    if find_spec("verl") is None:
        raise ConfigError(
            "The verifier `verl` needs verl. In your clone of reward-managers, run: pip install '.[verl]'"
        )
    return load_object("pkg://verl.utils.reward_score", "default_compute_score")


def _with_server_failures(
    default: Callable[..., Any], data_source: str, solution_str: str, ground_truth: Any, extra_info: Any, **kwargs: Any
) -> Any:
    """Score as `default` does, but fail where SandboxFusion did not judge a test. verl would call that test wrong."""
    if data_source not in _CODE_SOURCES:
        return default(data_source, solution_str, ground_truth, extra_info, **kwargs)
    compute_score = load_object("pkg://verl.utils.reward_score.sandbox_fusion", "compute_score")
    server = (kwargs.get(name) for name in ("sandbox_fusion_url", "concurrent_semaphore", "memory_limit_mb"))
    score, tests = compute_score(*server, solution_str, ground_truth, continuous=True)
    for test in tests[:_CREDITED_TESTS] if "```" in solution_str else ():
        if "error" in test:
            raise SampleFailure(Status.ERROR, "unusable ground truth", test["error"], outside=True)
        if not test["status"].startswith(_JUDGED):
            cause = test.get("api_request_error") or test["status"]
            raise SampleFailure(
                Status.ERROR, "SandboxFusion did not run the tests", cause, outside=bool(test.get("api_request_error"))
            )
    return score


@verifier("verl")
class VerlFunction(FunctionVerifier):
    """Calls verl's default function, which reads reasoning as an answer and runs model text unconfined.

    With `tool_output` it gets the very text that verl would give it. `is_chosen` is false where it only serves the
    sources that nothing else does.
    """

    Options = VerlOptions
    checks_answer = True

    def __init__(
        self,
        function: Any,
        kwargs: Mapping[str, Any],
        isolation: Isolation,
        tool_output: bool = False,
        is_chosen: bool = True,
    ) -> None:
        if calls_sandbox_fusion(function):
            function = partial(_with_server_failures, function.func, **function.keywords)
        super().__init__(function, kwargs, isolation)
        self._tool_output, self._is_chosen, self._is_as_released = tool_output, is_chosen, False
        self._answers = Verifier()

    @classmethod
    def from_options(cls, options: VerlOptions, builder: Any) -> Verifier:
        """Build the type `verl`, with verl's `reward.sandbox_fusion` if that is set."""
        server = builder.shared.get("sandbox_fusion")
        function = partial(load_default(), **server) if server else load_default()
        built = cls(function, {}, builder.isolation_for(options.isolation, "verl"), options.tool_output)
        built._is_as_released = not edited_files(reward_folder())
        return built

    def for_source(self, data_source: str) -> Verifier:
        """Give a source its own lowest score: a 0 for a failure on `math_dapo` would beat a wrong answer's -1."""
        if not matches(data_source, VERL_SOURCES):
            if self._is_as_released:
                raise unknown_source(data_source, VERL_SOURCES, lacks="verifier in verl")
            return self  # people add sources to verl's files
        chosen = copy(self)  # shares `call`, and so its pool
        if matches(data_source, SIGNED_SOURCES):
            chosen.min_score, chosen.default_extras = -1.0, {"acc": False, "pred": ""}
        if data_source not in _CODE_SOURCES:
            # For a vote, since verl's function reports no answer for most sources.
            chosen._answers, chosen.reads_answer = Builder().build(data_source, "verl"), True
        return chosen

    def extract_answer(self, sample: Sample) -> str | None:
        return self._answers.extract_answer(sample)

    def vote_key(self, answer: str) -> Hashable:
        return self._answers.vote_key(answer)

    def same_answer(self, first: str, second: str) -> bool:
        return self._answers.same_answer(first, second)

    async def _ask(self, sample: Sample, runtime: Runtime) -> Score:
        # Reasoning stays, since a rule of verl's asks for it.
        if not self._tool_output and any(turn.role != "policy" for turn in sample.turns):
            sample = replace(sample, response="\n".join(turn.text for turn in sample.policy_turns))
        try:
            return await super()._ask(sample, runtime)
        except SampleFailure as failure:
            if failure.kind == NotImplementedError.__name__ and not self._is_chosen:
                raise unknown_source(sample.data_source, builtin_sources()) from None
            raise
