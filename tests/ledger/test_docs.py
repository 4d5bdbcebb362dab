import re
import shlex
from pathlib import Path

import httpx

from benchmarks.simulated_runs import TROUBLES
from reward_managers.cli.main import main
from reward_managers.ledger.alarms import Alarm
from reward_managers.ledger.record import Record
from reward_managers.ledger.store.listing import RolloutQuery
from tests.support.ledger import PATIENCE, add, scored, serving

MANUAL = (Path(__file__).parents[2] / "docs/guides/watching.md").read_text(encoding="utf-8")


def test_the_posted_example_gives_the_check_shown_and_only_documented_metrics(store, monkeypatch, capsys):
    *_, address, _, header, _, body = shlex.split(re.search(r"```sh\n(curl .*?)```", MANUAL, re.S)[1])
    command, shown = re.search(r"```console\n\$ reward-managers (check ledger.*?)\n(.*?)```", MANUAL, re.S).groups()
    with serving(store) as url, httpx.Client(base_url=url, trust_env=False, timeout=PATIENCE) as client:
        assert client.post(httpx.URL(address).path, content=body, headers=[header.split(": ")]).status_code == 200
    monkeypatch.chdir(store.path.parent)
    assert main(command.split()) == 1
    assert capsys.readouterr().out == shown
    for name in store.metrics("demo"):
        assert f"`{name.split('/')[-1]}`" in MANUAL


def test_every_field_and_filter_is_documented():
    names = [*Record.__annotations__, *RolloutQuery.model_fields]
    assert [name for name in names if not re.search(f"`{name}[`=]", MANUAL)] == []


def test_the_python_example_lists_the_wrong_answers_that_were_paid_most(store, capsys):
    rollouts = {"paid": (1.0, 0), "right": (1.0, 1), "unpaid": (0.0, 0)}
    for name, (reward, acc) in rollouts.items():
        add(store, scored(name, reward, prompt_id="p", components={"acc": acc}, response=name, ground_truth="2"))
    code, names = re.search(r"```python\n(.*?)```", MANUAL, re.S)[1], {}
    exec(code.replace("outputs/checkpoints/hack/ledger.db", str(store.path)), names)
    assert [line.split()[1:] for line in capsys.readouterr().out.splitlines()] == [
        ["1.0", "'paid'", "2"],
        ["0.0", "'unpaid'", "2"],
    ]
    assert [name for name in names["ledger"].prompts()[0] if f"`{name}`" not in MANUAL] == []


def test_every_kind_of_alarm_is_documented():
    assert [name for name in (*TROUBLES, *Alarm.__annotations__) if f"`{name.partition(':')[0]}`" not in MANUAL] == []
