"""A task and a model small enough to learn it from reward alone in a minute: sums of two numbers up to 2."""

from itertools import product
from pathlib import Path
from typing import Any

from recipes.prepare_data import verl_row, write_parquet

SOURCE = "toy/addition"
_PROBLEMS = list(product(range(3), repeat=2))
_TRAIN_COPIES = 128
# A boxed answer is one token, so that a model with random weights is sometimes right.
_WORDS = ["<end>", "<pad>", "+", "=", "0", "1", "2", *(rf"\boxed{{{total}}}" for total in range(5))]


def build_tokenizer() -> Any:
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    words = Tokenizer(models.WordLevel({word: number for number, word in enumerate(_WORDS)}, unk_token="<pad>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    template = "{% for message in messages %}{{ message.content }} {% endfor %}"
    return PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<end>", pad_token="<pad>", chat_template=template)


def build_model() -> Any:
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=len(_WORDS),
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
        max_position_embeddings=64,
        initializer_range=0.1,
        bos_token_id=None,
        eos_token_id=_WORDS.index("<end>"),
        pad_token_id=_WORDS.index("<pad>"),
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = LlamaForCausalLM(config)
    # Prompts differ inside from the start, while every token is about as likely as any other.
    model.lm_head.weight.data *= 0.2
    return model


def write(folder: Path) -> None:
    """Write `model/`, `train.parquet` and `val.parquet`. Both files hold the same nine problems."""
    from transformers.utils.logging import disable_progress_bar

    disable_progress_bar()
    build_tokenizer().save_pretrained(folder / "model")
    build_model().save_pretrained(folder / "model")
    for name, copies in (("train", _TRAIN_COPIES), ("val", 1)):
        rows = [verl_row(SOURCE, f"{a} + {b} =", str(a + b), row) for row, (a, b) in enumerate(_PROBLEMS * copies)]
        write_parquet(rows, folder / f"{name}.parquet")
