"""A reward model on vLLM's `/classify`."""

import json
import math
from functools import partial
from typing import Annotated, Any

from pydantic import Field, model_validator

from reward_managers.rewards.base import Grade, Runtime
from reward_managers.rewards.registry import verifier
from reward_managers.types import Sample, Score, Status
from reward_managers.verifiers.judges.model import Model, ModelOptions, ModelVerifier
from reward_managers.verifiers.judges.service import Service
from reward_managers.verifiers.judges.text import chat_messages, escape_control_tokens, has_reply, policy_text


class RewardModelOptions(ModelOptions):
    """The options of `reward_model`."""

    chat: bool = True
    """Send messages, for the model's own chat template. With false, send the prompt and the policy's turns as one
    text."""
    label: Annotated[int, Field(ge=0)] | None = None
    """The index of the output to use, if the model has several."""
    use_activation: bool = True
    """Apply vLLM's sigmoid or softmax. False gives raw outputs, and needs `lowest`."""
    lowest: float | None = None
    """The score of a failure, by default 0. Lower outputs are raised to it."""

    @model_validator(mode="after")
    def _has_a_floor(self) -> "RewardModelOptions":
        if not self.use_activation and self.lowest is None:
            raise ValueError("raw outputs have no floor, so a failure could pay better than a bad answer. Set lowest.")
        return self


@verifier("reward_model")
class RewardModel(ModelVerifier):
    """Scores by the model's output for the prompt and the response, but at least `lowest`."""

    Options = RewardModelOptions
    model: Model[float]

    def __init__(self, options: RewardModelOptions, service: Service) -> None:
        self.options = options
        self.min_score = options.lowest or 0.0
        self.model = Model[float](options, service, _route)

    def grade(self, sample: Sample) -> Grade:
        return partial(self._classify, sample)

    async def _classify(self, sample: Sample, runtime: Runtime) -> Score:
        """Send the rollout as chat messages or, with `chat` off, as one text."""
        options = self.options
        if options.strip_think and not has_reply(sample):
            return Score(self.min_score, reason=sample.no_answer_reason)
        self.model.media.check(sample)
        body: dict[str, Any] = {"use_activation": options.use_activation}
        if options.chat:
            body["messages"] = chat_messages(sample, options.strip_think)
        else:
            prompt, response = sample.prompt_text, policy_text(sample, options.strip_think)
            body["input"] = escape_control_tokens(f"{prompt}\n\n{response}" if prompt else response)
        output = max(self.min_score, await self.model.ask(body, self._read, runtime))
        return Score(output, reason="model_score" if output < self.max_score else None)

    def _read(self, reply: Any) -> float:
        failure = self.model.service.failure
        match reply:
            case {"data": [{"probs": [_, *_] as outputs}]}:
                label = self.options.label
                if len(outputs) > 1 if label is None else label >= len(outputs):
                    raise failure(Status.ERROR, f"has {len(outputs)} labels", "Set label to the index of the good one.")
                output = outputs[label or 0]
                if type(output) not in (int, float) or not math.isfinite(output):
                    raise failure(Status.INVALID, "sent no finite number", json.dumps(output))
                if self.options.use_activation and not 0 <= output <= 1:
                    hint = f"{output}. For raw outputs, set use_activation=false and lowest."
                    raise failure(Status.INVALID, "sent no probability", hint)
                return float(output)
        raise failure(Status.ERROR, "did not send a classification", json.dumps(reply))


def _route(path: str) -> str:
    return f"{path.removesuffix('/classify').removesuffix('/v1')}/classify"
