"""Serve a reward over HTTP, to OpenRLHF, slime and any other client."""

import argparse
import logging
import os
from contextlib import closing

from reward_managers.cli.arguments import add_address_arguments, add_reward_arguments, positive, reward_config

logger = logging.getLogger(__name__)

_DEFAULT_LEDGER = "ledger.db"
_TIME_TO_REPLY = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add_reward_arguments(parser)
    add_address_arguments(parser, 8766)
    parser.add_argument(
        "--tokenizer", metavar="NAME", help="the policy's tokenizer, for its format and for lengths in tokens"
    )
    parser.add_argument(
        "--deadline",
        type=positive,
        default=100,
        metavar="SECONDS",
        help="the time in which OpenRLHF and slime get a reward, waiting included (default: %(default)s)",
    )
    parser.add_argument(
        "--backlog",
        type=positive,
        default=16_384,
        metavar="N",
        help="the most samples to hold at once (default: %(default)s)",
    )


def run(args: argparse.Namespace) -> int:
    """Serve until interrupted, and then finish the requests that have come."""
    from reward_managers.config.verl_keys import reward_kwargs
    from reward_managers.ledger.server.listener import Listener
    from reward_managers.scoring.scorer import Setup
    from reward_managers.service.app import create_app
    from reward_managers.service.scoring import Service

    config, _ = reward_config(args)
    setup = Setup.from_config(config, None, {})
    if "ledger" not in reward_kwargs(config):
        if os.access(os.curdir, os.W_OK):
            setup = setup.with_options({"ledger": _DEFAULT_LEDGER})
        else:
            logger.warning("Nothing is recorded, since this folder cannot be written. Set reward.reward_kwargs.ledger.")
    with (
        closing(Listener(args.host, args.port)) as listener,
        closing(Service(setup, args.tokenizer, args.deadline, args.backlog)) as service,
    ):
        ledger = f"the ledger {service.recorder.ledger}" if service.recorder else "no ledger"
        listener.serve(create_app(service, listener), f"Serving, with {ledger},", args.deadline + _TIME_TO_REPLY)
    return 0
