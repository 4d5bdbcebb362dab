"""The owner's side of the sandbox: starts supervisors, and sends them jobs."""

import asyncio
import marshal
import os
import socket
import subprocess
import sys
import tempfile
import weakref
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from secrets import token_hex
from typing import IO

from reward_managers.errors import ConfigError, SampleFailure
from reward_managers.types import Status
from reward_managers.verifiers.code.sandbox import protocol, scratch

_GRACE_SECONDS = 5
_CLOSE_ON_EXEC = 1

# Loaded by path and under another name, since importing `reward_managers` would hand every program its modules.
_BOOTSTRAP = """
import importlib.util, sys
_, init, owner, confined = sys.argv
sys.path[:] = filter(None, sys.path)
spec = importlib.util.spec_from_file_location("_reward_sandbox", init)
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
importlib.import_module(spec.name + ".supervisor").main(int(owner), confined == "True")
"""
_ENVIRONMENT = {
    "HOME": ".",
    "TMPDIR": ".",
    "PYTHONHASHSEED": "0",  # the same program gets the same reward
    "PYTHONUTF8": "1",
    "PYTHONINTMAXSTRDIGITS": "0",  # the data sets are older than this limit
    "MALLOC_ARENA_MAX": "1",  # each thread would reserve 64 MB of the address space
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}
# Some interpreters do not start without these. The supervisor unsets them.
_NEEDED_TO_START = ("LD_LIBRARY_PATH", "PYTHONHOME")


def check_available(confined: bool) -> None:
    """Raise `ConfigError` where programs cannot be run as asked. Starts nothing."""
    if sys.platform != "linux":
        raise ConfigError(f"The code verifier needs Linux, even with unsafe_no_sandbox, and this is {sys.platform}.")
    if confined:
        from reward_managers.verifiers.code.sandbox import confine

        try:
            confine.check_available()
        except OSError as error:
            raise _refusal(str(error)) from error


def _refusal(reason: str) -> ConfigError:
    return ConfigError(
        f"Model-written code cannot be confined on this machine ({reason}). The sandbox needs Linux 5.13 or later, "
        "with Landlock and seccomp enabled and allowed in the container. To run programs with all your rights "
        "anyway, set the code verifier's option unsafe_no_sandbox: true under reward.reward_kwargs.verifiers."
    )


def memory_file(content: bytes = b"") -> IO[bytes]:
    """A file without a path, so only a process that is handed it can read it."""
    if hasattr(os, "memfd_create"):
        fd = os.memfd_create("reward-sandbox")
    else:  # Python built against an old C library, as conda's is
        from reward_managers.verifiers.code.sandbox import syscalls

        fd = syscalls.call("memfd_create", b"reward-sandbox", _CLOSE_ON_EXEC)
    file = open(fd, "w+b")  # noqa: SIM115
    file.write(content)
    file.seek(0)
    return file


class Sandbox:
    """One supervisor, which runs one job at a time."""

    def __init__(self, confined: bool) -> None:
        self._folder: str | None = None
        self._control, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._control.setblocking(False)
        self._log = memory_file()
        package = str(Path(protocol.__file__).with_name("__init__.py"))
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-s", "-B", "-c", _BOOTSTRAP, package, str(os.getpid()), str(confined)],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=self._log,
                cwd="/",
                env=_ENVIRONMENT | {name: os.environ[name] for name in _NEEDED_TO_START if name in os.environ},
                start_new_session=True,
            )

    @property
    def is_ready(self) -> bool:
        return self._folder is None and self._process.poll() is None

    async def run(self, files: Sequence[IO[bytes] | socket.socket], limits: protocol.Limits) -> int | None:
        """Run a process on every four `files`. Returns the first one's exit code, or None if time ran out.

        Sockets are closed once handed over, so that each process notices when its peer ends.
        """
        self._folder = os.path.join(tempfile.gettempdir(), f"reward-sandbox-{token_hex(8)}")
        request = marshal.dumps((tuple(limits), self._folder))
        try:
            socket.send_fds(self._control, [request], [file.fileno() for file in files])
            for file in files:
                if isinstance(file, socket.socket):
                    file.close()
            reply = await asyncio.get_running_loop().sock_recv(self._control, protocol.MESSAGE_BYTES)
        except ConnectionError:
            reply = b""
        if not reply:
            log = os.pread(self._log.fileno(), protocol.MESSAGE_BYTES, 0).decode(errors="replace").strip()
            raise SampleFailure(Status.ERROR, "the sandbox died", log.rpartition("\n")[2], log)
        ending, detail = marshal.loads(reply)
        if ending == protocol.UNCONFINABLE:
            raise _refusal(detail)
        if ending == protocol.BROKEN:
            raise SampleFailure(Status.ERROR, "the sandbox failed", detail)
        self._folder = None
        return None if ending == protocol.OUT_OF_TIME else int(detail)

    async def close(self) -> None:
        """Hang up, on which the supervisor ends its job and itself."""
        with suppress(OSError):  # closed already
            self._control.shutdown(socket.SHUT_RDWR)
        loop = asyncio.get_running_loop()
        deadline = loop.time() + _GRACE_SECONDS
        while self._process.poll() is None:
            if loop.time() > deadline:
                self._process.kill()
            await asyncio.sleep(0.005)
        if self._folder is not None:
            with suppress(FileNotFoundError):  # only a killed supervisor leaves it
                scratch.remove(self._folder)

    def release(self) -> None:
        """Free the descriptors of a closed sandbox that no job is waiting on."""
        self._control.close()
        self._log.close()


class Pool:
    """At most `size` sandboxes, started as they are needed."""

    def __init__(self, size: int, confined: bool) -> None:
        self._loop = asyncio.get_running_loop()  # held so that its id, the pool's key, is not reused
        self.is_closed = False
        self._confined = confined
        self._slots = asyncio.Semaphore(size)
        self._idle: list[Sandbox] = []
        self._busy: set[Sandbox] = set()

    @asynccontextmanager
    async def borrow(self) -> AsyncIterator[Sandbox]:
        async with self._slots:
            sandbox = await self._take()
            self._busy.add(sandbox)
            try:
                yield sandbox
            finally:
                if sandbox.is_ready and not self.is_closed:
                    self._idle.append(sandbox)
                else:
                    await _discard(sandbox)
                self._busy.discard(sandbox)

    async def _take(self) -> Sandbox:
        while self._idle:
            if (sandbox := self._idle.pop()).is_ready:
                return sandbox
            await _discard(sandbox)
        if self.is_closed:
            raise SampleFailure(Status.ERROR, "the sandbox was closed")
        try:
            return Sandbox(self._confined)
        except OSError as error:
            raise SampleFailure(Status.ERROR, "the sandbox did not start", str(error)) from error

    async def close(self) -> None:
        self.is_closed = True
        idle, self._idle = self._idle, []
        await asyncio.gather(*map(_discard, idle), *(sandbox.close() for sandbox in self._busy))


async def _discard(sandbox: Sandbox) -> None:
    try:
        await sandbox.close()
    finally:
        sandbox.release()


_pools: "weakref.WeakValueDictionary[tuple[int, int, bool], Pool]" = weakref.WeakValueDictionary()


def shared_pool(size: int, confined: bool) -> Pool:
    """The running loop's pool, which lives while a verifier holds it. So one scorer's sources share one limit."""
    key = (id(asyncio.get_running_loop()), size, confined)
    pool = _pools.get(key)
    if pool is None or pool.is_closed:
        pool = _pools[key] = Pool(size, confined)
    return pool
