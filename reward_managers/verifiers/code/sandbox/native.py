"""The owner's side of C++: the tasks `compile` and `binary`, each carried out as jobs of the task `execute`."""

import asyncio
import os
import re
import subprocess
from collections import Counter
from typing import IO

from .owner import Sandbox, SandboxError, memory_file
from .protocol import CHANNEL_FD, HEADER, Job, JobResult, Limits
from .toolchain import Toolchain, driver, toolchain

NO_COMPILER = "g++ is not on PATH. Install it, for example with: apt-get install g++"

_PRECOMPILED = ("bits/stdc++.h", "iostream")
_USES_BEFORE_PRECOMPILING = 3
_OWN_LIMITS = Limits(120.0, 4 << 30, 1 << 30)
_ADD_SEALS, _ALL_SEALS = 1033, 0xF
# Anything else before an include, such as a macro, could change what it means.
_OPENING_INCLUDES = re.compile(r"(?:\s|//[^\n\\]*\n|#include ?<[\w./+]+>)*")
_TRIVIAL = "#include <new>\nint main() {}"

_uses: Counter[tuple[str, str]] = Counter()
_headers: dict[tuple[str, str], IO[bytes]] = {}
_working: dict[str, Toolchain] = {}


async def run(sandbox: Sandbox, job: Job) -> JobResult:
    """Run any job. The output of `compile` is the binary."""
    name, arguments = job.tasks[0]
    if name not in ("compile", "binary"):
        return await sandbox.run(job)
    tools = await _tools(sandbox)
    if name == "compile":
        return await _build(sandbox, tools, arguments[0], job.limits, await _header(sandbox, tools, arguments[0]))
    return await _run_binary(sandbox, tools, job, *arguments)


async def _run_binary(
    sandbox: Sandbox, tools: Toolchain, job: Job, binary: bytes, files: dict[str, bytes]
) -> JobResult:
    task = ("execute", ([f"/proc/self/fd/{CHANNEL_FD}"], files, bool(files)))
    with memory_file(binary) as file:
        return await sandbox.run(job._replace(tasks=(task,), grants=tools.program_grants), file)


async def _tools(sandbox: Sandbox) -> Toolchain:
    """Return the toolchain, once it has built a program that ran. A broken one would make every answer look wrong."""
    path = os.environ.get("PATH", "")
    if path not in _working:
        if (found := driver()) is None:
            raise SandboxError("no C++ compiler", NO_COMPILER, outside=True)
        try:
            tools = await asyncio.to_thread(toolchain, found)
        except (OSError, ValueError, subprocess.SubprocessError) as error:
            raise SandboxError("the C++ compiler does not work", f"{found}: {error}", outside=True) from error
        result = await _build(sandbox, tools, _TRIVIAL, _OWN_LIMITS)
        if result.exit_code == 0:
            result = await _run_binary(sandbox, tools, Job((), _OWN_LIMITS), result.output, {})
        if result.exit_code != 0:
            raise SandboxError("the C++ compiler does not work", f"{found}: {result.reason}", outside=True)
        _working[path] = tools
    return _working[path]


async def _build(
    sandbox: Sandbox, tools: Toolchain, source: str, limits: Limits, header: IO[bytes] | None = None
) -> JobResult:
    first = [*tools.compile, "-include", HEADER] if header else tools.compile
    result = await _step(sandbox, tools, first, f"{source}\n".encode(errors="replace"), limits, header)
    for command in (tools.assemble, tools.link):
        if result.exit_code == 0:
            result = await _step(sandbox, tools, command, result.output, limits)
    return result


async def _step(
    sandbox: Sandbox,
    tools: Toolchain,
    command: list[str],
    given: bytes,
    limits: Limits,
    header: IO[bytes] | None = None,
) -> JobResult:
    return await sandbox.run(Job((("execute", (command, {}, True)),), limits, given, grants=tools.grants), header)


async def _header(sandbox: Sandbox, tools: Toolchain, source: str) -> IO[bytes] | None:
    """Return the precompiled form of a header with which the source opens, if enough programs have used it."""
    opening = _OPENING_INCLUDES.match(source)
    included = re.findall(r"(?m)^\s*#include ?<(.*?)>", opening[0]) if opening else []
    name = next((name for name in _PRECOMPILED if name in included), None)
    if name is None:
        return None
    key = (tools.compile[0], name)
    _uses[key] += 1
    if _uses[key] == _USES_BEFORE_PRECOMPILING:
        import fcntl  # not on Windows, where the trainer imports this module too

        built = await _step(sandbox, tools, tools.precompile, f"#include <{name}>\n".encode(), _OWN_LIMITS)
        header = memory_file(built.output)
        fcntl.fcntl(header, _ADD_SEALS, _ALL_SEALS)  # every later compiler is handed it
        if (await _build(sandbox, tools, _TRIVIAL, _OWN_LIMITS, header)).exit_code == 0:
            _headers[key] = header
        else:
            header.close()
    return _headers.get(key)
