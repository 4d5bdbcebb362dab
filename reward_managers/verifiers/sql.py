"""Grades a SQL query by running it, and the gold one, on a SQLite database in the sandbox."""

import asyncio
import json
import re
import reprlib
from collections import defaultdict
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from reward_managers.config import Settings
from reward_managers.errors import ConfigError, SampleFailure
from reward_managers.rewards.base import Examples, Grade, Runtime, Verifier
from reward_managers.rewards.literals import unpacked
from reward_managers.rewards.registry import verifier
from reward_managers.rewards.reuse import Reuse
from reward_managers.types import Extra, Sample, Score
from reward_managers.verifiers.code.grading import RunJobs, run_one
from reward_managers.verifiers.code.pool import Shared, sandbox_problem, shared_on_this_loop
from reward_managers.verifiers.code.sandbox.protocol import Grants, Job, Limits
from reward_managers.verifiers.code.shapes import refuse_unsupported, unusable

_GOLD_KEYS = ("sql", "SQL", "query", "gold_sql")
_REPORT_BYTES = 1 << 20
_MAX_RIDERS = 31
_SPLIT_OPERATOR = re.compile(r"(?<=\s)([<>!]) =(?=\s)")
_TAGS = ("solution", "answer", "sql")
_FENCE = re.compile(r"```[ \t]*(sql(?:ite)?\b|(?!select\b|with\b)[\w+#-]*)(.*?)(?:```|\Z)", re.DOTALL | re.IGNORECASE)
_STARTS_AS_QUERY = re.compile(r"(?i)(?:\s|--[^\n]*\n)*(?:select\b|values ?\(|with\s+\S+\s.{0,200}?\bas\b)", re.DOTALL)


class SqlOptions(Settings):
    """The options of `sql`."""

    databases: Path
    """The folder of databases, each at `DB_ID/DB_ID.sqlite`."""
    compare: Literal["spider", "bird"] = "spider"
    """`spider` counts repeated rows, takes columns in any order, and checks the rows' order if the gold query has
    `ORDER BY`. `bird` compares sets of rows, with the columns in order."""
    cpu_seconds: Annotated[float, Field(gt=0)] = 10.0
    """CPU time for one query."""
    memory_mb: Annotated[int, Field(ge=64, le=1 << 30)] = 2048
    """The address space for both queries and their rows."""
    max_rows: Annotated[int, Field(gt=0)] = 1_000_000
    """The most rows from one query."""
    unsafe_no_sandbox: bool = False
    """Leave the query to SQLite's own checks, on a kernel without Landlock."""


@dataclass(eq=False)
class _Pair:
    """A gold query and a response's, and once they have run, each one's outcome and its explanation."""

    gold: str
    query: str
    outcomes: tuple[list[str], list[str]] | None = None


@verifier("sql")
class SqlVerifier(Verifier):
    """Scores 1 if a response's query returns the rows of the gold one, and else 0."""

    Options = SqlOptions
    checks_answer = True
    default_extras = {"acc": 0.0, "outcome": ""}  # noqa: RUF012 - never changed

    def __init__(self, options: SqlOptions) -> None:
        self.options = options = options.model_copy(update={"databases": options.databases.expanduser().resolve()})
        if not options.databases.is_dir():
            raise ConfigError(
                f"databases must be a folder that holds NAME/NAME.sqlite, and {options.databases} is none."
            )
        if problem := sandbox_problem(confined=not options.unsafe_no_sandbox, has_server=False):
            raise ConfigError(problem)
        self._shared: Shared | None = None
        self._waiting: defaultdict[str, dict[_Pair, None]] = defaultdict(dict)
        self._outcomes: Reuse[tuple[str, str]] = Reuse("queries")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.options,)

    def grade(self, sample: Sample) -> Grade:
        return partial(self._test, sample)

    async def _test(self, sample: Sample, runtime: Runtime) -> Score:
        database, gold = self._read(sample)
        if (query := self.extract_answer(sample)) is None:
            return Score(0.0, {"acc": 0.0, "outcome": "no_query"}, reason=sample.no_answer_reason)
        key = sha256(json.dumps([database, gold, query]).encode()).digest()
        outcome, explanation = await self._outcomes.once(key, partial(self._run, database, gold, query, runtime))
        passed = outcome == "passed"
        extras: dict[str, Extra] = {"acc": float(passed), "outcome": outcome}
        return Score(float(passed), extras, query, None if passed else outcome, explanation=explanation or None)

    def extract_answer(self, sample: Sample) -> str | None:
        """Return the query of the last turn that gives one. Only equal texts are one vote."""
        return sample.last_answer(_last_query)

    def check_ground_truth(self, sample: Sample) -> str | None:
        """Run the gold query, which is trusted, and say if it fails or returns nothing."""
        from reward_managers.verifiers.code.sandbox import query  # some builds of Python lack sqlite3

        try:
            database, gold = self._read(sample)
            with closing(query.connect(database)) as connection:
                rows = query.fetch(connection, gold, self.options.cpu_seconds, self.options.max_rows)
        except SampleFailure as failure:
            return failure.detail
        except query.QueryFailed as failure:
            return f"the gold query fails: {failure.args[1]}"
        return None if rows else "the gold query returns no rows, so it is wrong or the database lacks the answer"

    def examples(self, sample: Sample) -> Examples:
        """Give the gold query as a right reply, and as wrong ones a query with other rows and one with none."""
        gold, *wrong = (
            f"```sql\n{query}\n```" for query in (self._read(sample)[1], "SELECT 'a guess'", "SELECT 1 WHERE 0")
        )
        return Examples([gold], wrong)

    async def aclose(self) -> None:
        """End the sandboxes, and log the share of queries that did not have to run."""
        self._outcomes.report()
        shared, self._shared = self._shared, None
        if shared is not None:
            await shared.sandboxes.close()

    def _read(self, sample: Sample) -> tuple[str, str]:
        """Return the path of the sample's database, and its gold query."""
        truth = unpacked(sample.ground_truth)
        fields = truth if isinstance(truth, Mapping) else {"sql": truth}
        refuse_unsupported(
            {key: value for key, value in fields.items() if key != "compare" or value != self.options.compare}
        )
        info = sample.extra_info if isinstance(sample.extra_info, Mapping) else {}
        name, gold = fields.get("db_id") or info.get("db_id"), next(filter(None, map(fields.get, _GOLD_KEYS)), None)
        if not isinstance(name, str) or not isinstance(gold, str):
            raise unusable(f"expected the keys db_id and sql, not {reprlib.repr(truth)}")
        path = self.options.databases / name / f"{name}.sqlite"
        if "/" in name or name == ".." or not path.is_file():
            raise unusable(f"there is no database {path}")
        path = path.resolve()
        if (log := Path(f"{path}-wal")).is_file() and log.stat().st_size:
            raise unusable(f"{log} holds changes that would not be read: close what is writing to that database")
        # Some of Spider's queries have `> =` for `>=`, which its grader mends.
        return str(path), _SPLIT_OPERATOR.sub(r"\1=", gold) if self.options.compare == "spider" else gold

    async def _run(self, database: str, gold: str, query: str, runtime: Runtime) -> tuple[str, str]:
        ours, waiting = _Pair(gold, query), self._waiting[database]
        shared = self._shared = shared_on_this_loop(runtime, not self.options.unsafe_no_sandbox)
        waiting[ours] = None
        try:
            async with runtime.slots, shared.sandboxes.borrow(runtime, "query") as run:
                waiting.pop(ours, None)
                if ours.outcomes is None:
                    # The latest, whose own turn is furthest away.
                    riders = [waiting.popitem()[0] for _ in range(min(len(waiting), _MAX_RIDERS))]
                    await asyncio.wait_for(self._run_together(run, database, [ours, *riders]), runtime.timeout)
        except asyncio.TimeoutError:
            raise SampleFailure.past_deadline(runtime.timeout) from None
        finally:
            waiting.pop(ours, None)
        assert ours.outcomes is not None
        (gold_outcome, why), (outcome, explanation) = ours.outcomes
        if gold_outcome != "passed":
            raise unusable(f"the gold query fails: {why}")
        return outcome, explanation

    async def _run_together(self, run: RunJobs, database: str, pairs: list[_Pair]) -> None:
        """Set the outcomes of the first pair, and of as many others as its job gets to."""
        options, queries = self.options, [(pair.gold, pair.query) for pair in pairs]
        task = ("query", (database, queries, options.compare, options.cpu_seconds, options.max_rows))
        # Each query keeps its own time. This limit ends one that is stuck in a single step, or a long comparison.
        limits = Limits(2 * options.cpu_seconds + 1, options.memory_mb << 20, _REPORT_BYTES)
        result = await run_one(run, Job((task,), limits, grants=Grants((database,))))
        lines = [json.loads(line) for line in result.output.split(b"\n")[:-1]]
        ending = ["time_limit", "it ran out of time"] if result.exit_code is None else ["sql_error", result.reason]
        lines += [ending] * (2 - len(lines))
        for pair, of_gold, of_query in zip(pairs, lines[::2], lines[1::2], strict=False):
            pair.outcomes = of_gold, of_query


def _last_query(reply: str) -> str | None:
    """Return the query in the reply's last tag for answers, else its last block of SQL, else the reply if it is one."""
    for tag in _TAGS:
        _, opened, rest = reply.rpartition(f"<{tag}>")
        inside, _, after = rest.partition(f"</{tag}>")
        if opened and not (tag == "sql" and "```" in after) and (query := _query_in(inside)):
            return query
    return _query_in(reply)


def _query_in(text: str) -> str | None:
    blocks = _FENCE.findall(text) or [("", text)]
    tagged = [code for tag, code in blocks if tag.lower().startswith("sql") and code.strip()]
    found = tagged or [code for tag, code in blocks if not tag and _STARTS_AS_QUERY.match(code)]
    return found[-1].strip() if found else None
