"""A tokenizer and an engine whose output a test dictates."""

import asyncio

from reward_managers.integrations.generation import Completion, Request, ScoredGenerator

EOS = 0


class Letters:
    """One token for each character."""

    eos_token_id = EOS

    def encode(self, text, **_):
        return [ord(character) for character in text]

    def decode(self, ids, skip_special_tokens=False):
        return "".join(("" if skip_special_tokens else "<eos>") if token == EOS else chr(token) for token in ids)

    def batch_decode(self, rows, **settings):
        return [self.decode(ids, **settings) for ids in rows]


def said(text):
    return Completion([*Letters().encode(text), EOS], "stop")


def request(*completions, truth="yes", source="quiz", **fields):
    """The engine's script travels in the extra info: completions or their fields, or an async function."""
    return Request([1, 2, 3], source, truth, {"script": completions}, **fields)


class ScriptedEngine:
    def __init__(self):
        self.started = 0

    def n_samples(self, request):
        return len(request.extra_info["script"])

    async def generate(self, request):
        self.started += 1
        script = request.extra_info["script"]
        await asyncio.sleep(0)
        if callable(script[0]):
            return await script[0]()
        return [Completion(*entry) if isinstance(entry, tuple) else entry for entry in script]


class ScriptedActor:
    """A generation actor around an engine other than vLLM."""

    def __init__(self, tokenizer, reward=(), **options):
        self.generator = ScoredGenerator(ScriptedEngine(), tokenizer, reward, **options)

    async def generate(self, request):
        return await self.generator.generate(request)

    async def close(self):
        await self.generator.aclose()
