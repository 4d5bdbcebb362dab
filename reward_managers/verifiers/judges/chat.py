"""Asks a model on an OpenAI-compatible server for its verdicts."""

import asyncio
import json
from collections.abc import Coroutine, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from pydantic import Field, field_validator, model_validator
from typing_extensions import Self

from reward_managers.rewards.base import Runtime
from reward_managers.types import MAX_EXPLANATION_CHARS, Sample, Status
from reward_managers.verifiers.judges.criteria import Criterion
from reward_managers.verifiers.judges.limits import Deadline
from reward_managers.verifiers.judges.model import Model, ModelOptions
from reward_managers.verifiers.judges.prompts import BuiltInPrompt, Question, Request, TemplatePrompt
from reward_managers.verifiers.judges.service import Service
from reward_managers.verifiers.judges.template import ROW_VARIABLES, Template, read_template
from reward_managers.verifiers.judges.text import has_reply, policy_text, shortened
from reward_managers.verifiers.judges.verdict import Ruling, VerdictOptions, VerdictPattern

T = TypeVar("T")
_LENGTH_FIELDS = ("max_completion_tokens", "max_tokens")
_REPLY_TOKENS, _TOKENS_PER_CRITERION = 1024, 128
# OpenAI's word, and those of TGI, Together and Anthropic. Some servers give none.
_NORMAL_ENDS = ("stop", "eos_token", "stop_sequence", "eos", "end_turn", "none")


class ChatOptions(ModelOptions):
    """`judge`, `rubric` and `pairwise_judge` take these, beside the options of every server."""

    must_show: ClassVar[tuple[str, ...]] = ("response",)
    may_show: ClassVar[tuple[str, ...]] = ROW_VARIABLES

    instructions: str | None = None
    """Your question, inside the built-in prompt."""
    template: str | None = None
    """Your own user message, in sandboxed Jinja. It needs `verdict`."""
    template_file: Path | None = None
    """A file that holds the template."""
    system: str | None = None
    """A system message to go with the template, also in Jinja."""
    verdict: VerdictOptions | None = None
    """How to read the reply to a template."""
    request: dict[str, Any] = Field(default_factory=dict)
    """Fields to merge into each request, which starts with `temperature: 0`, `max_tokens: 1024` and, without a
    template, a `response_format`. Null removes a field, and `max_completion_tokens` replaces `max_tokens`."""

    def lacks_reply(self, sample: Sample) -> bool:
        """Tell whether there is nothing to grade. A user's own question may be about the reasoning alone."""
        wants_reasoning = not self.strip_think and (self.instructions or self.verdict)
        return not wants_reasoning and not has_reply(sample)

    def templates(self) -> dict[str, Template]:
        """Return the user's messages by role, or raise `ValueError`."""
        sources = {"system": ("system", self.system), "user": ("template", self.template)}
        if self.template_file is not None:
            sources["user"] = (str(self.template_file), read_template(self.template_file))
        templates = {}
        for role, (name, source) in sources.items():
            if source is not None:
                try:
                    templates[role] = Template(source, (*self.must_show, *self.may_show))
                except ValueError as error:
                    raise ValueError(f"in {name}, {error}") from None
        return templates

    @field_validator("request")
    @classmethod
    def _leaves_the_protocol(cls, request: dict[str, Any]) -> dict[str, Any]:
        for name in request.keys() & {"messages", "model", "stream", "n"}:
            raise ValueError(f"cannot set {name!r}.")
        for name in _LENGTH_FIELDS:
            if not isinstance(request.get(name), int | None):
                raise ValueError(f"{name} must be a whole number.")
        return request

    @model_validator(mode="after")
    def _prompt_is_whole(self) -> Self:
        given = [name for name in ("instructions", "template", "template_file") if getattr(self, name) is not None]
        if len(given) > 1:
            raise ValueError(f"set {given[0]} or {given[1]}, not both.")
        if self.template is None and self.template_file is None:
            if self.system is not None or self.verdict:
                raise ValueError("system and verdict need a template. The built-in prompt takes instructions.")
            return self
        shown = {name for template in self.templates().values() for name in template.variables}
        for name in self.must_show:
            if name not in shown:
                hint = " To read a file, set template_file." if self.template and " " not in self.template else ""
                raise ValueError(f"the template must show {{{{ {name} }}}}, in two pairs of braces.{hint}")
        if self.verdict is None:
            example = """{pattern: 'Decision: (\\w+)', scores: {"Yes": 1, "No": 0}}"""
            raise ValueError(f"a template needs verdict, which says how to read the reply, such as {example}.")
        return self


class ChatJudge(Model[Sequence[Ruling]]):
    """Puts one question to a chat model, about any number of texts. A template takes the place of `question`."""

    def __init__(self, options: ChatOptions, service: Service, question: Question, scale: int | None = None) -> None:
        self._settings = {"temperature": 0} | options.request
        # Equal requests to a model that samples are separate draws.
        repeatable = self._settings["temperature"] == 0 or self._settings.get("seed") is not None
        super().__init__(options, service, _route, repeatable)
        self._prompt: BuiltInPrompt | TemplatePrompt = BuiltInPrompt(question)
        if options.verdict:
            self._prompt = TemplatePrompt(options.templates(), VerdictPattern(options.verdict, scale))
        self._strip_think = options.strip_think

    def shown(self, sample: Sample) -> str:
        """Return what the judge is to read of a rollout."""
        return self._prompt.defuse(policy_text(sample, self._strip_think))

    async def judge(
        self,
        sample: Sample,
        responses: Mapping[str, str],
        runtime: Runtime,
        deadline: Deadline,
        criteria: Sequence[Criterion] = (),
    ) -> Sequence[Ruling]:
        """Make one call about `responses`, which come from `shown`. Return one ruling, or one for each criterion."""
        self.media.check(sample)
        request = self._prompt.request(sample, responses, criteria)
        limit = None if self._settings.get("max_completion_tokens") else _REPLY_TOKENS
        fields = {"max_tokens": limit and max(limit, _TOKENS_PER_CRITERION * len(criteria))} | request.body
        body = {name: value for name, value in (fields | self._settings).items() if value is not None}
        reply_tokens = next((body[name] for name in _LENGTH_FIELDS if name in body), 0)
        return await self.ask(body, partial(self._read, request), runtime, reply_tokens, deadline)

    def _read(self, request: Request, reply: Any) -> list[Ruling]:
        match reply:
            case {"choices": [{"message": message} as choice]}:
                self._check_end(str(choice.get("finish_reason") or None).lower())
            case _:
                raise self.service.failure(Status.ERROR, "did not send a chat completion", json.dumps(reply))
        content = _reply_text(message.get("content") if isinstance(message, dict) else None)
        rulings = []
        for ruling in request.read(content):
            if ruling is None:
                said = shortened(content, 280) or json.dumps(message)
                raise self.service.failure(Status.INVALID, "gave no readable verdict", said)
            words = shortened(ruling.explanation, MAX_EXPLANATION_CHARS).encode(errors="replace").decode()
            rulings.append(ruling._replace(explanation=self.service.without_key(words)))
        return rulings

    def _check_end(self, reason: str) -> None:
        """Refuse a reply that did not finish normally: a verdict in it may be a draft."""
        if reason == "length":
            field = "max_completion_tokens" if self._settings.get("max_completion_tokens") else "max_tokens"
            raise self.service.failure(Status.INVALID, "ran out of tokens", f"Raise the judge's request.{field}.")
        if reason not in _NORMAL_ENDS:
            broke = reason in ("abort", "error")
            status = Status.ERROR if broke else Status.INVALID
            raise self.service.failure(status, "did not finish its reply", f"finish_reason is {reason!r}", broke)


async def all_of(calls: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Make all calls at once. The first failure ends the others."""
    tasks = [asyncio.create_task(call) for call in calls]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


def _route(path: str) -> str:
    return f"{path.removesuffix('/chat/completions') or '/v1'}/chat/completions"


def _reply_text(content: Any) -> str:
    """Return a reply's content, which may be a list of parts, without the parts that are reasoning."""
    parts: Sequence[Any] = content if isinstance(content, list) else [content]
    spoken = (part for part in parts if not isinstance(part, dict) or part.get("type") in (None, "text", "output_text"))
    texts = (part.get("text") if isinstance(part, dict) else part for part in spoken)
    return "".join(text for text in texts if isinstance(text, str))
