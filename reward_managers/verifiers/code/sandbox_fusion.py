"""Runs programs on a SandboxFusion server, for kernels that cannot confine them.

The server is sent our own sandbox as its program, so limits and verdicts are those of a local run.
"""

import asyncio
import base64
import json
import zlib
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from contextlib import asynccontextmanager
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

from reward_managers.errors import SampleFailure
from reward_managers.rewards.base import Runtime
from reward_managers.types import Status
from reward_managers.verifiers.code.grading import RunJobs
from reward_managers.verifiers.code.sandbox import batch
from reward_managers.verifiers.code.sandbox.protocol import Job, JobResult
from reward_managers.verifiers.judges.limits import Deadline
from reward_managers.verifiers.judges.service import Service, ServiceOptions

_JOBS_PER_REQUEST = 10
# Of the sample's deadline. The server ends a slow program before the client gives up, and the client before the
# verifier does, so that a slow program and a silent server are told apart.
_MARGIN = 0.05
_LAUNCHER = """\
import base64, json, pathlib, sys, tempfile, zlib
with tempfile.TemporaryDirectory() as folder:
    package = pathlib.Path(folder, "_reward_sandbox")
    package.mkdir()
    for name, source in json.loads(zlib.decompress(base64.b64decode({sources!r}))).items():
        (package / name).write_text(source, encoding="utf-8")
    sys.path.insert(0, folder)
    from _reward_sandbox.batch import main
    main()
"""


def service_options(url: str, concurrency: int) -> ServiceOptions:
    """Return the settings of the HTTP client, or raise `ConfigError`. The sample's deadline bounds a request."""
    given = {"url": url, "concurrency": concurrency, "model": "SandboxFusion", "request_timeout": 1e6}
    return ServiceOptions.parse(given, "sandbox_fusion_url")


class SandboxFusion:
    """One server, on which this scorer runs at most `size` programs at once."""

    def __init__(self, options: ServiceOptions, size: int) -> None:
        self.is_closed = False
        self._service = Service(options)
        self._slots = asyncio.Semaphore(size)

    @asynccontextmanager
    async def borrow(self, runtime: Runtime, preload: str = "") -> AsyncIterator[RunJobs]:
        """Wait for a place on the server, and lend it for one program's tests."""
        deadline = Deadline((1 - _MARGIN) * runtime.timeout, runtime.count_time)
        async with self._slots:
            yield partial(self._results, runtime, deadline)

    async def close(self) -> None:
        """Close the connections."""
        self.is_closed = True
        await self._service.aclose()

    async def _results(
        self, runtime: Runtime, deadline: Deadline, jobs: Iterable[Job]
    ) -> AsyncGenerator[JobResult, None]:
        unsent = iter(jobs)
        pending: list[Job] = []
        while pending := [*pending, *islice(unsent, _JOBS_PER_REQUEST - len(pending))]:
            for result in await self._request(pending, runtime, deadline):
                del pending[0]
                yield result

    async def _request(self, jobs: list[Job], runtime: Runtime, deadline: Deadline) -> list[JobResult]:
        """Return the results of at least the first job. Whatever the program did, the launcher ends normally."""
        if self.is_closed:
            raise SampleFailure(Status.ERROR, "the sandbox was closed", outside=True)
        if (seconds := deadline.left - _MARGIN * runtime.timeout) <= 0:
            raise SampleFailure.past_deadline(runtime.timeout)
        body = {
            "language": "python",
            "code": _launcher(),
            "stdin": await asyncio.to_thread(batch.write_jobs, jobs),
            "run_timeout": seconds,
            "fetch_files": [batch.REPORT_FILE],
        }
        reply: Any = await self._service.post(_route, body, runtime, deadline=deadline)
        try:
            run = reply.get("run_result") or {}
            if run.get("status") == "TimeLimitExceeded":
                raise self._service.failure(Status.TIMEOUT, "ended the run at its time limit")
            if reply["status"] != "Success":
                cause = str(run.get("stderr") or "").strip().rpartition("\n")[2] or str(reply.get("message"))
                # A program that the server cannot confine can end the launcher, but only once it runs.
                outside = reply["status"] == "SandboxError" or jobs[0].tasks[0][0] == "compile"
                raise self._service.failure(Status.ERROR, "could not run the tests", cause, outside)
            report = base64.b64decode((reply.get("files") or {}).get(batch.REPORT_FILE, "")) or run["stdout"]
            if results := batch.read_report(report, jobs):
                return results
            raise ValueError("it is empty")
        except (AttributeError, KeyError, TypeError, ValueError, RecursionError, zlib.error) as error:
            raise self._service.failure(Status.ERROR, "sent no report of the tests", repr(error)) from error


def _route(path: str) -> str:
    return f"{path.removesuffix('/run_code')}/run_code"


@cache
def _launcher() -> str:
    sources = {path.name: path.read_text("utf-8") for path in Path(batch.__file__).parent.glob("*.py")}
    return _LAUNCHER.format(sources=base64.b64encode(zlib.compress(json.dumps(sources).encode())))
