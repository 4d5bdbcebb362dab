"""`reward-managers diff`: what a change of reward does to the same rollouts."""

import argparse
import sys

from reward_managers.cli.comparison.changes import Changes
from reward_managers.cli.comparison.pairing import Pairing
from reward_managers.cli.output import STANDARD_OUTPUT, open_output, to_json
from reward_managers.cli.reading.files import STANDARD_INPUT
from reward_managers.cli.reading.inputs import add_input_arguments
from reward_managers.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("before", metavar="BEFORE", help="the output of `score`, a verl rollout dump, or a ledger")
    parser.add_argument("after", metavar="AFTER", help="the same rollouts, scored another way")
    parser.add_argument("--json", metavar="FILE", help="also write the report as JSON; - prints only that")
    parser.add_argument(
        "--right-at", type=float, default=1.0, metavar="ACC", help="the acc from which a response is right (default: 1)"
    )
    parser.add_argument("--after-run", metavar="NAME", help="the run of the ledger AFTER, if it is not --run")
    add_input_arguments(parser, "source", "response", "prompt", "group")


def run(args: argparse.Namespace) -> int:
    if args.before == args.after == STANDARD_INPUT:
        raise InputError("Only one of BEFORE and AFTER can be standard input.")
    pairing = Pairing(args)
    changes = Changes(args.right_at)
    for before, after in pairing.pairs():
        changes.add(before, after)
    report = changes.report(pairing.left_out)
    if args.json:
        with open_output(args.json, sys.stdout, (args.before, args.after)) as output:
            print(to_json(report.as_json(), indent=2), file=output)
    if args.json != STANDARD_OUTPUT:
        print(report.text())
    return 0
