"""Turns a problem's tests into jobs for a sandbox, and their results into outcomes."""

import asyncio
import json
import marshal
import re
import reprlib
import signal
from collections.abc import AsyncGenerator, Callable, Iterable, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

from cachetools import LRUCache

from reward_managers.errors import SampleFailure
from reward_managers.types import Status
from reward_managers.verifiers.code.checkers import Checker
from reward_managers.verifiers.code.comparison import first_difference, same_output, same_result
from reward_managers.verifiers.code.extraction import Program
from reward_managers.verifiers.code.python_tests import AssertSuite, FileSuite
from reward_managers.verifiers.code.sandbox.protocol import (
    LOST,
    SYNTAX_ERROR_EXIT,
    UNDECIDED,
    UNUSABLE,
    Job,
    JobResult,
    Limits,
)
from reward_managers.verifiers.code.shapes import unusable
from reward_managers.verifiers.code.suites import CallSuite, Problem, StdioSuite

RunJobs = Callable[[Iterable[Job]], AsyncGenerator[JobResult, None]]
"""Yields the jobs' results in order. It runs few or no jobs ahead of those whose results are asked for."""

_OUTPUT_BYTES = 16 << 20
_INLINE_BYTES = 1 << 16
_MAX_POOLED_TESTS = 10
_SHOWN_CHARS = 200
# A compiler and a checker get at least this, however tight the program's limits are.
_TOOL_LIMITS = Limits(10.0, 1 << 30, 64 << 20)
_INTERPRETER_BYTES = 16 << 20  # every program starts as a fork of one
_USES_CONSOLE = re.compile(r"capsys|capfd|stdout|builtins")
_FIRST_ERROR = re.compile(r": (?:fatal )?error: |: Error: |undefined reference|multiple definition|out of memory")

_checker_binaries: LRUCache[str, bytes] = LRUCache(64 << 20, getsizeof=len)


class ProgramOutcome(str, Enum):
    """How a program did on a test."""

    PASSED = "passed"
    WRONG_ANSWER = "wrong_answer"
    RUNTIME_ERROR = "runtime_error"
    SYNTAX_ERROR = "syntax_error"
    COMPILE_ERROR = "compile_error"
    TIME_LIMIT = "time_limit"
    OUTPUT_LIMIT = "output_limit"
    NO_PROGRAM = "no_program"


class TestResult(NamedTuple):
    """One test's outcome, and why it is no pass."""

    outcome: ProgramOutcome
    explanation: str = ""
    answer: int | None = None
    """Equal for tests on which the program gave the same answer, and None where it gave none."""


@dataclass(frozen=True, slots=True)
class ProgramTester:
    """Runs a problem's tests on one program. `cpu_seconds` and `memory_bytes` are the verifier's limits."""

    run: RunJobs
    program: Program
    problem: Problem
    cpu_seconds: float
    memory_bytes: int
    tolerance: float

    async def results(self, order: Sequence[int]) -> AsyncGenerator[tuple[int, TestResult], None]:
        """Yield each test's index and result, in `order`. Asserts may build on each other, so they keep their own."""
        suite, binary = self.problem.suite, None
        if isinstance(suite, AssertSuite | FileSuite):
            for pair in enumerate(await self._run_python_tests(suite)):
                yield pair
            return
        if self.program.language == "cpp":
            if (built := await self._compile(self.program.source)).exit_code != 0:
                yield 0, TestResult(ProgramOutcome.COMPILE_ERROR, _compiler_error(built))
                return
            binary = built.output
        async with aclosing(self.run(self._job(suite, index, binary) for index in order)) as results:
            for index in order:
                result = await self._judge(await anext(results), suite, index)
                if result.outcome not in (ProgramOutcome.PASSED, ProgramOutcome.SYNTAX_ERROR):
                    result = result._replace(explanation=f"{_name(suite, index)}: {result.explanation}")
                yield index, result

    @property
    def _test_seconds(self) -> float:
        return min(self.cpu_seconds, self.problem.cpu_seconds or self.cpu_seconds)

    def _tool_limits(self, file_bytes: int = 0) -> Limits:
        cpu_seconds, memory_bytes, least = _TOOL_LIMITS
        return Limits(max(cpu_seconds, self.cpu_seconds), max(memory_bytes, self.memory_bytes), max(least, file_bytes))

    async def _compile(self, source: str) -> JobResult:
        return await run_one(
            self.run, Job((("compile", (source,)),), self._tool_limits(), b"", _TOOL_LIMITS.file_bytes)
        )

    def _job(self, suite: StdioSuite | CallSuite, index: int, binary: bytes | None) -> Job:
        longest = _longest_right_output(suite, index)
        if isinstance(suite, StdioSuite):
            limits = Limits(self._test_seconds, self.memory_bytes, max(_OUTPUT_BYTES, 2 * len(suite.outputs[index])))
            task = _script(self.program.source, binary, {}, suite.prelude)
            return Job((task,), limits, suite.inputs[index], limits.file_bytes if suite.checker else longest)
        limits = Limits(self._test_seconds, self.memory_bytes, max(_OUTPUT_BYTES, longest))
        return Job(
            (("call", (self.program.source, suite.function, suite.arguments[index], suite.prelude)),),
            limits,
            b"",
            longest,
        )

    def _failure(self, result: JobResult, cpu_seconds: float) -> TestResult | None:
        """Say how the program's process failed or broke a limit, if it did."""
        if result.exit_code is None:
            return TestResult(ProgramOutcome.TIME_LIMIT, f"it did not end within {cpu_seconds:g} s of CPU time")
        if result.output_too_long:
            return TestResult(ProgramOutcome.OUTPUT_LIMIT, "it printed too much")
        if result.exit_code == SYNTAX_ERROR_EXIT and self.program.language == "python":
            return TestResult(ProgramOutcome.SYNTAX_ERROR, result.reason)
        if result.exit_code != 0:
            return TestResult(ProgramOutcome.RUNTIME_ERROR, _ending(result))
        if (allowed := self.problem.memory_bytes) and result.peak_bytes > allowed + _INTERPRETER_BYTES:
            used = f"it used {result.peak_bytes >> 20} MB of memory, and the problem allows {int(allowed) >> 20}"
            return TestResult(ProgramOutcome.RUNTIME_ERROR, used)
        return None

    async def _judge(self, result: JobResult, suite: StdioSuite | CallSuite, index: int) -> TestResult:
        def compare(got: bytes) -> TestResult:
            # Split or parsed, it takes many times its size, here in the trainer. So one far too long is left whole.
            is_short = len(got) <= _longest_right_output(suite, index)
            answer = hash(b" ".join(got.lower().split()) if is_short else got)
            if isinstance(suite, CallSuite):
                if is_short and same_result(got, suite.accepted[index], self.tolerance):
                    return TestResult(ProgramOutcome.PASSED, "", hash(got))
                expected, came = reprlib.repr(suite.accepted[index][0]), got[:_SHOWN_CHARS].decode(errors="replace")
                return TestResult(ProgramOutcome.WRONG_ANSWER, f"expected {expected}, got {came}", hash(got))
            if not suite.checker and same_output(got, suite.outputs[index], self.tolerance):
                return TestResult(ProgramOutcome.PASSED, "", answer)
            difference = "" if suite.checker else first_difference(got, suite.outputs[index], self.tolerance)
            return TestResult(ProgramOutcome.WRONG_ANSWER, difference, answer)

        if failure := self._failure(result, self._test_seconds):
            return failure
        got = result.output
        compared = compare(got) if len(got) <= _INLINE_BYTES else await asyncio.to_thread(compare, got)
        if isinstance(suite, StdioSuite) and suite.checker:
            rejection = await self._check(suite.checker, suite.inputs[index], suite.outputs[index], got)
            return TestResult(
                ProgramOutcome.WRONG_ANSWER if rejection else ProgramOutcome.PASSED, rejection, compared.answer
            )
        return compared

    async def _check(self, checker: Checker, given: bytes, expected: bytes, got: bytes) -> str:
        """Return why the checker rejects an output, or "" if it accepts it."""
        result = await self._run_checker(checker, checker.files(given, expected, got))
        if (accepts := checker.accepts(result)) is not None:
            return "" if accepts else f"the checker rejects {_start(got)}. {result.reason}".strip()
        ending = _ending(result) if result.exit_code != 0 else f"it printed {_start(result.output)}, which is no score"
        # Checkers often crash on a malformed output. That is the program's doing if the recorded output does pass.
        control = checker.accepts(await self._run_checker(checker, checker.files(given, expected, expected)))
        if control:
            return f"the checker cannot read {_start(got)}: {ending}"
        raise SampleFailure(
            Status.ERROR, "the checker failed", ending, outside=control is None and bool(expected.strip())
        )

    async def _run_checker(self, checker: Checker, files: dict[str, bytes]) -> JobResult:
        binary = _checker_binaries.get(checker.source)
        if checker.is_cpp and binary is None:
            if (built := await self._compile(checker.source)).exit_code != 0:
                raise unusable(f"its checker does not compile: {_compiler_error(built)}")
            binary = _checker_binaries[checker.source] = built.output
        limits = self._tool_limits(2 * max(map(len, files.values())))
        return await run_one(self.run, Job((_script(checker.source, binary, files),), limits))

    async def _run_python_tests(self, suite: AssertSuite | FileSuite) -> list[TestResult]:
        """Run all the tests in one job, in which they pool their time."""
        tests: tuple[str, tuple[Any, ...]]
        if isinstance(suite, FileSuite):
            count, tests = (
                suite.test_count,
                ("pytest", (suite.source, suite.starred, suite.trusted, self._test_seconds)),
            )
        else:
            count, tests = (
                len(suite),
                ("asserts", (suite.imports, suite.setup, suite.tests, suite.functions, suite.records)),
            )
        limits = Limits(self._test_seconds * min(count, _MAX_POOLED_TESTS), self.memory_bytes, _OUTPUT_BYTES)
        provided, shares_console = isinstance(suite, AssertSuite), bool(_USES_CONSOLE.search(suite.source))
        ran = await run_one(
            self.run, Job((("serve", (self.program.source, suite.prelude, provided, shares_console)), tests), limits)
        )
        failure = self._failure(ran, limits.cpu_seconds if provided else self._test_seconds)
        if failure and failure.outcome is ProgramOutcome.SYNTAX_ERROR:
            return [failure]
        if broke_a_limit := self._failure(ran._replace(exit_code=0), limits.cpu_seconds):
            return [broke_a_limit]
        lines = [json.loads(line) for line in ran.output.split(b"\n")[:-1]]
        results = []
        for outcome, explanation, answer in lines:
            if outcome == UNUSABLE:
                raise unusable(explanation)
            if outcome == UNDECIDED:
                raise SampleFailure(Status.ERROR, "the tests cannot judge this program", explanation)
            if outcome == LOST:
                results.append(failure or TestResult(ProgramOutcome.RUNTIME_ERROR, "it exited before the tests ended"))
            else:
                results.append(TestResult(ProgramOutcome(outcome), explanation, answer))
        if ran.exit_code is None and failure:
            return [*results[: len(suite) - 1], failure]
        unreported = failure or TestResult(ProgramOutcome.RUNTIME_ERROR, "the tests ended early")
        return results + [unreported] * (len(suite) - len(results))


async def run_one(run: RunJobs, job: Job) -> JobResult:
    """Run a single job."""
    [result] = [result async for result in run([job])]
    return result


def _script(
    source: str, binary: bytes | None, files: dict[str, bytes], prelude: str = ""
) -> tuple[str, tuple[Any, ...]]:
    return ("script", (source, files, prelude)) if binary is None else ("binary", (binary, files))


def _longest_right_output(suite: StdioSuite | CallSuite, index: int) -> int:
    expected = suite.outputs[index] if isinstance(suite, StdioSuite) else marshal.dumps(suite.accepted[index][0], 0)
    return _INLINE_BYTES + 16 * len(expected)


def _name(suite: StdioSuite | CallSuite, index: int) -> str:
    if isinstance(suite, StdioSuite):
        return f"test {index + 1}, input {_start(suite.inputs[index])}"
    return f"test {index + 1}, {suite.function}({reprlib.repr(suite.arguments[index])[1:-1]})"


def _start(content: bytes) -> str:
    return repr(content[:_SHOWN_CHARS].decode(errors="replace").strip()) + "..." * (len(content) > _SHOWN_CHARS)


def _ending(result: JobResult) -> str:
    if result.exit_code is None:
        return "it ran out of time"
    if result.exit_code < 0:
        return f"it was ended by a signal: {signal.strsignal(-result.exit_code) or -result.exit_code}"
    return result.reason.strip() or f"it exited with status {result.exit_code}"


def _compiler_error(result: JobResult) -> str:
    if first := next(filter(_FIRST_ERROR.search, result.reason.splitlines()), None):
        return first.replace("<stdin>", "solution.cpp")
    return f"the compiler failed: {_ending(result)}"
