"""Finds out what will work on this machine: the trainers, Hydra, the sandbox, a reward, a tokenizer and a ledger."""

import json
import re
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from http.client import HTTPException
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, NamedTuple

from packaging.specifiers import SpecifierSet

from reward_managers.config import Options, plain
from reward_managers.errors import ConfigError, RewardManagersError, require
from reward_managers.integrations.verl.versions import FIRST_VERSION_WITH, ManagerLookup, Verl, find_verl
from reward_managers.ledger.reader import check_writable
from reward_managers.rewards.loader import load_object
from reward_managers.rollouts.markers import REASONING, Markers
from reward_managers.rollouts.reasoning import ANALYSIS_CHANNEL
from reward_managers.rollouts.templates.learning import Learned
from reward_managers.rollouts.templates.reasoning import ABOUT_REASONING
from reward_managers.rollouts.tokens import TokenReader
from reward_managers.scoring.format_check import unreadable_calls, unreadable_reasoning
from reward_managers.scoring.scorer import Scorer, Setup
from reward_managers.types import Sample, Verdict
from reward_managers.verifiers.code.pool import sandbox_problem

# As in the extras of pyproject.toml.
SUPPORTED = {"verl": ">=0.5,<0.10", "trl": ">=1.2,<2", "vllm": ">=0.24,<1"}
_SECONDS = 20.0
_SERVER_TYPES = ("judge", "pairwise_judge", "rubric", "reward_model")
_LIST_GROUP = """
import os, hydra
from hydra.core.global_hydra import GlobalHydra
with hydra.initialize_config_dir(os.getcwd(), version_base=None):
    print(*GlobalHydra.instance().config_loader().get_group_options("reward_manager"))
"""


class Finding(NamedTuple):
    """One line of the report. A warning or a fault has its remedy in `text`."""

    subject: str
    state: Literal["ok", "absent", "warning", "fault"]
    text: str


def examine(
    options: Options,
    tokenizer: str | None = None,
    judges: Sequence[Mapping[str, Any]] = (),
    function: Mapping[str, Any] | None = None,
) -> Iterator[Finding]:
    """Check the machine, the `tokenizer`, the custom `function`, the `judges`, and what `options` names."""
    yield from _verl()
    yield _package("trl", "TRL")
    yield _package("vllm", "vLLM")
    yield _hydra()
    reward = plain([options.verifiers, options.group_reward])
    yield from dict.fromkeys(map(_sandbox, [*_specs_of(reward, ["code"])] or [{}]))
    if function and function.get("path"):
        yield _function(str(function["path"]), function.get("name") or "compute_score")
    if options.verifiers or options.group_reward:
        yield _verifiers(options)
    if tokenizer:
        yield from _tokenizer(tokenizer, options)
    if options.ledger:
        yield _ledger(options.ledger)
    for spec in [*judges, *_specs_of(reward, _SERVER_TYPES)]:
        replicas = spec["url"] if isinstance(spec.get("url"), list) else [spec.get("url")]
        yield from (_judge({**spec, "url": url}) for url in replicas)


def _verl() -> Iterator[Finding]:
    verl = find_verl()
    if verl is None:
        yield _absent("verl", "verl")
    elif verl.refusal:
        yield Finding("verl", "fault", verl.refusal)
    else:
        yield _supported_verl(verl)
        if (verl.folder / "trainer/ppo/v1").is_dir() and not find_spec("transfer_queue"):
            yield Finding("verl", "fault", "Its trainer needs TransferQueue. Run: pip install TransferQueue")
        if _trl_crashes(verl):
            remedy = "Install trl==1.2.0, or keep TRL in another environment."
            yield Finding("verl", "fault", f"Its actor imports a value head that this TRL lacks. {remedy}")


def _supported_verl(verl: Verl) -> Finding:
    found = f"{verl.version} in {verl.folder}."
    release = re.match(r"\d+(\.\d+)*", verl.version)
    if not (release and release[0] in SpecifierSet(SUPPORTED["verl"])):
        remedy = "Look for the line `reward-managers is active` at the start of a run, or install a tested version."
        return Finding("verl", "warning", f"{found} Only verl{SUPPORTED['verl']} is tested. {remedy}")
    if verl.manager_lookup is ManagerLookup.REGISTRY:
        lacks = f"{', '.join(FIRST_VERSION_WITH)} need a newer one"
        return Finding("verl", "ok", f"{found} Options go under reward_model.reward_kwargs; {lacks}.")
    return Finding("verl", "ok", f"{found} Options go under reward.reward_kwargs.")


def _trl_crashes(verl: Verl) -> bool:
    """Tell whether verl's actor imports TRL's value head, which the installed TRL has dropped."""
    patches, trl = verl.folder / "models/transformers/monkey_patch.py", find_spec("trl")
    if not (trl and trl.origin and patches.is_file() and b"from trl" in (source := patches.read_bytes())):
        return False
    folder = Path(trl.origin).parent
    at_top = b"AutoModelForCausalLMWithValueHead" in Path(trl.origin).read_bytes()
    return not (at_top or (b"trl.experimental.ppo" in source and (folder / "experimental/ppo").is_dir()))


def _package(package: str, name: str) -> Finding:
    try:
        version = metadata.version(package)
    except metadata.PackageNotFoundError:
        return _absent(name, package)
    if SpecifierSet(SUPPORTED[package]).contains(version, prereleases=True):
        return Finding(name, "ok", f"{version}.")
    needed = package + SUPPORTED[package]
    return Finding(
        name, "warning", f"{version}. Our {name} integration needs {needed}. To use it: pip install '{needed}'"
    )


def _absent(name: str, extra: str) -> Finding:
    return Finding(name, "absent", f"Not installed. To use it, run in your clone: pip install '.[{extra}]'")


def _hydra() -> Finding:
    # From an empty folder, since Hydra finds the plugin of a checkout that is the working directory.
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", _LIST_GROUP]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if "dapo" in done.stdout.split():
        return Finding("Hydra", "ok", "It finds the group `reward_manager` from any folder.")
    cause = "".join(f" ({line})" for line in done.stderr.strip().splitlines()[-1:])
    return Finding(
        "Hydra",
        "fault",
        f"It does not find the group `reward_manager`{cause}, so +reward_manager= would silently do nothing. "
        f"Install again, in your clone: {sys.executable} -m pip install -e .",
    )


def _sandbox(spec: Mapping[str, Any]) -> Finding:
    """Run one program where this spec of the `code` verifier would."""
    url, is_unsafe = spec.get("sandbox_fusion_url"), bool(spec.get("unsafe_no_sandbox"))
    if problem := None if url else sandbox_problem(confined=not is_unsafe):
        return Finding("sandbox", "fault", problem)
    program, tests = "```python\nprint(2 * int(input()))\n```", {"inputs": ["2\n"], "outputs": ["4\n"]}
    remedy = "docs/guides/code.md says what the sandbox needs, and how to use a SandboxFusion server instead."
    if url:
        remedy = f"Check that the SandboxFusion server at {url} is up."
    try:
        probe = {"type": "code", "sandbox_fusion_url": url, "unsafe_no_sandbox": is_unsafe}
        verdict = _score(probe, Sample("probe", program, tests))
    except RewardManagersError as error:
        return Finding("sandbox", "fault", f"{error} {remedy}")
    if verdict.score != 1:
        return Finding("sandbox", "fault", f"A right program failed ({verdict.cause or verdict.reason}). {remedy}")
    if is_unsafe and not url:
        return Finding("sandbox", "warning", "Programs run with all your rights. Remove unsafe_no_sandbox if you can.")
    return Finding("sandbox", "ok", f"A program ran {f'at {url}' if url else 'confined'}, and passed its test.")


def _function(path: str, name: str) -> Finding:
    try:
        load_object(path, name)
    except ConfigError as error:
        return Finding("function", "fault", f"{error} Check reward.custom_reward_function's path and name.")
    return Finding("function", "ok", f"{name} loads from {path}.")


def _verifiers(options: Options) -> Finding:
    try:
        Scorer.of(Setup(options, opens_ledger=False)).close()
    except RewardManagersError as error:
        return Finding("reward", "fault", str(error))
    return Finding("reward", "ok", "Its verifiers load, and their options are valid.")


def _tokenizer(name: str, options: Options) -> Iterator[Finding]:
    try:
        tokenizer = require("transformers", "tokenizer").AutoTokenizer.from_pretrained(name)
    except RewardManagersError as error:
        yield Finding("tokenizer", "fault", str(error))
    except Exception as error:  # a damaged file raises anything, even a bare Exception
        remedy = "Give a model's folder or hub name."
        yield Finding("tokenizer", "fault", f"{name} cannot be loaded ({_cause(error)}). {remedy}")
    else:
        learned = TokenReader.of(tokenizer, options).learned
        yield _reasoning(learned, list(tokenizer.get_added_vocab()), options.reasoning_markers)
        if example := learned.unreadable.get("calls"):
            yield Finding("tool calls", "warning", unreadable_calls(example))
        elif learned.call:
            output = f" A tool's output is {' ... '.join(learned.tool_output)}." if learned.tool_output else ""
            yield Finding("tool calls", "ok", f"A call is {learned.call!r}.{output}")


def _reasoning(learned: Learned, tokens: Sequence[str], markers: Markers | None) -> Finding:
    if learned.error:
        return Finding("tokenizer", "fault", f"Its chat template fails ({_cause(learned.error)}). Mend or replace it.")
    if example := learned.unreadable.get("reasoning"):
        return Finding("tokenizer", "fault", unreadable_reasoning(example))
    ends = f" A turn ends in {' or '.join(learned.ends)}." if learned.ends else ""
    families = [learned.reasoning, markers, *(pair for pair in REASONING if pair[1] in tokens)]
    families += [(ANALYSIS_CHANNEL, "<|end|>")] * ("<|channel|>" in tokens and not learned.reasoning)
    if found := [f"{pair[0] or 'the start'} ... {pair[1]}" for pair in dict.fromkeys(families) if pair]:
        note = " Its template opens the reasoning, so a response that never closes it has no answer."
        opens = note if learned.prompt_opens else ""
        return Finding("tokenizer", "ok", f"Reasoning is read between {', or '.join(found)}.{opens}{ends}")
    if unknown := [token for token in tokens if ABOUT_REASONING.search(token)]:
        return Finding(
            "tokenizer",
            "warning",
            f"{', '.join(unknown)} may mark reasoning, which would be graded as the reply. If so, set the option "
            "reasoning_markers=[OPENING,CLOSING].",
        )
    plain_text = "Those written as plain text are read."
    return Finding("tokenizer", "ok", f"It has no reasoning markers of its own. {plain_text}{ends}")


def _cause(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".partition("\n")[0]


def _ledger(ledger: str) -> Finding:
    try:
        check_writable(ledger)
    except RewardManagersError as error:
        return Finding("ledger", "fault", str(error))
    return Finding("ledger", "ok", f"A run can write to {ledger}.")


def _specs_of(spec: Any, types: Sequence[str]) -> Iterator[Mapping[str, Any]]:
    """Yield the parts of a verifier's spec that have one of these types."""
    if isinstance(spec, Mapping) and spec.get("type") in types:
        yield spec
    elif isinstance(spec, Mapping | list):
        for part in spec.values() if isinstance(spec, Mapping) else spec:
            yield from _specs_of(part, types)


def _judge(spec: Mapping[str, Any]) -> Finding:
    """Ask one question, once, with the spec's server, key and request."""
    url, is_chat = spec.get("url"), spec.get("type") != "reward_model"
    subject = "judge" if is_chat else "reward model"
    kept = ("url", "model", "api_key_env", *(["request"] if is_chat else ["chat", "label", "use_activation", "lowest"]))
    probe = {name: spec[name] for name in kept if spec.get(name) is not None}
    if spec.get("verdict"):  # a template asks for no JSON, so its server need not know how to give it
        probe["request"] = {**probe.get("request", {}), "response_format": None}
    remedy = "Check that the server is up, and its url, model and api_key_env (docs/guides/judges.md)."
    try:
        probe["model"] = probe.get("model") or _first_model(str(url))
        probe |= {"type": "judge" if is_chat else "reward_model", "retries": 0, "request_timeout": _SECONDS}
        verdict = _score(probe, Sample("probe", "It is 4.", "4", prompt="What is 2 + 2?"))
    except RewardManagersError as error:
        return Finding(subject, "fault", f"{error} {remedy}")
    if not verdict.has_reward:
        return Finding(subject, "fault", f"{url} gave no score ({verdict.cause}). {remedy}")
    if is_chat and verdict.score != 1:
        remedy = "Try a stronger model, and run `reward-managers audit` on it."
        return Finding(subject, "warning", f"{probe['model']} at {url} answers, but calls 2 + 2 = 4 wrong. {remedy}")
    return Finding(subject, "ok", f"{probe['model']} at {url} scored a right answer {verdict.score:g}.")


def _first_model(url: str) -> str:
    if not url.startswith(("http://", "https://")):
        raise ConfigError(f"{url} is not a URL such as http://localhost:8000/v1.")
    # Past any proxy, as the judge's own requests go.
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(f"{url.rstrip('/')}/models", timeout=_SECONDS) as reply:
            return str(json.load(reply)["data"][0]["id"])
    except (OSError, HTTPException, ValueError, LookupError, TypeError) as error:
        raise ConfigError(f"No model is named, and {url} does not list its own ({error}).") from error


def _score(spec: Mapping[str, Any], sample: Sample) -> Verdict:
    try:
        scorer = Scorer(verifiers={sample.data_source: spec}, compute_score_timeout=2 * _SECONDS)
    except ConfigError as error:  # its message names the probe's key, which the user never wrote
        raise ConfigError(re.sub(rf"\S*verifiers\.{sample.data_source}(\.|: )", "", str(error))) from error
    with scorer:
        return scorer.score([sample])[0]
