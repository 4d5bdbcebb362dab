"""`reward-managers score`: writes each row of a file again, with its reward."""

import argparse
import os
import sys
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import asdict
from typing import TextIO

from reward_managers.cli import arguments
from reward_managers.errors import InputError
from reward_managers.files.output import STANDARD_OUTPUT, open_json_output, to_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.add_argument(
        "file",
        metavar="FILE",
        help="JSON Lines, JSON, Parquet, CSV or TSV, a folder of them, a ledger's path or URL, or - for standard input",
    )
    arguments.add_reward_arguments(parser)
    parser.add_argument(
        "-o",
        "--output",
        metavar="OUT.jsonl",
        help="where to write the rows (default: standard output, unless it is a terminal)",
    )
    parser.add_argument("--tokenizer", metavar="NAME", help="the policy's tokenizer, for lengths and its chat template")
    parser.add_argument("--json", metavar="FILE", help="also write the summary as JSON; - prints only that")
    parser.add_argument(
        "--label-column", metavar="NAME", help="a column of true or false, to compare the verdicts with"
    )
    arguments.add_right_at(parser)
    arguments.add_input_arguments(parser, "source", "response", "ground_truth", "prompt", "extra_info", "group")


def run(args: argparse.Namespace) -> int:
    """Write the scored rows, and print the summary."""
    from reward_managers.execution.collector import collecting_rarely
    from reward_managers.scoring.scorer import Scorer
    from reward_managers.tools.score import FileScoring

    with arguments.reserved_stdout() as stdout, arguments.unwinding_on_signals(), collecting_rarely():
        only_json = args.json == STANDARD_OUTPUT
        path = args.output or (None if only_json or stdout.isatty() else STANDARD_OUTPUT)
        if path and args.json and os.path.realpath(path) == os.path.realpath(args.json):
            raise InputError("--json and -o name the same place. Give each its own.")
        config, files = arguments.reward_config(args)

        def opened(name: str | None) -> AbstractContextManager[TextIO | None]:
            return open_json_output(name, stdout, [args.file, *files]) if name else nullcontext()

        with Scorer.from_config(config) as scorer:
            scoring = FileScoring(arguments.data_file(args.file, args), scorer, config, args.tokenizer, args.right_at)
            with (
                scoring.recording(),
                opened(args.json) as summary,
                opened(path) as output,
                closing(scoring.rows()) as rows,
            ):
                for row in rows:
                    if output:
                        output.write(f"{to_json(row)}\n")
                if summary:
                    print(to_json(asdict(scoring.summary), indent=2), file=summary)
        if not only_json:
            print(scoring.summary, file=sys.stderr if output is stdout else stdout)
        if not (path or only_json):
            print("To keep the scored rows, add -o OUT.jsonl.", file=stdout)
    return 0
