"""A data set whose rollouts are written out, so that a real trainer's rewards and advantages are known beforehand.

Validation replays the cases that every host shares. Training repeats one batch with failures, tools and turn rewards.
"""

from pathlib import Path

import pandas
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from reward_managers import Score
from tests.support.same_verdicts import ASKS, CALL, GROUP_CASES, GROUP_SIZE, LIMIT, TURN_CASES, Rollout

ESTIMATORS = ["grpo", "rloo", "reinforce_plus_plus", "gae", "gae", "grpo"]
"""One for each step. Nothing survives the fifth, and the sixth has one reward apart from its failures."""
ALL_FAIL, CONSTANT = 5, 6
IDLE_RANK = 2
"""The step in which the second of two workers gets only excluded rows."""
TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
WRONG_CALL = CALL.replace("4}", "6}")


def graded(sample):
    """Scores a reply that is a number as that number. Its keys vary, in name and in type."""
    words = sample.reply.split()
    if words[0] == "turns":
        return Score(1.0, turn_rewards=[float(word) for word in words[1:]])
    value = float(words[0])
    note = "high" if value > 0.5 else 0
    return {"score": value, "reward": 9.0, f"said_{len(words)}_words": True, "note": note, "declared": note}


def _numbers(*texts):
    def rollout(text):
        if text in ("fail", "nan"):
            return Rollout((text,), 0, source="graded", status="error" if text == "fail" else "invalid")
        return Rollout((text.rstrip("…"),), float(text.split()[0]), source="graded", cut_off=text.endswith("…"))

    return [rollout(text) for text in texts]


# In these, verl's ToolAgentLoop runs the tool, so `turns` are the policy's alone. It adds the call's two numbers.
TOOL_SAYS_IT = Rollout((ASKS, "I give up."), 0)
TOOL_CONTRADICTS = Rollout((rf"\boxed{{7}} {WRONG_CALL}", "Done."), 1)
ENDS_ON_TOOL = Rollout((rf"It is \boxed{{7}} {WRONG_CALL}", ""), 1)
FUNCTION_ENDS_ON_TOOL = Rollout((f"0.75 {CALL}", ""), 0.75, source="graded")
TURN_REWARDS = Rollout((CALL, "turns 0.25 0.5"), 1.75, source="graded")
WRONG_COUNT = Rollout((CALL, "turns 0.25"), 0, source="graded", status="invalid")
LONE = _numbers("fail", "0.125", "nan", "fail")
WITH_TOOLS = [
    [TOOL_SAYS_IT, TOOL_CONTRADICTS, ENDS_ON_TOOL, Rollout((ASKS, r"So \boxed{7}"), 1)],
    [FUNCTION_ENDS_ON_TOOL, TURN_REWARDS, WRONG_COUNT, *_numbers("0 x")],
]
MIXED = [_numbers("fail", "1", "0.25 x x", "0"), _numbers("1 x", "0.5 …", "0", "nan"), LONE, _numbers(*["fail"] * 4)]
BATCHES = [
    *[[*MIXED, *WITH_TOOLS]] * 4,
    [_numbers("fail", "nan", "fail", "fail")] * 6,
    [_numbers("0.5", "fail", "0.5 x", "0.5 x x")] * 6,
    [*MIXED, *WITH_TOOLS],
]
VALIDATION = [
    *([case] * GROUP_SIZE for case in TURN_CASES),
    *(GROUP_CASES[start : start + GROUP_SIZE] for start in range(0, len(GROUP_CASES), GROUP_SIZE)),
    _numbers("1", "0", "1 x", "0 x x"),
]
GROUPS = [*(group for batch in BATCHES for group in batch), *VALIDATION]
"""A row's `extra_info["index"]` is its place in here."""
FIRST_VALIDATION = len(GROUPS) - len(VALIDATION)


def build_tokenizer():
    from transformers import PreTrainedTokenizerFast

    words = Tokenizer(models.BPE())
    words.pre_tokenizer, words.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    texts = [text for group in GROUPS for rollout in group for text in (rollout.prompt, *rollout.turns)]
    special = ["<|im_end|>", "<|im_start|>", "<pad>", "<think>", "</think>"]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    learner = trainers.BpeTrainer(special_tokens=special, initial_alphabet=alphabet, show_progress=False)
    words.train_from_iterator([*texts, "user assistant tool"], learner)
    return PreTrainedTokenizerFast(
        tokenizer_object=words, eos_token=special[0], pad_token="<pad>", chat_template=TEMPLATE
    )


def write(folder: Path):
    from transformers import LlamaConfig, LlamaForCausalLM

    tokenizer = build_tokenizer()
    tokenizer.save_pretrained(folder / "model")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = LlamaConfig(vocab_size=len(tokenizer), max_position_embeddings=2 * LIMIT, eos_token_id=0, **sizes)
    LlamaForCausalLM(config).save_pretrained(folder / "model")
    rows = [
        {
            "data_source": group[0].source,
            "prompt": [{"role": "user", "content": f"{index}. {group[0].prompt}"}],
            "reward_model": {"ground_truth": group[0].truth},
            "agent_name": "with_tools" if group in WITH_TOOLS else "replay",
            "extra_info": {"index": index},
        }
        for index, group in enumerate(GROUPS)
    ]
    pandas.DataFrame(rows[:FIRST_VALIDATION]).to_parquet(folder / "train.parquet")
    pandas.DataFrame(rows[FIRST_VALIDATION:]).to_parquet(folder / "val.parquet")
