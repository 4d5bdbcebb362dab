"""Runs a suite's tests in a sandbox, and says how each went."""

import asyncio
import marshal
import os
import socket
from collections.abc import AsyncGenerator, Callable
from contextlib import ExitStack
from dataclasses import dataclass
from enum import Enum
from typing import IO, Any

from reward_managers.verifiers.code.compare import same_output, same_result
from reward_managers.verifiers.code.pool import Sandbox, memory_file
from reward_managers.verifiers.code.sandbox.protocol import SYNTAX_ERROR_EXIT, UNUSABLE, Limits
from reward_managers.verifiers.code.suites import AssertSuite, CallSuite, StdioSuite, Suite, unusable

_OUTPUT_BYTES = 16 << 20
_INLINE_BYTES = 1 << 16
_MAX_POOLED_TESTS = 10


class Outcome(str, Enum):
    PASSED = "passed"
    WRONG_ANSWER = "wrong_answer"
    RUNTIME_ERROR = "runtime_error"
    SYNTAX_ERROR = "syntax_error"
    TIME_LIMIT = "time_limit"
    OUTPUT_LIMIT = "output_limit"
    NO_PROGRAM = "no_program"


@dataclass(frozen=True, slots=True)
class Runner:
    sandbox: Sandbox
    program: str
    cpu_seconds: float
    memory_bytes: int
    tolerance: float

    async def outcomes(self, suite: Suite) -> AsyncGenerator[Outcome, None]:
        """One for each test, in order. A test is run only when its outcome is asked for."""
        if isinstance(suite, StdioSuite):
            for given, expected in zip(suite.inputs, suite.outputs, strict=True):
                yield await self._run_script(given, expected)
        elif isinstance(suite, CallSuite):
            for arguments, accepted in zip(suite.arguments, suite.accepted, strict=True):
                yield await self._run_call(suite.function, arguments, accepted)
        else:
            for outcome in await self._run_asserts(suite):
                yield outcome

    async def _run_script(self, given: bytes, expected: bytes) -> Outcome:
        limits = Limits(self.cpu_seconds, self.memory_bytes, max(_OUTPUT_BYTES, 2 * len(expected)))
        with (
            memory_file(given) as stdin,
            memory_file() as stdout,
            _task("script", self.program) as task,
            _null() as null,
        ):
            code = await self.sandbox.run([stdin, stdout, task, null], limits)
            return await _judge(code, stdout, limits, lambda got: same_output(got, expected, self.tolerance))

    async def _run_call(self, function: str, arguments: list[Any], accepted: list[Any]) -> Outcome:
        # Parsed JSON takes many times its size, here in the trainer, so a result far too long is not parsed.
        longest = _INLINE_BYTES + 16 * len(marshal.dumps(accepted[0], 0))
        limits = Limits(self.cpu_seconds, self.memory_bytes, max(_OUTPUT_BYTES, longest))
        with _null() as null, _task("call", self.program, function, arguments) as task, memory_file() as result:
            code = await self.sandbox.run([null, null, task, result], limits)
            return await _judge(
                code, result, limits, lambda got: len(got) <= longest and same_result(got, accepted, self.tolerance)
            )

    async def _run_asserts(self, suite: AssertSuite) -> list[Outcome]:
        # These tests may build on each other, so they run together and pool their time.
        limits = Limits(self.cpu_seconds * min(len(suite.tests), _MAX_POOLED_TESTS), self.memory_bytes, _OUTPUT_BYTES)
        with ExitStack() as files:
            null, report = files.enter_context(_null()), files.enter_context(memory_file())
            serve = files.enter_context(_task("serve", self.program))
            check = files.enter_context(_task("check", suite.imports, suite.setup, suite.tests, suite.functions))
            program_end, checker_end = map(files.enter_context, socket.socketpair())
            code = await self.sandbox.run([null, null, serve, program_end, null, report, check, checker_end], limits)
            reported, rejected, reason = _content(report).decode().partition(UNUSABLE)
        if code == SYNTAX_ERROR_EXIT:
            return [Outcome.SYNTAX_ERROR]
        if rejected:
            raise unusable(reason.strip())
        outcomes = [Outcome(line) for line in reported.splitlines()]
        if code is None:
            return [*outcomes[: len(suite.tests) - 1], Outcome.TIME_LIMIT]
        return outcomes + [Outcome.RUNTIME_ERROR] * (len(suite.tests) - len(outcomes))


def _task(name: str, *arguments: Any) -> IO[bytes]:
    return memory_file(marshal.dumps((name, arguments)))


def _null() -> IO[bytes]:
    return open(os.devnull, "r+b", buffering=0)


def _content(file: IO[bytes]) -> bytes:
    return os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0)


async def _judge(code: int | None, output: IO[bytes], limits: Limits, is_right: Callable[[bytes], bool]) -> Outcome:
    size = os.fstat(output.fileno()).st_size
    if code is None:
        return Outcome.TIME_LIMIT
    if size >= limits.file_bytes:
        return Outcome.OUTPUT_LIMIT
    if code != 0:
        return Outcome.SYNTAX_ERROR if code == SYNTAX_ERROR_EXIT else Outcome.RUNTIME_ERROR
    got = _content(output)
    right = is_right(got) if size <= _INLINE_BYTES else await asyncio.to_thread(is_right, got)
    return Outcome.PASSED if right else Outcome.WRONG_ANSWER
