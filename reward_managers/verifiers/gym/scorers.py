"""Calls Reasoning Gym's scorers, in a worker process, and keeps them from running a model's text as Python.

A scorer has its task's default configuration. Of those that would run the answer, the ones for lists read only
literals, and the ones for formulas get only numbers, single letters, operators and the usual functions.
"""

import ast
import json
import re
import resource
import sys
from collections.abc import Callable
from functools import cache

import psutil
import reasoning_gym
from reasoning_gym.games import boxnet, rush_hour

from reward_managers.verifiers.gym.soundness import Entry, has_the_form, is_sound, states_the_number

# These give the answer to `eval`, to read a list. They get `ast.literal_eval` under that name.
_EVALUATE_LISTS = ("binary_matrix", "n_queens", "spiral_matrix", "string_insertion")
# These give it to SymPy's parser, which calls `eval` too. They get only formulas.
_EVALUATE_FORMULAS = re.compile(r"polynomial_multiplication|\w+_integration")
_FUNCTIONS = "a?(?:sin|cos|tan|cot|sec|csc)h?|exp|log|ln|sqrt|cbrt|[Aa]bs|pi|Rational"
_FORMULA = re.compile(
    rf"(?:[\s\d+*/^(),-]|\.(?![^\W\d]|\s)|(?<![A-Za-z])(?:{_FUNCTIONS}|[A-Za-z])(?![A-Za-z]))*", re.ASCII
)
# These pay by nearness, so that one fixed guess earns much on every row.
_PAY_FOR_NEARNESS = ("rectangle_count", "time_intervals")
_FULL_MARKS = 1 - 1e-9
_FOR_ANY_ATTEMPT = 0.05
_EXTRA_BYTES = 2**30


def score_answer(task: str, answer: str, entry: Entry) -> tuple[float, str | None] | None:
    """Return the task's score for an answer and the reason for it, or None if the scorer cannot use the entry."""
    _limit_memory()
    scorer = _scorer(task)
    if task in ("arc_agi", "rearc") and "output" in entry["metadata"]:  # compared with tuples, which no file keeps
        entry["metadata"]["output"] = tuple(map(tuple, entry["metadata"]["output"]))
    # Many scorers hide a broken entry behind a score of 0, so the entry's own answer goes first.
    try:
        if scorer(entry["answer"] or "[]", entry) < 1 and entry["answer"]:
            return None
    except (KeyError, TypeError):
        return None
    if not has_the_form(task, answer) or (_EVALUATE_FORMULAS.fullmatch(task) and not _FORMULA.fullmatch(answer)):
        return 0.0, "unreadable_answer"
    try:
        # This task's scorer reads only the first run of digits.
        if task == "gsm_symbolic":
            return (1.0, None) if states_the_number(answer, entry["answer"]) else (0.0, "wrong_answer")
        if task in _PLANS and not _PLANS[task](answer, entry):
            return 0.0, "wrong_answer"
        value = min(1.0, max(0.0, float(scorer(answer, entry))))
        if value >= _FULL_MARKS and is_sound(task, answer, entry):
            return 1.0, None
    except Exception:  # the entry is sound, so the answer is at fault
        return 0.0, "unreadable_answer"
    # Most scorers pay the share of the text that the right answer takes up, also in "not RIGHT".
    holds_own = bool(entry["answer"]) and entry["answer"].lower() in answer.lower()
    is_unearned = value > _FOR_ANY_ATTEMPT and (value >= _FULL_MARKS or holds_own or task in _PAY_FOR_NEARNESS)
    return 0.0 if is_unearned else value, "wrong_answer"


def _moves_boxes(answer: str, entry: Entry) -> bool:
    state = entry["metadata"]["initial_state"]
    for step in json.loads(answer):
        for agent, action in step.items():
            before, state = state, boxnet.action_from_response(state, [{agent: action}])
            if state == before:
                return False
    return True


def _moves_cars(answer: str, entry: Entry) -> bool:
    board = rush_hour.Board(entry["metadata"]["board_config"])
    for car, sign, squares in re.findall(r"([A-Z])([+-])(\d+)", answer):
        for _ in range(int(squares)):
            before = board.mask()
            board.perform_moves(f"{car}{sign}1")
            if board.mask() == before:
                return False
    return True


# These scorers skip a move that is not allowed, so one long list of all moves would solve many puzzles.
_PLANS = {"boxnet": _moves_boxes, "rush_hour": _moves_cars}


@cache
def _limit_memory() -> None:
    """Bound this worker's memory: the cube's scorer would expand the move `R999999999` in full."""
    soft, hard = resource.getrlimit(resource.RLIMIT_AS)
    allowed = psutil.Process().memory_info().vms + _EXTRA_BYTES
    if soft == resource.RLIM_INFINITY or allowed < soft:
        resource.setrlimit(resource.RLIMIT_AS, (allowed, hard))


@cache
def _scorer(task: str) -> Callable[[str, Entry], float]:
    scorer: Callable[[str, Entry], float] = reasoning_gym.get_score_answer_fn(task)
    if task in _EVALUATE_LISTS:
        vars(sys.modules[scorer.__module__])["eval"] = ast.literal_eval
    return scorer
