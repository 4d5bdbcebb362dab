"""Say what will work on this machine, and how to mend what will not."""

import argparse

from reward_managers.cli.arguments import add_reward_arguments
from reward_managers.errors import ConfigError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.epilog = (
        "It checks verl, TRL, vLLM, Hydra's search path and the sandbox. Given a reward, it also loads it, "
        "and asks each of its judges one question. It exits 1 on a fault. Run it on a worker node too."
    )
    parser.add_argument("--tokenizer", metavar="NAME", help="a model's folder or hub name: show its reasoning markers")
    parser.add_argument(
        "--ledger", metavar="LEDGER", help="a SQLite path or a daemon's URL: check that a run can write"
    )
    parser.add_argument("--judge", metavar="URL", help="an OpenAI-compatible server: ask it one question")
    parser.add_argument(
        "--judge-model", metavar="NAME", help="the model to ask (default: the first that the server lists)"
    )
    add_reward_arguments(parser)


def run(args: argparse.Namespace) -> int:
    """Print each finding as it is made. Return 1 if one is a fault."""
    from reward_managers.config.overrides import compose
    from reward_managers.config.verl_keys import lookup, options_from_config
    from reward_managers.display import printable
    from reward_managers.tools.doctor import examine

    if args.judge_model and not args.judge:
        raise ConfigError("--judge-model needs --judge URL.")
    config = compose(args.overrides, args.config)
    options = options_from_config(config, {"ledger": args.ledger})
    function = lookup(config, "reward.custom_reward_function")
    judges = [{"type": "judge", "url": args.judge, "model": args.judge_model}] if args.judge else []
    faults = 0
    for subject, state, text in examine(options, args.tokenizer, judges, function):
        faults += state == "fault"
        print(f"{state.upper() if state in ('warning', 'fault') else state:9}{subject}: {printable(text)}", flush=True)
    return 1 if faults else 0
