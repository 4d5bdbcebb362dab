"""Fail when a run's rollouts lack rewards or traces, or its rewards never vary."""

import argparse
import math
from contextlib import closing

from reward_managers.errors import ConfigError

_MAX_PROBLEMS_SHOWN = 40


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("ledger", metavar="LEDGER", help="a SQLite path or a daemon's URL")
    parser.add_argument("--run", metavar="NAME", help="the run to check (default: every run in the ledger)")
    parser.add_argument(
        "--tolerance",
        type=float,
        default=0.05,
        metavar="SHARE",
        help="the share of a source's rollouts at one step that may lack a reward, or a trace (default: %(default)s)",
    )
    parser.add_argument(
        "--through-step", type=int, metavar="N", help="leave out later steps, such as the one that a live run is in"
    )
    parser.add_argument("--alarms", action="store_true", help="also fail on an alarm, such as for a hacked reward")


def run(args: argparse.Namespace) -> int:
    """Print each run's faults, and return 1 if there are any."""
    from reward_managers.ledger.alarms import describe_alarm
    from reward_managers.ledger.health import problems
    from reward_managers.ledger.reader import describe_absent_run, open_ledger

    if not 0 <= args.tolerance <= 1:
        raise ConfigError(f"--tolerance is a share from 0 to 1, such as 0.05 for 5%, not {args.tolerance:g}")
    with closing(open_ledger(args.ledger)) as ledger:
        names = [info["name"] for info in ledger.runs()]
        if args.run is not None and args.run not in names:
            print(f"FAILED: {describe_absent_run(args.run, names)}")
            return 1
        if not names:
            print(f"FAILED: the ledger {args.ledger} is empty")
            return 1
        healthy, last_step = True, math.inf if args.through_step is None else args.through_step
        for name in names if args.run is None else [args.run]:
            steps = [s for s in ledger.steps(name) if s["step"] <= last_step]
            found = list(problems(steps, args.tolerance))
            alarms = [alarm for alarm in ledger.alarms(name) if alarm["step"] <= last_step] if args.alarms else []
            if found or alarms:
                healthy = False
                _show(name, found, [f"alarm at {describe_alarm(alarm)}" for alarm in alarms])
            else:
                issued = sum(tally["n_rollouts"] for summary in steps for tally in summary["tallies"])
                print(f"OK: run {name!r}: {issued:,} rollouts, steps {steps[0]['step']} to {steps[-1]['step']}")
            for split, step in ledger.first_unjudged(name).items() if args.alarms else ():
                if step <= last_step:
                    print(f"  no alarm has looked at step {step} ({split}) or later, since that step is not complete")
    return 0 if healthy else 1


def _show(run_name: str, found: list[str], alarms: list[str]) -> None:
    if len(found) > _MAX_PROBLEMS_SHOWN:
        half = _MAX_PROBLEMS_SHOWN // 2
        found = [*found[:half], f"... and {len(found) - 2 * half:,} more ...", *found[-half:]]
    print(f"FAILED: run {run_name!r}", *found, *alarms, sep="\n  ")
