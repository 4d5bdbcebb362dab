"""Finds the rollouts that were stopped before the response limit: by the model's context, or by the tool loop."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from reward_managers.config.verl_keys import lookup
from reward_managers.integrations.verl.managers.handoff import MASK_COLUMN, OUT_OF_BUDGET, STOP_COLUMN, has_turns
from reward_managers.integrations.verl.managers.tensors import BatchTokens, Response
from reward_managers.rollouts.tokens import TokenReader
from reward_managers.types import Sample

_STOPPED = ("length", "abort", "aborted")
_ONE_TURN_LOOP, _TOOL_LOOP = "single_turn_agent", "tool_agent"


class Cutoffs:
    """The limits of one run. `config` may be None."""

    def __init__(self, config: Any, tokenizer: Any, reader: TokenReader) -> None:
        rollout = lookup(config, "actor_rollout_ref.rollout")
        context = lookup(rollout, "max_model_len") or _positions(lookup(config, "actor_rollout_ref.model"), tokenizer)
        # SGLang keeps one position free.
        self._context = context - (lookup(rollout, "name") in ("sglang", None)) if context else None
        self._default_loop = lookup(rollout, "agent.default_agent_loop") or (_ONE_TURN_LOOP if rollout else None)
        self._is_multi_turn = bool(lookup(rollout, "multi_turn.enable"))
        self._runs_tools = lookup(rollout, "multi_turn.max_assistant_turns") != 1
        self._reader = reader

    def stopped_early(
        self, sample: Sample, columns: Mapping[str, Any], tokens: BatchTokens, row: int, response: Response
    ) -> bool:
        """Tell whether a row that is below the response limit did not end by itself."""
        reason = columns[STOP_COLUMN][row] if STOP_COLUMN in columns else None
        if reason == OUT_OF_BUDGET:
            return True
        is_open = self._reader.is_cut_off(response.ids, 1)
        if is_open and self._engine_stopped((_stated_reason(columns, row), reason), tokens, row, sample):
            return True
        # Where the hook has watched the tool loop, there is nothing to infer.
        if MASK_COLUMN in columns or not self._runs_tools:
            return False
        return self._ran_tool_loop(columns, row) and _awaits_a_tool(sample)

    def _ran_tool_loop(self, columns: Mapping[str, Any], row: int) -> bool:
        if "agent_name" in columns:
            return bool(columns["agent_name"][row] == _TOOL_LOOP)
        if self._default_loop == _ONE_TURN_LOOP:  # a data set may name another loop, and verl does not pass that on
            return self._is_multi_turn or has_turns(columns, row)
        return bool(self._default_loop == _TOOL_LOOP)

    def _engine_stopped(self, reasons: Sequence[Any], tokens: BatchTokens, row: int, sample: Sample) -> bool:
        """Decide on a response without an end token. For vLLM, verl says `completed` also at a limit."""
        for reason in reasons:
            if isinstance(reason, str) and reason in (*_STOPPED, "stop"):
                return reason != "stop"
        room = self._context - (sample.n_tokens or 0) if self._context else math.inf
        return tokens.longest_prompt >= room and tokens.prompt_length(row) >= room


def _stated_reason(columns: Mapping[str, Any], row: int) -> Any:
    """Return the `stop_reason` that a user's agent loop has put in its extra fields, which become a batch's columns."""
    fields = columns["tool_extra_fields"][row] if "tool_extra_fields" in columns else None
    if isinstance(fields, Mapping):
        return fields.get("stop_reason")
    return columns["stop_reason"][row] if "stop_reason" in columns else None


def _awaits_a_tool(sample: Sample) -> bool:
    """Tell whether the last turn has a call, which verl's loop answers unless it is malformed or a budget is spent."""
    return any(_is_well_formed(call) for turn in sample.turns[-1:] for call in turn.tool_calls)


def _is_well_formed(call: str) -> bool:
    try:
        parsed = json.loads(call)
    except (ValueError, RecursionError):
        return call.lstrip().startswith("<function=")
    return isinstance(parsed, dict) and {"name", "arguments"} <= parsed.keys()


def _positions(model: Any, tokenizer: Any) -> int | None:
    """Return the model's `max_position_embeddings`, which verl takes for a `max_model_len` of null."""
    described = [lookup(model, "override_config"), lookup(model, "override_config.model_config")]
    names = (lookup(model, "hf_config_path"), lookup(model, "path"), getattr(tokenizer, "name_or_path", None))
    described.append(
        next(filter(None, (_model_config(name) for name in names if name and isinstance(name, str))), None)
    )
    keys = ("max_position_embeddings", "text_config.max_position_embeddings", "n_positions")
    return next(filter(None, (lookup(settings, key) for settings in described for key in keys)), None)


def _model_config(name: str) -> Any:
    """Read `config.json` from a folder or from the hub's cache. None where this node has no such file."""
    from transformers.utils import cached_file

    try:
        path = cached_file(str(Path(name).expanduser()), "config.json", local_files_only=True)
    except (OSError, ValueError):
        return None
    return json.loads(Path(path).read_bytes()) if path else None
