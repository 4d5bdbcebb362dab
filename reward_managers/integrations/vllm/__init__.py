"""A Ray actor that generates with vLLM and scores what it generates."""

from reward_managers.errors import require

require("ray", "vllm")

from reward_managers.integrations.generation import Request  # noqa: E402
from reward_managers.integrations.vllm.actor import GenerationActor  # noqa: E402
from reward_managers.integrations.vllm.client import stream  # noqa: E402
from reward_managers.integrations.vllm.engine import VLLMEngine  # noqa: E402

__all__ = ["GenerationActor", "Request", "VLLMEngine", "stream"]
