"""What the sandbox's owner, its supervisor and its processes agree on.

The owner sends a request (`Limits` as a tuple, a scratch path) with descriptors for each process, and gets a reply
(an ending, a detail). Programs, inputs and outputs travel only behind those descriptors, which the supervisor never
reads: its memory is what every later program starts with.
"""

from typing import Final, NamedTuple

MESSAGE_BYTES = 16384

TASK_FD = 2
"""Holds the marshalled task until it is read; standard error then takes its place."""
CHANNEL_FD = 3
"""Carries a call's result, or the talk between a checker and a program."""
FDS_PER_PROCESS = 4

SYNTAX_ERROR_EXIT = 97
UNUSABLE = "unusable: "
"""Starts the line with which a checker rejects its tests."""

EXITED: Final = "exited"
OUT_OF_TIME: Final = "out of time"
BROKEN: Final = "broken"
UNCONFINABLE: Final = "unconfinable"


class Limits(NamedTuple):
    cpu_seconds: float
    memory_bytes: int
    file_bytes: int
