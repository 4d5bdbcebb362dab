"""The arguments that several commands share, and the process's state while one of them runs."""

import argparse
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import fields
from typing import Any, TextIO

from reward_managers.files.columns import option_for
from reward_managers.files.data_file import DataFile
from reward_managers.files.names import NAMES


def add_reward_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the overrides and `--config`."""
    parser.add_argument(
        "overrides",
        nargs="*",
        default=[],
        metavar="OVERRIDE",
        help="a Hydra override with one of verl's keys, such as reward.custom_reward_function.path=my_reward.py",
    )
    parser.add_argument("--config", metavar="FILE", help="a YAML file with verl's keys, applied before the overrides")


def add_input_arguments(parser: argparse.ArgumentParser, *roles: str) -> None:
    """Add the options of a `DataFile`, with a column's flag for each of `roles`."""
    group = parser.add_argument_group("reading the input")
    group.add_argument("--source", metavar="NAME", help="one data_source for every row")
    for role in roles:
        usual = " or ".join(NAMES[role])
        text = f"the column with the {role.replace('_', ' ')} (default: {usual})"
        group.add_argument(option_for(role), metavar="NAME", help=text)
    group.add_argument(
        "--encoding", metavar="NAME", help="the encoding of the text (default: UTF-8, or as its byte-order mark says)"
    )
    group.add_argument("--decimal", choices=("point", "comma"), help="the decimal mark of a table's ground truths")
    group.add_argument("--run", metavar="NAME", help="which run of a ledger, if it holds several")


def add_right_at(parser: argparse.ArgumentParser) -> None:
    """Add `--right-at`."""
    parser.add_argument(
        "--right-at", type=float, default=1.0, metavar="ACC", help="the acc from which a response is right (default: 1)"
    )


def add_address_arguments(parser: argparse.ArgumentParser, port: int) -> None:
    """Add a server's `--host` and `--port`."""
    parser.add_argument(
        "--host",
        default="127.0.0.1",
        metavar="ADDRESS",
        help="the address to listen on; any but loopback needs a token in REWARD_MANAGERS_TOKEN (default: %(default)s)",
    )
    parser.add_argument(
        "--port", type=_port, default=port, metavar="N", help="the port; 0 picks a free one (default: %(default)s)"
    )


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 0 to 65535")
    return int(text)


def positive(text: str) -> int:
    """Parse a whole number above 0."""
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"must be a whole number above 0, not {text!r}")
    return int(text)


def data_file(path: str, args: argparse.Namespace) -> DataFile:
    """Return the input at `path`, to be read as the flags say."""
    return DataFile(path, **{field.name: vars(args).get(field.name) for field in fields(DataFile) if field.kw_only})


def reward_config(args: argparse.Namespace) -> tuple[Any, list[str | None]]:
    """Return the reward's config, and the files that it names, which no output may overwrite."""
    from reward_managers.config.overrides import compose
    from reward_managers.config.verl_keys import lookup

    config = compose(args.overrides, args.config)
    paths = (lookup(config, key) for key in ("reward.custom_reward_function.path", "reward.reward_kwargs.ledger"))
    return config, [args.config, *(str(path).removeprefix("file://") for path in paths if path)]


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """Exit by an exception on SIGTERM and SIGHUP, so that no draft is left. A signal that `nohup` ignores stays so."""
    with ExitStack() as stack:
        for number in (signal.SIGTERM, signal.SIGHUP) if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) is signal.SIG_DFL:
                stack.callback(signal.signal, number, signal.signal(number, lambda got, _: sys.exit(128 + got)))
        yield


@contextmanager
def reserved_stdout() -> Iterator[TextIO]:
    """Yield standard output for the caller alone. What anything else prints goes to standard error."""
    with ExitStack() as stack:
        stdout: TextIO = sys.stdout
        if sys.stdout is sys.__stdout__:
            stdout.flush()
            # Workers inherit the descriptor, so replacing `sys.stdout` is not enough.
            saved = os.dup(1)
            stdout = stack.enter_context(open(saved, "w", encoding="utf-8", errors="backslashreplace"))
            stack.callback(os.dup2, saved, 1)
            os.dup2(2, 1)
        stack.enter_context(redirect_stdout(sys.stderr))
        yield stdout
