"""Each way in which rollouts reach a reward. All take `(cases, reward, tokenizer)` and return the rewards."""

import asyncio
import json
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import httpx
import yaml

from reward_managers import Sample, Scorer
from reward_managers.cli.main import main as command_line
from reward_managers.config.overrides import compose
from reward_managers.integrations.generation import Request, ScoredGenerator
from reward_managers.integrations.slime import SlimeReward
from reward_managers.integrations.swift import SwiftReward
from reward_managers.integrations.trl import ConfiguredReward
from tests.support.generation import ScriptedEngine
from tests.support.other_trainers import openrlhf_rollout, service, slime_args, slime_sample, swift_rewards
from tests.support.same_verdicts import EXTRA_INFO, GROUP_SIZE, LIMIT


class RewardFile(NamedTuple):
    """A reward as a user gives it: options in a file, and the manager and the ledger on the command line."""

    folder: Path
    options: dict
    manager: str

    @property
    def ledger(self):
        return self.folder / "ledger.db"

    @property
    def group_size(self):
        return GROUP_SIZE if "group_reward" in self.options else 1

    def config(self):
        """Write the file, and return its path followed by the overrides."""
        file = self.folder / "reward.yaml"
        file.write_text(yaml.safe_dump({"reward": {"reward_kwargs": self.options}}))
        return [str(file), f"reward_manager={self.manager}", f"reward.reward_kwargs.ledger={self.ledger}"]


def batch_of(cases, tokenizer):
    import torch

    from tests.support.batches import make_batch

    ids, masks = zip(*(case.tokens(tokenizer) for case in cases), strict=True)
    columns = {"truths": [case.truth for case in cases], "sources": [case.source for case in cases]}
    prompts = [case.prompt for case in cases]
    columns["raw_prompt"] = [[{"role": "user", "content": prompt}] for prompt in prompts]
    columns["extra_info"] = [EXTRA_INFO] * len(cases)
    batch = make_batch(tokenizer, list(ids), width=LIMIT, uid=[case.group for case in cases], **columns)
    asked = tokenizer(prompts, padding=True, padding_side="left", return_tensors="pt")
    answered = batch.batch["attention_mask"][:, -LIMIT:]
    batch.batch["prompts"] = asked["input_ids"]
    batch.batch["attention_mask"] = torch.cat([asked["attention_mask"], answered], dim=1)
    batch.batch["response_mask"] = torch.tensor([mask + [0] * (LIMIT - len(mask)) for mask in masks])
    return batch


def verl(protocol, cases, reward, tokenizer):
    from tests.support.batches import MANAGERS, score

    # A group's rows do not lie together in verl.
    order = sorted(range(len(cases)), key=lambda row: row % reward.group_size)
    file, *overrides = reward.config()
    with MANAGERS[reward.manager](config=compose(overrides, file), tokenizer=tokenizer) as manager:
        rewards, _ = score(manager, protocol, batch_of([cases[row] for row in order], tokenizer))
    return [rewards[order.index(row)].sum().item() for row in range(len(cases))]


def trl_trainer(cases, reward, tokenizer):
    """The real trainer, with a rollout that returns an `env_mask`."""
    from datasets import Dataset

    from recipes import trl_toy
    from tests.support.trl_runs import tiny_model

    size = reward.group_size
    firsts = cases[::size]

    def rollout(prompts, trainer):
        ids, masks = zip(*(case.tokens(tokenizer) for case in cases), strict=True)
        logprobs = [[0.0] * len(row) for row in ids]
        return {
            "prompt_ids": tokenizer(prompts)["input_ids"],
            "completion_ids": ids,
            "logprobs": logprobs,
            "env_mask": masks,
        }

    rows = [{"prompt": case.prompt, "data_source": case.source, "ground_truth": case.truth} for case in firsts]
    model = tiny_model(tokenizer)
    settings = {"num_generations_eval": size, "per_device_eval_batch_size": len(cases), "max_completion_length": LIMIT}
    with ConfiguredReward(reward.config()) as configured:
        data, config = Dataset.from_list(rows), trl_toy.config(str(reward.folder), **settings)
        trainer = trl_toy.GRPOTrainer(model, configured, config, data, data, tokenizer, rollout_func=rollout)
        trainer.model.eval()
        trainer._generate_and_score_completions([row for row in rows for _ in range(size)])
    return list(trainer._logs["rewards"]["reward"])


def trl_rewards_step(cases, reward, tokenizer):
    """The trainer's own step from completions to rewards. Before that, it fails on a completion with no tokens."""
    from recipes import trl_toy

    rows = [{"data_source": case.source, "ground_truth": case.truth, "extra_info": EXTRA_INFO} for case in cases]
    texts, ids = list(map(flat, cases)), [case.tokens(tokenizer)[0] for case in cases]
    with ConfiguredReward(reward.config(), tokenizer=tokenizer) as configured:
        config = trl_toy.config(str(reward.folder), max_completion_length=LIMIT)
        trainer = trl_toy.trainer(config, reward_funcs=configured)
        return trainer._calculate_rewards(rows, [case.prompt for case in cases], texts, ids)[:, 0].tolist()


def trl_messages(cases, reward, tokenizer):
    """As `AsyncGRPOTrainer` calls a reward: with parsed messages, and neither a mask nor a trainer."""
    opening = "{% if messages[-1].content.endswith('!') %}<think>{% endif %}"
    template = tokenizer.chat_template
    tokenizer.chat_template += opening
    try:
        with ConfiguredReward(reward.config(), tokenizer=tokenizer) as configured:
            return configured(
                [[{"role": "user", "content": "What is 3 + 4?" + "!" * case.opened}] for case in cases],
                [case.messages() for case in cases],
                [case.tokens(tokenizer)[0] for case in cases],
                data_source=[case.source for case in cases],
                ground_truth=[case.truth for case in cases],
            )
    finally:
        tokenizer.chat_template = template


def generator(cases, reward, tokenizer):
    def request(group):
        tokens = [case.tokens(tokenizer) for case in group]
        ending = ["length" if len(ids) == LIMIT else "stop" if ids else "abort" for ids, _ in tokens]
        # Plain values, since the function's worker gets them too, and an import would count against its deadline.
        script = [(ids, end, None, mask) for (ids, mask), end in zip(tokens, ending, strict=True)]
        first = group[0]
        return Request(tokenizer.encode(first.prompt), first.source, first.truth, EXTRA_INFO | {"script": script})

    async def main():
        scored, size = ScoredGenerator(ScriptedEngine(), tokenizer, reward.config()), reward.group_size
        try:
            return await asyncio.gather(
                *(scored.generate(request(cases[at : at + size])) for at in range(0, len(cases), size))
            )
        finally:
            await scored.aclose()

    return [paid for group in asyncio.run(main()) for paid in group.reward_scores]


def library(cases, reward, tokenizer):
    samples = [
        Sample(
            case.source, case.messages(), case.truth, prompt=case.prompt, group_id=case.group, truncated=case.cut_off
        )
        for case in cases
    ]
    counted = [replace(one, n_tokens=len(case.tokens(tokenizer)[0])) for one, case in zip(samples, cases, strict=True)]
    with Scorer.from_config(*reward.config()) as scorer:
        return [verdict.reward for verdict in scorer.score(counted)]


def flat(case):
    """Text, with a tool's output in its tags."""
    texts = [f"\n<tool_response>{text}</tool_response>\n" if at % 2 else text for at, text in enumerate(case.turns)]
    return "".join(texts) + " x" * LIMIT * case.cut_off


def chat(case):
    return case._replace(turns=(*case.turns[:-1], case.turns[-1] + " x" * LIMIT * case.cut_off)).messages()


def score_command(form, cases, reward, tokenizer):
    given, scored = reward.folder / "rows.jsonl", reward.folder / "scored.jsonl"
    rows = [
        {
            "data_source": case.source,
            "prompt": case.prompt,
            "response": form(case),
            "ground_truth": case.truth,
            "uid": case.group,
            "extra_info": EXTRA_INFO,
        }
        for case in cases
    ]
    given.write_text("\n".join(map(json.dumps, rows)))
    flags = ["-o", str(scored), "--tokenizer", tokenizer.name_or_path, "--config", *reward.config()]
    assert command_line(["score", str(given), *flags]) == 0
    return [json.loads(line)["reward"] for line in scored.read_text().splitlines()]


def slime_hook(cases, reward, tokenizer):
    samples = []
    for case in cases:
        (ids, mask), group = case.tokens(tokenizer), [one.group for one in cases].index(case.group)
        samples.append(slime_sample(tokenizer, case.prompt, ids, case.truth, case.source, mask, group, case.cut_off))
    with closing(SlimeReward(reward.config())) as hook:
        return asyncio.run(hook(slime_args(tokenizer, group_rm=True), samples))


def swift_plugin(cases, reward, tokenizer):
    """ms-swift puts a template's opening marker at the start of the completion."""

    def row(case):
        texts = ["<think>" * case.opened + case.turns[0], *case.turns[1:]]
        turns = [{"role": "tool" if at % 2 else "assistant", "content": text} for at, text in enumerate(texts)]
        one_each = [case._replace(turns=(text,)).tokens(tokenizer)[0] for text in case.turns[::2]]
        return {
            "messages": [{"role": "user", "content": "What is 3 + 4?"}, *turns],
            "response_token_ids": one_each,
            "finish_reason": "length" if case.cut_off else "stop",
            "prompt_id": case.group,
            "data_source": case.source,
            "solution": case.truth,
        }

    return swift_rewards(partial(SwiftReward, reward.config(), tokenizer=tokenizer), list(map(row, cases)))


def served(ask, cases, reward, tokenizer):
    _, *overrides = reward.config()
    with service("--tokenizer", tokenizer.name_or_path, *overrides, **reward.options) as server:
        return ask(server.url, cases, tokenizer)


def by_batch_route(url, cases, tokenizer):
    samples = [
        {
            "data_source": case.source,
            "prompt": case.prompt,
            "response": chat(case),
            "ground_truth": case.truth,
            "group_id": case.group,
        }
        for case in cases
    ]
    reply = httpx.post(f"{url}/v1/score", json={"samples": samples}, timeout=120, trust_env=False)
    return [verdict["reward"] for verdict in reply.json()["verdicts"]]


def by_slimes_route(url, cases, tokenizer):
    def ask(case):
        body = {"prompt": case.prompt, "response": flat(case) + "<|im_end|>" * (not case.cut_off), "label": case.truth}
        return httpx.post(f"{url}/slime/{case.source}", json=body, timeout=120, trust_env=False).json()

    return list(map(ask, cases))


def by_openrlhf(url, cases, tokenizer):
    def ask(case):
        ids = tokenizer.encode(flat(case) + "<|im_end|>" * (not case.cut_off))
        return openrlhf_rollout(f"{url}/openrlhf/{case.source}", tokenizer, case.prompt, case.truth, ids)["reward"]

    return list(map(ask, cases))
