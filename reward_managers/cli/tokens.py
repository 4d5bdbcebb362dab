"""A response as the trainer would have seen it: so many tokens, decoded."""

from collections.abc import Sequence

from reward_managers.errors import ConfigError, require


class Tokens:
    def __init__(self, name: str, skip_special_tokens: bool) -> None:
        transformers = require("transformers", "tokenizer")
        try:
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        except (OSError, ValueError) as error:
            raise ConfigError(f"--tokenizer {name} cannot be loaded: {str(error).splitlines()[0]}") from None
        added = self._tokenizer.added_tokens_decoder
        special = {*self._tokenizer.all_special_ids, *(number for number, token in added.items() if token.special)}
        self._skipped = {number: self._tokenizer.convert_ids_to_tokens(number) for number in special}
        self._skip_special_tokens = skip_special_tokens

    def measure(self, texts: Sequence[str]) -> list[tuple[str, int]]:
        """Each text, less the special tokens that decoding would drop, and its length with them."""
        # The tokenizer refuses a lone surrogate, which JSON allows.
        valid = [text.encode(errors="replace").decode() for text in texts]
        rows = self._tokenizer(valid, add_special_tokens=False, verbose=False)["input_ids"]
        return [(self._as_decoded(text, ids), len(ids)) for text, ids in zip(texts, rows, strict=True)]

    def _as_decoded(self, text: str, ids: Sequence[int]) -> str:
        if self._skip_special_tokens:
            for number in self._skipped.keys() & ids:
                text = text.replace(self._skipped[number], "")
        return text
