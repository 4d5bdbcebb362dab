"""Rewards computed beside an async engine, while it goes on generating."""

from reward_managers.errors import GenerationError
from reward_managers.integrations.generation.generator import ScoredGenerator
from reward_managers.integrations.generation.types import Completion, Engine, Request, ScoredGroup

__all__ = ["Completion", "Engine", "GenerationError", "Request", "ScoredGenerator", "ScoredGroup"]
