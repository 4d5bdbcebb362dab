"""A problem's own checker, which judges outputs where several are right.

A checker that gives no verdict is tried on the recorded output. If it accepts that, the program's output was malformed,
and is a wrong answer. Otherwise the row is an error.
"""

import ast
import re
from dataclasses import dataclass
from typing import Any

from reward_managers.verifiers.code.sandbox.protocol import JobResult
from reward_managers.verifiers.code.shapes import text, unusable

_INCLUDES = re.compile(r"""(?m)^\s*#include ?[<"]""")
_VERDICT_LINE = re.compile(rb"(?m)^\s*(\d{1,9}(?:\.\d*)?)\s*$")
# A wrong answer, a wrong format, extra output, partial points, and too little output.
_TESTLIB_REJECTS = (1, 2, 4, 7, 8)


@dataclass(frozen=True, slots=True)
class Checker:
    """A checker's source, and how it is called: `open-r1` or `testlib`."""

    source: str
    protocol: str

    @property
    def is_cpp(self) -> bool:
        """Whether it is written in C++, and not in Python."""
        return bool(_INCLUDES.search(self.source))

    def files(self, given: bytes, expected: bytes, got: bytes) -> dict[str, bytes]:
        """Return its files, in the order of its arguments."""
        outputs = [("correct_output.txt", expected), ("solution_output.txt", got)]
        return {"input.txt": given, **dict(outputs if self.protocol == "open-r1" else reversed(outputs))}

    def accepts(self, result: JobResult) -> bool | None:
        """Return its verdict, or None if it gave none."""
        if self.protocol == "testlib":
            if result.output.strip() == b"0":  # open-r1's rejection, which comes with the exit status 0
                return False
            return True if result.exit_code == 0 else False if result.exit_code in _TESTLIB_REJECTS else None
        # All of them count, since it may quote the program's output.
        scores = {float(line) for line in _VERDICT_LINE.findall(result.output)}
        return scores <= {1, 100} if scores and result.exit_code == 0 else None


def read_checker(fields: dict[str, Any], protocol: str | None) -> Checker | None:
    """Return the ground truth's checker, if it has one. `protocol` is the option `checker_protocol`."""
    generated, other = text(fields, "generated_checker").strip(), text(fields, "checker").strip()
    if not generated and not other:
        return None
    checker = Checker(generated or other, protocol or "open-r1")
    # The protocols swap two arguments, so a guess could accept every output.
    if not protocol and (other or checker.is_cpp):
        raise unusable("it has a checker that may not be open-r1's: set checker_protocol to testlib or open-r1")
    if not checker.is_cpp:
        try:
            ast.parse(checker.source)
        except (SyntaxError, ValueError) as error:
            raise unusable(f"its checker is not Python: {error}") from error
    return checker
