"""The type `sql`. Each attempt on a file is on one made here."""

import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from omegaconf import OmegaConf

from reward_managers import ConfigError, Sample, Scorer
from reward_managers.verifiers.code.sandbox.owner import Sandbox
from tests.support.code_grading import patch_supervisor
from tests.support.verifiers import built

NAMES = "SELECT name FROM item"
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "


@pytest.fixture(scope="module")
def databases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data bases?")
    for name in ("shop", "other"):
        (folder / name).mkdir()
        with closing(sqlite3.connect(folder / name / f"{name}.sqlite")) as database:
            database.executescript(
                "CREATE TABLE item(name, price); INSERT INTO item VALUES ('a', 2), ('b', 1), ('b', 1);"
                "CREATE VIEW dear AS SELECT * FROM item WHERE price > 70"
            )
    return folder


@pytest.fixture(scope="module")
def scorer(databases):
    spec = {"type": "sql", "databases": str(databases), "cpu_seconds": 0.3, "max_rows": 1000, "memory_mb": 256}
    with Scorer(verifiers={"spider": spec, "bird": spec | {"compare": "bird"}}, max_failure_rate=1) as scorer:
        yield scorer


def judge(scorer, query, gold=NAMES, source="spider", db_id="shop"):
    return scorer.score([Sample(source, f"```sql\n{query}\n```", {"db_id": db_id, "sql": gold})])[0]


@pytest.mark.parametrize(
    ("query", "gold", "spider", "bird"),
    [
        ("select name from item order by price;", NAMES, 1, 1),
        ("SELECT DISTINCT name FROM item", NAMES, 0, 1),
        ("SELECT price, name FROM item", "SELECT name, price FROM item", 1, 0),
        ("SELECT price, name FROM item ORDER BY 1", "SELECT name, price FROM item ORDER BY 2", 1, 0),
        (NAMES, f"{NAMES} ORDER\nBY price", 0, 1),
        ("SELECT * FROM item", NAMES, 0, 0),
        ("VALUES (1, 2), (2, 1)", "VALUES (1, 1), (2, 2)", 0, 0),
        ("SELECT 3.0", "SELECT count(*) FROM item", 1, 1),
        ("SELECT '3'", "SELECT count(*) FROM item", 0, 0),
        ("SELECT value FROM json_each('[3]')", "SELECT count(*) FROM item", 1, 1),
        (f"{NAMES} WHERE 0", NAMES, 0, 0),
        ("-- nothing", f"{NAMES} WHERE 0", 0, 0),
    ],
)
def test_comparison(scorer, query, gold, spider, bird):
    verdicts = [judge(scorer, query, gold, source) for source in ("spider", "bird")]
    assert [(one.status, one.score) for one in verdicts] == [("ok", spider), ("ok", bird)]


NO_ITEM = f"{NAMES} WHERE name = 'z' AND price > 70"
NO_COUNT = "SELECT count(*) FROM item WHERE name = 'z'"
NEVER = f"{NAMES} WHERE length(name) = 77"


@pytest.mark.parametrize(
    ("gold", "right", "wrong"),
    [
        (NO_ITEM, 'SELECT i.name FROM item i WHERE price >= 71 AND name IN ("z")', "SELECT 1 WHERE 0"),
        (NO_ITEM, "SELECT name FROM dear WHERE name = 'z'", f"{NAMES} WHERE 0"),
        (NO_ITEM, f"{NO_ITEM} ORDER BY 1", f"{NO_ITEM} LIMIT 0"),
        (NO_ITEM, f"WITH t AS ({NO_ITEM}) SELECT * FROM t", f"{NAMES} WHERE name = 'y' AND price > 70"),
        (NO_ITEM, f"-- why\n{NO_ITEM};", NO_ITEM.replace("name", "*", 1)),
        (f"{NAMES} WHERE price = 9", f"{NAMES} WHERE price = 9.0", "SELECT price FROM item WHERE price = 9"),
        (f"{NAMES} GROUP BY 1 HAVING count(*) > 2", f"{NAMES} GROUP BY name HAVING count() >= 3", "SELECT 1 LIMIT 0"),
        (NO_COUNT, "SELECT count(name) FROM item WHERE name = 'z'", "SELECT 0"),
        (NO_COUNT, "SELECT sum(name = 'z') FROM item", "SELECT count(*) FROM item WHERE 0"),
        ("SELECT max(price) FROM dear", "SELECT max(price) FROM item WHERE price > 70", "SELECT NULL"),
        (NEVER, f"{NAMES} WHERE 77 = length(name)", "SELECT 1 FROM item WHERE 0"),
        (NEVER, NEVER.lower(), f"{NAMES} WHERE 0"),
    ],
)
def test_a_gold_query_that_finds_nothing_pays_only_a_query_for_the_same_thing(scorer, gold, right, wrong):
    for source in ("spider", "bird"):
        assert [judge(scorer, query, gold, source).reason for query in (right, wrong)] == [None, "wrong_answer"]


@pytest.mark.parametrize(
    ("response", "score"),
    [
        (NAMES, 1),
        (f"```\n{NAMES}\n```", 1),
        (f"```sql {NAMES}```", 1),
        (f"```sql\nSELECT 1\n```\nBetter:\n```SQL\n{NAMES}\n```\nIt gives:\n```\na\n```", 1),
        (f"<sql>SELECT 1</sql>\n<solution>{NAMES}</solution>", 1),
        (f"<answer>\n```sql\n{NAMES}\n```\n</answer>", 1),
        (f"```sql\n{NAMES}\n```\nOr:\n```sql\nSELECT 1\n```", 0),
        (f"<think>```sql\n{NAMES}\n```</think>I give up.", 0),
        ("```" * 100_000, 0),
        ("-" * 100_000 + "\n" + " " * 100_000, 0),
    ],
    ids=lambda value: str(value)[:40],
)
def test_where_the_query_stands(scorer, response, score):
    assert scorer.score([Sample("spider", response, NAMES, {"db_id": "shop"})])[0].score == score


@pytest.mark.parametrize(
    ("query", "outcome", "explanation"),
    [
        ("SELECT 'a'", "wrong_answer", "expected 3 rows [('a',), ('b',), ('b',)], got 1 row [('a',)]"),
        ("SELECT nme FROM item", "sql_error", "no such column: nme"),
        (ENDLESS + "SELECT count(*) FROM n", "time_limit", "0.3 s"),
        (ENDLESS + "SELECT i FROM n", "row_limit", "1,000 rows"),
        ("SELECT randomblob(900000000)", "sql_error", "memory"),
        ("DELETE FROM item RETURNING name", "sql_error", "not authorized"),
        ("CREATE TEMP TABLE t(a)", "sql_error", "not authorized"),
        (f"{NAMES}; DROP TABLE item", "sql_error", "one statement"),
        ("ATTACH '{folder}/other/other.sqlite' AS other", "sql_error", "not authorized"),
        ("VACUUM INTO '{folder}/copy'", "sql_error", "authoriz"),
        ("PRAGMA table_info(item)", "sql_error", "not authorized"),
        ("SELECT * FROM pragma_database_list", "sql_error", "not authorized"),
        ("SELECT load_extension('{folder}/absent')", "sql_error", "not authorized"),
    ],
)
def test_a_query_only_reads_and_is_bounded(scorer, databases, query, outcome, explanation):
    def files():
        return {path: path.read_bytes() for path in databases.rglob("*") if path.is_file()}

    before, verdict = files(), judge(scorer, query.format(folder=databases))
    assert (verdict.status, verdict.reason, files()) == ("ok", outcome, before)
    assert explanation in verdict.explanation


def test_queries_that_share_a_job_get_the_verdicts_that_they_get_alone(databases, monkeypatch):
    slow = ENDLESS + "SELECT count(*) > 0 FROM (SELECT i FROM n LIMIT 1000000)"
    kinds = [
        (NAMES, NAMES, None), ("SELECT 1", NAMES, "wrong_answer"), ("SELEC", NAMES, "sql_error"),
        (NAMES, "SELEC", "error"), ("SELECT randomblob(900000000)", NAMES, "sql_error"), (slow, "SELECT 1", None),
        ("SELECT 1", slow, None),
    ]  # fmt: skip
    rows = [*kinds, *kinds[:3] * 10, *kinds]
    samples = [
        Sample("spider", f"```sql\n{query} -- {n}\n```", gold, {"db_id": "shop"})
        for n, (query, gold, _) in enumerate(rows)
    ]
    jobs, run = [], Sandbox.run
    monkeypatch.setattr(Sandbox, "run", lambda self, job: jobs.append(job) or run(self, job))
    with Scorer(
        verifiers={"spider": {"type": "sql", "databases": databases, "memory_mb": 256}}, concurrency=1
    ) as scorer:
        verdicts = scorer.score(samples)
    assert [one.reason if one.has_reward else one.status for one in verdicts] == [row[2] for row in rows]
    assert len(jobs) < len(rows)


def test_the_sandbox_holds_where_sqlites_checks_do_not(databases, monkeypatch):
    patch_supervisor(monkeypatch, "import _reward_sandbox.query as query; query._authorize = lambda *_: 0")
    with Scorer(verifiers={"spider": {"type": "sql", "databases": str(databases)}}) as scorer:
        verdicts = [judge(scorer, f"ATTACH '{databases}/{name}' AS other") for name in ("other/other.sqlite", "new")]
    assert all("unable to open" in verdict.explanation for verdict in verdicts)


@pytest.mark.parametrize(
    ("gold", "db_id", "cause"),
    [
        ("SELECT nme FROM item", "shop", "gold query fails: no such column"),
        (ENDLESS + "SELECT count(*) FROM n", "shop", "gold query fails: it took"),
        (NAMES, "absent", "no database"),
        (NAMES, "../shop", "no database"),
        (NAMES, None, "db_id"),
    ],
)
def test_an_unusable_ground_truth_is_an_outside_error_that_audit_lists(scorer, databases, gold, db_id, cause):
    verdict = judge(scorer, NAMES, gold, db_id=db_id)
    assert (verdict.status, verdict.excluded, cause in verdict.cause) == ("error", True, True)
    verifier = built("sql", databases=str(databases), cpu_seconds=0.1)
    assert cause in verifier.check_ground_truth(Sample("spider", "", {"db_id": db_id, "sql": gold}))


def test_a_rows_own_way_to_compare_is_not_ignored(scorer):
    truth = {"db_id": "shop", "sql": NAMES, "compare": "bird"}
    assert [one.status for one in scorer.score([Sample(source, NAMES, truth) for source in ("bird", "spider")])] == [
        "ok",
        "error",
    ]


def test_spiders_split_operators(scorer):
    assert judge(scorer, NAMES, f"{NAMES} WHERE price > = 1").score == 1


def test_audit_lists_a_gold_query_without_rows(databases):
    check = built("sql", databases=str(databases)).check_ground_truth
    assert check(Sample("spider", "", {"db_id": "shop", "sql": NAMES})) is None
    assert "no rows" in check(Sample("spider", "", {"db_id": "shop", "sql": f"{NAMES} WHERE 0"}))


def test_a_missing_folder_stops_the_start(tmp_path):
    with pytest.raises(ConfigError, match="databases must be a folder"):
        Scorer(verifiers={"spider": {"type": "sql", "databases": str(tmp_path / "absent")}})


def test_the_documented_configuration(databases):
    page = (Path(__file__).parents[2] / "docs/guides/code.md").read_text().partition("## SQL")[2]
    example = re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1].replace("spider/database", repr(str(databases)))
    with Scorer(**OmegaConf.to_container(OmegaConf.create(example).reward.reward_kwargs)) as scorer:
        assert scorer.score([Sample("spider", NAMES, re.search("`({.*?})`", page)[1])])[0].score == 1
