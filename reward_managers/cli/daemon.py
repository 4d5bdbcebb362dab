"""Serve a ledger to many nodes, to agents in any language, and to a browser."""

import argparse

from reward_managers.cli.arguments import add_address_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument(
        "--db",
        default=["ledger.db"],
        nargs="+",
        metavar="FILE",
        help="the ledgers to serve together, created if absent (default: ledger.db)",
    )
    add_address_arguments(parser, 8765)


def run(args: argparse.Namespace) -> int:
    """Serve until interrupted."""
    from reward_managers.ledger.server.daemon import serve

    serve(args.db, args.host, args.port)
    return 0
