"""A model on a server that turns a request into a result. Equal requests are sent once."""

import hashlib
import json
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

from reward_managers.rewards.base import Runtime, Verifier
from reward_managers.rewards.reuse import Reuse
from reward_managers.verifiers.judges.limits import Deadline
from reward_managers.verifiers.judges.service import Route, Service, ServiceOptions
from reward_managers.verifiers.judges.text import MediaWarning

T = TypeVar("T")
_TOKEN_COUNTS = ("prompt_tokens", "completion_tokens")


class ModelOptions(ServiceOptions):
    """`judge`, `rubric`, `pairwise_judge` and `reward_model` take these."""

    strip_think: bool = True
    """Hide the policy's reasoning from the model. With false, your own question is also asked of a rollout that has
    only reasoning."""
    reuse: bool | None = None
    """Send equal requests once, among a scorer's last 16,384. On by default at temperature 0 or with a `seed`. Turn it
    off if the model changes during the run."""


class Model(Generic[T]):
    """One route of a model's server. `repeatable` says that equal requests get equal replies."""

    def __init__(self, options: ModelOptions, service: Service, route: Route, repeatable: bool = True) -> None:
        self.service = service
        self.media = MediaWarning(options.model)
        self.reuse = Reuse[T](f"requests to {options.model}")
        self._name, self._route = options.model, route
        self._reuses = repeatable if options.reuse is None else options.reuse

    async def ask(
        self,
        body: Mapping[str, Any],
        read: Callable[[Any], T],
        runtime: Runtime,
        reply_tokens: int = 0,
        deadline: Deadline | None = None,
    ) -> T:
        """Send a request, and return what `read` makes of the reply. Only a reply that it can read is reused."""

        async def send() -> T:
            reply = await self.service.post(self._route, {"model": self._name, **body}, runtime, reply_tokens, deadline)
            runtime.judge_usage.update(calls=1, **_tokens(reply))
            return read(reply)

        if not self._reuses:
            return await send()
        runtime.count_time(0.0)  # waiting for an equal request is queueing
        return await self.reuse.once(hashlib.sha256(json.dumps(body).encode()).digest(), send)

    async def aclose(self) -> None:
        """Close the connections, and log the share of requests that was saved."""
        self.reuse.report()
        await self.service.aclose()


class ModelVerifier(Verifier):
    """A verifier that asks a model on a server. Its constructor takes its options and the `Service`."""

    needs_prompt = calls_server = True
    model: Model[Any]

    @classmethod
    def from_options(cls, options: ModelOptions, builder: Any) -> Verifier:
        """Build a verifier that shares its connections and quota with the scorer's others on the same server."""
        return cls(options, Service.shared(options, builder.shared))  # type: ignore[call-arg]

    async def aclose(self) -> None:
        """Close the connections."""
        await self.model.aclose()


def _tokens(reply: Any) -> dict[str, int]:
    match reply:
        case {"usage": dict(usage)}:
            return {name: usage[name] for name in _TOKEN_COUNTS if type(usage.get(name)) is int}
    return {}
