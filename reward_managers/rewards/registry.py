"""The `@verifier` decorator, and the types that it has registered: ours, the user's, and installed packages'."""

import inspect
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from typing import Annotated, Any, TypeVar, get_origin, get_type_hints

from pydantic import create_model

from reward_managers.config import Settings
from reward_managers.errors import ConfigError
from reward_managers.rewards.base import GroupReward
from reward_managers.types import Sample

logger = logging.getLogger(__name__)

STRUCTURES = ("builtin", "function", "sum", "cascade")
"""The types that only choose, load or combine others."""

ENTRY_POINTS = "reward_managers.verifiers"
# A spec keeps these for itself, so they would never reach a function.
_GROUP_KEYS = "type isolation sources"
_VERIFIER_KEYS = (
    "type isolation weight gate optional ground_truth threshold range cosine_length cutoff_score cutoff_penalty"
)
TargetT = TypeVar("TargetT", bound=Callable[..., Any])


@dataclass(frozen=True)
class Declaration:
    """What `@verifier` was told, kept on the function. `sources` maps each name or pattern to the options for it."""

    name: str
    is_group: bool
    sources: Mapping[str, Mapping[str, Any]]
    min_score: float
    form_only: bool
    check_ground_truth: Callable[[Sample], str | None] | None
    examples: Callable[[Sample], tuple[Sequence[str], Sequence[str]] | None] | None
    extract_answer: Callable[[Sample], str | None] | None


_types: dict[tuple[str, bool], Any] = {}


def verifier(
    name: str,
    *,
    sources: Iterable[str] | Mapping[str, Mapping[str, Any]] = (),
    min_score: float = 0.0,
    form_only: bool = False,
    check_ground_truth: Callable[[Sample], str | None] | None = None,
    examples: Callable[[Sample], tuple[Sequence[str], Sequence[str]] | None] | None = None,
    extract_answer: Callable[[Sample], str | None] | None = None,
) -> Callable[[TargetT], TargetT]:
    """Register a function of a `Sample` as the verifier `name`, or one of `samples, verdicts` as a group reward.

    A verifier returns a number, a bool or a `Score`, and may be async. Its keyword-only parameters are its options.

    Args:
        sources: The data sources, or patterns, that it grades with no configuration.
        min_score: Its score for a wrong answer, which a failure gets too.
        form_only: It grades form and not correctness, so a sum's `acc` leaves it out.
        check_ground_truth: A function of a sample that says what is wrong with its ground truth, or returns None.
            `audit` calls it, and a sum takes its `acc` from a part that has one.
        examples: A function of a sample that returns a list of right replies and a list of wrong ones, for `audit`.
        extract_answer: A function of a sample that returns its answer as text, so that a vote needs no ground truth.
    """
    if not isinstance(name, str):
        raise ConfigError('@verifier needs the name of the type, as in @verifier("brevity").')
    names = [sources] if isinstance(sources, str) else sources
    served = dict(names) if isinstance(names, Mapping) else {source: {} for source in names}

    def register(target: TargetT) -> TargetT:
        is_group = issubclass(target, GroupReward) if _is_our_class(target) else _takes_a_group(name, target)  # type: ignore[arg-type]
        hooks = (check_ground_truth, examples, extract_answer)
        if is_group and (served or min_score or form_only or any(hooks)):
            raise ConfigError(f"{name!r} takes samples and verdicts, so it is a group reward, which has only a name.")
        known = _types.get((name, is_group))
        if name in STRUCTURES or (known and is_built_in(known) and not is_built_in(target)):
            raise ConfigError(f"{name!r} is a built-in verifier type. Give yours another name.")
        options_of(target)
        # A notebook's cell may run again, and a file be loaded twice, so a later definition wins.
        if known and known.__module__ != target.__module__ and _file_of(known) != _file_of(target):
            logger.warning("The verifier %r of %s replaces that of %s.", name, target.__module__, known.__module__)
        target.declaration = Declaration(name, is_group, served, min_score, form_only, *hooks)  # type: ignore[attr-defined]
        _types[name, is_group] = target
        return target

    return register


def declaration_of(target: Any) -> Declaration | None:
    """Return what `@verifier` put on a function or a class, if anything."""
    declaration = getattr(target, "declaration", None)
    return declaration if isinstance(declaration, Declaration) else None


def registered_types(is_group: bool = False) -> dict[str, Any]:
    """Return the function or class of every verifier type, or of every group reward, by its name."""
    _load_entry_points()
    return {name: target for (name, for_group), target in _types.items() if for_group == is_group}


def options_of(target: Any) -> type[Settings]:
    """Return the options of a registered type. A function's are its keyword-only parameters."""
    if _is_our_class(target):
        return target.Options  # type: ignore[no-any-return]
    try:
        hints = get_type_hints(target, include_extras=True)
    except NameError as error:
        raise ConfigError(f"The annotations of the verifier {target!r} cannot be read: {error}") from error
    parameters = inspect.signature(target).parameters
    # Python 3.10 wraps a hint in `Optional` where the default is None, which would hide its `Field` from pydantic.
    hints |= {name: part.annotation for name, part in parameters.items() if get_origin(part.annotation) is Annotated}
    fields: dict[str, Any] = {
        name: (hints.get(name, Any), ... if part.default is part.empty else part.default)
        for name, part in parameters.items()
        if part.kind is part.KEYWORD_ONLY
    }
    return create_model("Options", __base__=Settings, **fields)


def is_built_in(target: Any) -> bool:
    """Tell whether a function or a class is this package's own, and not just a wrapper that has taken its name."""
    return str(getattr(target, "__module__", "")).startswith("reward_managers.") and not hasattr(target, "__wrapped__")


def _is_our_class(target: Any) -> bool:
    return isinstance(target, type) and is_built_in(target)


def _file_of(target: Any) -> str | None:
    return getattr(getattr(target, "__code__", None), "co_filename", None)


def _takes_a_group(name: str, function: Callable[..., Any]) -> bool:
    parameters = inspect.signature(function).parameters.values()
    inputs = [part for part in parameters if part.kind is not part.KEYWORD_ONLY]
    is_group = [part.name for part in inputs] == ["samples", "verdicts"]
    if len(inputs) != 1 and not is_group:
        raise ConfigError(
            f"The verifier {name!r} must take a Sample, and its options after a `*`: (sample, *, limit=5). "
            "A group reward takes (samples, verdicts)."
        )
    for part in parameters:
        if part not in inputs and part.name in (_GROUP_KEYS if is_group else _VERIFIER_KEYS).split():
            raise ConfigError(f"Every verifier has the option {part.name!r}. Rename that parameter of {name!r}.")
    return is_group


@cache
def _load_entry_points() -> None:
    for entry in entry_points(group=ENTRY_POINTS):
        try:
            loaded = entry.load()
        except Exception as error:
            raise ConfigError(
                f"The installed verifier {entry.name!r} ({entry.value}) raised {type(error).__name__}: {error}. "
                "Mend or uninstall its package."
            ) from error
        if callable(loaded):
            if declaration := declaration_of(loaded):
                _types.setdefault((entry.name, declaration.is_group), loaded)
            else:
                verifier(entry.name)(loaded)
