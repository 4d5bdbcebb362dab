"""Chooses a verb, and turns whatever ends it into one message and an exit status."""

import argparse
import io
import os
import sys
from collections.abc import Sequence

from reward_managers.errors import ConfigError, InputError, MissingExtraError, RewardManagersError
from reward_managers.version import __version__

_PROGRAM = "reward-managers"
# Each is a module of this package with `add_arguments(parser)` and `run(args)`.
VERBS = {
    "score": "Score the responses in a file or a ledger.",
    "audit": "Look for faults and hacks in a reward, before training on it.",
    "diff": "Compare two scorings of the same rollouts.",
    "filter": "Copy a training file without the prompts that are always, or never, solved.",
    "serve": "Serve a reward over HTTP, to OpenRLHF, slime and any other client.",
    "daemon": "Serve a ledger of rollouts over HTTP.",
    "check": "Check that a run's rollouts have rewards and traces.",
    "doctor": "Say what will work on this machine, and how to mend what will not.",
}
# What a shell reports for a process that SIGINT or SIGPIPE ended.
_INTERRUPTED = 130
_PIPE_CLOSED = 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Return 0 when done, 1 if a check, an audit or scoring failed, and 2 for bad input."""
    words = list(sys.argv[1:] if argv is None else argv)
    verb = _main_parser().parse_args(words[:1]).verb
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Model text may hold any character, and the terminal's encoding may not.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        args = verb_parser(verb).parse_intermixed_args(words[1:])
        status: int = args.command(args)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        print(f"{_PROGRAM} {verb}: interrupted", file=sys.stderr)
        return _INTERRUPTED
    except BrokenPipeError:
        # Python flushes standard output again at exit, which would print a traceback.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except (RewardManagersError, OSError) as error:
        print(f"{_PROGRAM} {verb}: error: {error}", file=sys.stderr)
        return 2 if isinstance(error, ConfigError | InputError | MissingExtraError) else 1


def _main_parser() -> argparse.ArgumentParser:
    verbs = "\n".join(f"  {verb:8}{summary}" for verb, summary in VERBS.items())
    parser = argparse.ArgumentParser(
        prog=_PROGRAM,
        usage="%(prog)s [-h] [--version] COMMAND ...",
        description=f"The reward layer for LLM reinforcement learning.\n\ncommands:\n{verbs}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    parser.add_argument("verb", metavar="COMMAND", choices=VERBS, help="see `%(prog)s COMMAND --help`")
    return parser


def verb_parser(verb: str) -> argparse.ArgumentParser:
    """Return a command's parser. Its arguments carry the function that runs it, as `command`."""
    # Only now, so that `--help` and `--version` load nothing.
    from reward_managers.cli import audit, check, daemon, diff, doctor, filter, score, serve

    modules = (score, audit, diff, filter, serve, daemon, check, doctor)
    module = dict(zip(VERBS, modules, strict=True))[verb]
    # A script's abbreviation would break with the next flag that starts alike.
    parser = argparse.ArgumentParser(prog=f"{_PROGRAM} {verb}", description=VERBS[verb], allow_abbrev=False)
    module.add_arguments(parser)
    parser.set_defaults(command=module.run)
    return parser
