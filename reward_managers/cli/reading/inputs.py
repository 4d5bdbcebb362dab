"""The rows at a path or URL that the user named, whether of a file or of a ledger."""

import argparse
from collections.abc import Iterator

from reward_managers.cli.reading.columns import NAMES, Columns, option_for
from reward_managers.cli.reading.files import Hints, display_name, file_rows
from reward_managers.cli.reading.ledgers import is_ledger, ledger_rows
from reward_managers.cli.reading.rows import Row, fold
from reward_managers.errors import InputError


def add_input_arguments(parser: argparse.ArgumentParser, *roles: str) -> None:
    group = parser.add_argument_group("reading the input")
    group.add_argument("--source", metavar="NAME", help="one data_source for every row")
    for role in roles:
        group.add_argument(option_for(role), metavar="NAME", help=f"default: {', else '.join(NAMES[role])}")
    group.add_argument("--encoding", metavar="NAME", help="of text without a byte-order mark (default: UTF-8)")
    group.add_argument("--decimal", choices=("point", "comma"), help="the decimal mark of a table's ground truths")
    group.add_argument("--run", metavar="NAME", help="which run of a ledger, if it holds several")


def columns_from(args: argparse.Namespace, source_column: str = "data_source") -> Columns:
    named = {role: name for role in NAMES if (name := getattr(args, f"{role}_column", None))}
    if source_column not in NAMES["source"]:
        named.setdefault("source", source_column)
    return Columns(named, args.source)


def read_rows(path: str, columns: Columns, args: argparse.Namespace, run: str | None = None) -> Iterator[Row]:
    """At least one row, or `InputError`."""
    if is_ledger(path):
        rows = ledger_rows(path, run or args.run)
    else:
        truths = frozenset(map(fold, columns.names("ground_truth")))
        rows = file_rows(path, Hints(columns.key_columns(), truths, args.encoding, args.decimal))
    first = next(rows, None)
    if first is None:
        raise InputError(f"{display_name(path)}: there are no rows.")
    yield first
    yield from rows
