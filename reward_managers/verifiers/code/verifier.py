"""The code verifier: its options, the work that it shares among rollouts, and how outcomes become a score."""

import asyncio
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from typing import Annotated, Any, Literal

from cachetools import LRUCache
from pydantic import Field

from reward_managers.config import Settings
from reward_managers.errors import ConfigError, SampleFailure
from reward_managers.rewards.base import Grade, Runtime, Verifier
from reward_managers.rewards.registry import verifier
from reward_managers.rewards.reuse import Reuse
from reward_managers.types import MAX_EXPLANATION_CHARS, Extra, Sample, Score
from reward_managers.verifiers.code.extraction import Program, extract_program
from reward_managers.verifiers.code.grading import ProgramOutcome, ProgramTester, TestResult
from reward_managers.verifiers.code.isolation import missing_module
from reward_managers.verifiers.code.pool import Shared, sandbox_problem, shared_on_this_loop
from reward_managers.verifiers.code.python_tests import AssertSuite, FileSuite
from reward_managers.verifiers.code.sandbox.native import NO_COMPILER
from reward_managers.verifiers.code.sandbox.toolchain import driver
from reward_managers.verifiers.code.sandbox_fusion import service_options
from reward_managers.verifiers.code.shapes import as_json, columns_of, unusable
from reward_managers.verifiers.code.suites import Problem, read_problem

SOURCES = (
    "apps", "codecontests", "codeforces", "taco", "humaneval", "mbpp", "kodcode", "livecodebench", "livecodebench/*",
    "code_stdio", "codeforces_cpp", "codegen__*", "train-code-*",
)  # fmt: skip
_CREDITED_TESTS = 10
_REMEMBERED_PROBLEMS = 16_384
_REMEMBERED_FAILED_TESTS = 4
# The next test would most likely go the same way.
_FINAL = (ProgramOutcome.TIME_LIMIT, ProgramOutcome.SYNTAX_ERROR, ProgramOutcome.COMPILE_ERROR)

_PRELOADS: dict[type, str] = {AssertSuite: "asserts", FileSuite: "pytest"}

_Grade = tuple[float, TestResult]


class CodeOptions(Settings):
    """The options of `code`."""

    all_or_nothing: bool = False
    """Give no partial credit."""
    cpu_seconds: Annotated[float, Field(gt=0)] = 5.0
    """CPU time for one test."""
    memory_mb: Annotated[int, Field(ge=64, le=1 << 30)] = 2048
    """The address space of one process, thread stacks included."""
    float_tolerance: Annotated[float, Field(ge=0, lt=1)] = 1e-6
    """The absolute or relative error allowed in a float. Only absolute where an integer is expected."""
    language: Literal["python", "cpp"] | None = None
    """Count only programs in this language: `python` or `cpp`."""
    checker_protocol: Literal["open-r1", "testlib"] | None = None
    """How a problem's checker is called: `open-r1` or `testlib`. A Python `generated_checker` implies the first."""
    unsafe_no_sandbox: bool = False
    """Run programs with all the trainer's rights."""
    sandbox_fusion_url: str | None = None
    """Run programs on this SandboxFusion server. By default, verl's `reward.sandbox_fusion.url`."""
    sandbox_fusion_concurrency: Annotated[int, Field(gt=0)] = 64
    """Programs on that server at once, from all reward workers together."""


@dataclass(slots=True)
class _Known:
    """What is remembered of one ground truth. Its tests can be megabytes, so they are not."""

    digest: bytes
    functions: list[str]
    language: str | None
    preload: str
    failed_tests: tuple[int, ...] = ()
    """The tests that earlier programs failed, the latest first."""


@verifier("code", sources={source: {"language": "cpp"} if source.endswith("_cpp") else {} for source in SOURCES})
class CodeVerifier(Verifier):
    """Scores 1 if a response's program passes every test, and else its share of the first ten."""

    Options = CodeOptions
    checks_answer = needs_prompt = True  # tests may take helpers from the prompt
    source_extras = {"outcome": ""}  # noqa: RUF012 - never changed
    default_extras = {"acc": 0.0, "outcome": ""}  # noqa: RUF012 - never changed

    def __init__(self, options: CodeOptions | None = None) -> None:
        self.options = options = options or CodeOptions()
        if options.sandbox_fusion_url is not None:
            service_options(options.sandbox_fusion_url, options.sandbox_fusion_concurrency)
        elif problem := sandbox_problem(confined=not options.unsafe_no_sandbox):
            raise ConfigError(problem)
        elif options.language == "cpp" and driver() is None:
            raise ConfigError(f"This reward runs C++, but {NO_COMPILER}")
        self._shared: Shared | None = None
        self._known: LRUCache[bytes, _Known] = LRUCache(_REMEMBERED_PROBLEMS)
        self._grades: Reuse[_Grade] = Reuse("programs")

    @classmethod
    def from_options(cls, options: CodeOptions, builder: Any) -> Verifier:
        """Build the verifier. verl's `reward.sandbox_fusion.url` is the default of `sandbox_fusion_url`."""
        url = options.sandbox_fusion_url or builder.shared.get("sandbox_fusion", {}).get("sandbox_fusion_url")
        return cls(options.model_copy(update={"sandbox_fusion_url": url}))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.options,)

    def grade(self, sample: Sample) -> Grade:
        return partial(self._test, sample)

    async def _test(self, sample: Sample, runtime: Runtime) -> Score:
        """Run the sample's program on its tests, unless an equal program has run or is running on equal tests."""
        options = self.options
        server = options.sandbox_fusion_url, options.sandbox_fusion_concurrency
        shared = self._shared = shared_on_this_loop(runtime, not options.unsafe_no_sandbox, *server)
        # One sample for each pass of the loop, or a batch with long tests would hold up everything else on it.
        async with shared.reading:
            await asyncio.sleep(0)
            known = self._recall(sample)
            program = extract_program([turn.reply for turn in sample.turns], known.functions, known.language)
        if program is None:
            return Score(0.0, {"acc": 0.0, "outcome": ProgramOutcome.NO_PROGRAM.value}, reason=sample.no_answer_reason)
        key = sha256(known.digest + f"{program.language}\n{program.source}".encode(errors="surrogatepass")).digest()
        value, result = await self._grades.once(key, lambda: self._run(program, sample, known, shared, runtime))
        outcome, passed = result.outcome.value, result.outcome is ProgramOutcome.PASSED
        extras: dict[str, Extra] = {"acc": float(passed), "outcome": outcome}
        return Score(value, extras, program.source, None if passed else outcome, explanation=result.explanation or None)

    def check_ground_truth(self, sample: Sample) -> str | None:
        """Say why the sample's tests cannot be used, if that is known without running them."""
        try:
            problem = self._read(sample)
        except SampleFailure as failure:
            return failure.detail
        if self.options.sandbox_fusion_url:
            return None
        if isinstance(problem.suite, AssertSuite | FileSuite) and (module := missing_module(problem.suite.source)):
            return f"its tests import {module}, which is not installed"
        return f"it asks for C++, but {NO_COMPILER}" if problem.language == "cpp" and driver() is None else None

    def extract_answer(self, sample: Sample) -> str | None:
        """Return the program of the last turn that gives one. Only equal texts are one vote."""
        program = extract_program([turn.reply for turn in sample.turns], language=self.options.language)
        return program.source if program else None

    async def aclose(self) -> None:
        """End the sandboxes, and log the share of programs that did not have to run."""
        self._grades.report()
        shared, self._shared = self._shared, None
        if shared is not None:
            await shared.sandboxes.close()

    def _read(self, sample: Sample) -> Problem:
        problem, language = (
            read_problem(sample.ground_truth, columns_of(sample), self.options.checker_protocol),
            self.options.language,
        )
        if language and problem.language not in (None, language):
            raise unusable(f"its tests are for {problem.language}, and the option language is {language}")
        return problem

    def _recall(self, sample: Sample) -> _Known:
        digest = sha256()
        for text in map(as_json, (columns_of(sample), sample.ground_truth)):
            digest.update(text if isinstance(text, bytes) else text.encode(errors="surrogatepass"))
        if (key := digest.digest()) not in self._known:
            problem = self._read(sample)
            preload = _PRELOADS.get(type(problem.suite), "")
            self._known[key] = _Known(key, problem.suite.functions, problem.language or self.options.language, preload)
        return self._known[key]

    async def _run(self, program: Program, sample: Sample, known: _Known, shared: Shared, runtime: Runtime) -> _Grade:
        limits = self.options.cpu_seconds, self.options.memory_mb << 20
        async with runtime.slots, shared.sandboxes.borrow(runtime, known.preload) as run:
            # The tests are parsed only now, so that a long queue does not hold them all in memory.
            problem = self._read(sample)
            tolerance = 0.0 if problem.is_exact else self.options.float_tolerance
            grading = self._grade(ProgramTester(run, program, problem, *limits, tolerance), known)
            try:
                value, result = await asyncio.wait_for(grading, runtime.timeout)
            except asyncio.TimeoutError:
                raise SampleFailure.past_deadline(runtime.timeout) from None
        return value, result._replace(explanation=result.explanation[:MAX_EXPLANATION_CHARS])

    async def _grade(self, tester: ProgramTester, known: _Known) -> _Grade:
        count = len(tester.problem.suite)
        credited, order = min(count, _CREDITED_TESTS), list(dict.fromkeys([*known.failed_tests, *range(count)]))
        passed, first_failure = 0, None
        answers: dict[int, set[ProgramOutcome]] = {}
        async with aclosing(tester.results(order)) as results:
            async for index, result in results:
                if result.answer is not None:
                    answers.setdefault(result.answer, set()).add(result.outcome)
                if result.outcome is ProgramOutcome.PASSED:
                    passed += index < credited
                elif self.options.all_or_nothing:
                    if result.outcome not in (ProgramOutcome.SYNTAX_ERROR, ProgramOutcome.COMPILE_ERROR):
                        known.failed_tests = tuple(dict.fromkeys([index, *known.failed_tests]))[
                            :_REMEMBERED_FAILED_TESTS
                        ]
                    return 0.0, result
                else:
                    first_failure = first_failure or result
                if first_failure and (result.outcome in _FINAL or index + 1 >= credited):
                    break
        if first_failure is None:
            return 1.0, TestResult(ProgramOutcome.PASSED)
        # Its one answer was both right and wrong, so the expected ones differ, and it only guessed the commonest.
        if len(answers) == 1 and {ProgramOutcome.PASSED} < answers.popitem()[1]:
            why = f"{first_failure.explanation}. It gives the same answer to every test, so it earns no partial credit."
            return 0.0, first_failure._replace(explanation=why)
        # Failing only after the tenth test must pay more than failing within them, and less than passing.
        return passed / credited if passed < credited else credited / (credited + 1), first_failure
