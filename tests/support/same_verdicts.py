"""Rollouts that every trainer must give the same verdicts, with the numbers worked out by hand."""

from typing import NamedTuple

LIMIT = 160
"""The length limit, in tokens. A rollout that is `cut_off` is padded up to it, and the others are far shorter."""
CALL = '<tool_call>{"name": "add", "arguments": {"a": 3, "b": 4}}</tool_call>'


class Rollout(NamedTuple):
    """`turns` alternate between the policy and a tool. With `opened`, the prompt ends in `<think>`."""

    turns: tuple[str, ...]
    reward: float
    reason: str | None = None
    source: str = "plain"
    status: str = "ok"
    opened: bool = False
    cut_off: bool = False
    group: str = "none"
    truth: str = "7"
    acc: float | None = None
    eos: bool = True

    @property
    def prompt(self):
        return "What is 3 + 4?\n" + ("<think>" if self.opened else "")

    def tokens(self, tokenizer):
        """The response's ids and its mask. Each of the policy's turns ends in EOS, if it has one and is not cut off."""
        ids, mask = [], []
        for position, text in enumerate(self.turns):
            by_policy = position % 2 == 0
            piece = tokenizer.encode(text if by_policy else f"\n{text}\n", add_special_tokens=False)
            if self.cut_off and position == len(self.turns) - 1:
                piece += tokenizer.encode(" x", add_special_tokens=False)[-1:] * (LIMIT - len(ids) - len(piece))
            elif by_policy and self.eos:
                piece.append(tokenizer.eos_token_id)
            ids += piece
            mask += [int(by_policy)] * len(piece)
        return ids, mask

    def messages(self):
        """The response as a chat server returns it, with `reasoning_content` and `tool_calls`."""
        messages = []
        for position, text in enumerate(self.turns):
            if position % 2:
                messages.append({"role": "tool", "content": text})
                continue
            message = {"role": "assistant", "content": text.removesuffix(CALL)}
            if text.startswith("<think>") or (self.opened and not position):
                thought, _, reply = message["content"].removeprefix("<think>").partition("</think>")
                message |= {"reasoning_content": thought, "content": reply}
            if text.endswith(CALL):
                call = {"name": "add", "arguments": {"a": 3, "b": 4}}
                message["tool_calls"] = [{"type": "function", "function": call}]
            messages.append(message)
        return messages


def thinking_tokenizer(folder):
    """SmolLM2's tokenizer with `<think>` and `</think>` as special tokens, saved in `folder`."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    tokenizer.add_tokens(["<think>", "</think>"], special_tokens=True)
    tokenizer.save_pretrained(folder)
    return AutoTokenizer.from_pretrained(folder)


TURN_OPTIONS = {
    "max_resp_len": LIMIT,
    "verifiers": {
        "plain": "math",
        "gated": {"parts": {"task": "math", "format": {"type": "format", "gate": True}}},
    },
}
ASKS = f"<think>I will add.</think>{CALL}"
TURN_CASES = [
    Rollout((r"<think>Perhaps \boxed{6}. No.</think>\boxed{7}",), 1),
    Rollout((r"<think>It is \boxed{7}.</think>I cannot say.",), 0, "no_answer"),
    Rollout((r"Perhaps \boxed{6}. No.</think>\boxed{7}",), 1, opened=True),
    Rollout((r"Maybe \boxed{7}. But",), 0, "unfinished_reasoning", opened=True, cut_off=True),
    Rollout((ASKS, r"\boxed{7}", "<think>Odd.</think>I give up."), 0, "no_answer"),
    Rollout((rf"<think>Easy.</think>\boxed{{7}} {CALL}", r"\boxed{9}", "<think>Odd.</think>Done."), 1),
    Rollout((rf"<think>Easy.</think>\boxed{{7}} {CALL}", r"\boxed{9}"), 1),
    Rollout((rf"<think>Easy.</think>\boxed{{7}} {CALL}", "9", r"<think>So.</think>\boxed{9}"), 0, "wrong_answer"),
    Rollout((ASKS, "7", r"<think>Good.</think>\boxed{7}"), 1, source="gated"),
    Rollout((r"\boxed{7}",), 0, "gate:format", source="gated"),
]


def by_rank(samples, verdicts):
    """A user's group reward: how many of the group's rollouts scored lower."""
    return [sum(other.score < verdict.score for other in verdicts) for verdict in verdicts]


def flaky(sample):
    """Scores a reply that is a number as that number, and fails on any other."""
    return float(sample.reply)


def group_options(judge_url):
    """The options for `GROUP_CASES`. The server at `judge_url` must answer with `model_server.prefers_longer`."""
    return {
        "max_resp_len": LIMIT,
        "verifiers": {
            "vote": "math",
            "brief": "math",
            "judged": "math",
            "ranked": {"type": "function", "path": __file__, "name": "flaky", "signature": "sample"},
        },
        "group_reward": [
            {"type": "majority_vote", "sources": "vote"},
            {"type": "length", "weight": 0.5, "sources": "brief"},
            {"type": "pairwise_judge", "url": judge_url, "model": "judge", "sources": "judged"},
            {"path": __file__, "name": "by_rank", "sources": "ranked"},
        ],
    }


def _group(source, *rows, truth="7"):
    return [
        Rollout((text,), reward, source=source, status=status, group=source, truth=truth, acc=acc)
        for text, reward, acc, status in ((*row, "ok")[:4] for row in rows)
    ]


GROUP_SIZE = 4
# Text, reward and `acc`. Each " x" is one token.
GROUP_CASES = [
    *_group("vote", (r"\boxed{1/2}", 1, 0), (r"\boxed{7}", 0, 1), (r"\boxed{0.5}", 1, 0), ("No idea.", 0, 0)),
    *_group(
        "brief",
        (r"So \boxed{7}", 1.25, 1),
        (r"So x x \boxed{7}", 1.0, 1),
        (r"So x x x x \boxed{8}", -0.25, 0),
        (r"So x \boxed{8}", 0, 0),
    ),
    *_group(
        "judged",
        (r"So x \boxed{8}", 0.5, 0),
        (r"So \boxed{7}", 0, 1),
        (r"So x x \boxed{7}", 1, 1),
        (r"So x \boxed{8}", 0.5, 0),
    ),
    *_group("ranked", ("0.5", 1, 0.5), ("0.25", 0, 0.25), ("none", 0, 0, "error"), ("1", 2, 1)),
]


EXTRA_INFO = {"worth": 0.25}


def misbehave(data_source, solution_str, ground_truth, extra_info):
    while solution_str == "loop":
        pass
    return {"nan": float("nan"), "fine": extra_info["worth"]}[solution_str]


FAILURE_OPTIONS = {
    "max_resp_len": LIMIT,
    "overlong_buffer_cfg": {"enable": True, "len": 8, "penalty_factor": 1.0},
    "compute_score_timeout": 4,
    "verifiers": {
        "math_dapo": {"type": "builtin", "cutoff_penalty": 0.5},
        "mine": {"type": "function", "path": __file__, "name": "misbehave", "lowest": -2},
    },
}
# Each is alone in its group. " x" and a line break are one token each, and "Answer: 7" is four.
FAILURE_CASES = [
    Rollout((text,), reward, source=source, status=status, group=str(row), eos=False)
    for row, (source, text, status, reward) in enumerate(
        [
            ("math_dapo", "Answer: 7", "ok", 1.0),
            ("math_dapo", "Answer: 8", "ok", -1.0),
            ("math_dapo", "", "empty", 0.0),
            ("math_dapo", " x" * (LIMIT - 9) + "\nAnswer: 7", "ok", 1 - 4 / 8),
            ("math_dapo", " x" * (LIMIT - 5) + "\nAnswer: 7", "ok", 1 - 0.5 - 8 / 8),
            ("mine", "fine", "ok", 0.25),
            ("mine", "", "empty", 0.0),
            ("mine", "nan", "invalid", -2.0),
            ("mine", "loop", "timeout", -2.0),
            ("mine", "unknown", "error", -2.0),
            ("mine", " x" * (LIMIT - 6), "error", -2 - 2 / 8),
        ]
    )
]
