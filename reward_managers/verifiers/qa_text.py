"""Reduces a short answer to the words that matter, and compares two of them."""

import re
import unicodedata
from collections import Counter
from itertools import accumulate

Words = tuple[str, ...]

# These scripts have no spaces, so each character is a word.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_PLAIN = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ı": "i", "æ": "ae", "œ": "oe", "&": " and ", "\u2044": "/"}
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-")
    | dict.fromkeys("‘’ʼʻ`", "'")
)
_ACCENTS = re.compile("(?<=[a-zα-ω])[\u0300-\u036f]+")
_FRACTION_SIGN = re.compile("(?=[¼-¾⅐-⅞])")
_IN_NUMBERS = re.compile(r"(?<=\d),(?=\d{3}(?!\d))|[$£€¥](?=\d)")
# Not the A of N.A.S.A. or of vitamin A.
_ARTICLE = re.compile(r"\bthe\b|(?<![\w.'-])an?\.?(?=\s)")
# Python's \w lacks combining marks, which are the vowels of Indic scripts.
_LETTER = rf"(?:[^\W\d_{_UNSPACED}]|[\u0300-\u036f\u0900-\u0963\u0970-\u0dff])"
_WORD = re.compile(
    rf"(?:(?<![\w-])-)?(?:(?<![\w.])\.)?\d+(?:[./]\d+)*"  # a number, with its sign, point and fraction bar
    rf"|[{_UNSPACED}]"
    rf"|{_LETTER}+(?:'{_LETTER}+)*(?:(?:\+\+?|#)(?!\w))?"  # C, C++ and C# differ
)
_NUMBER_WORDS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen twenty"
)
_DIGITS = {word: str(number) for number, word in enumerate(_NUMBER_WORDS.split())}
# Plurals, possessives, demonyms and gerunds. Any ending would find Niger in Nigeria.
_ENDINGS = ("s", "es", "n", "ns", "ing")
_SHORTEST_STEM = 4


def words(text: str) -> Words:
    """Without case, accents, articles and punctuation, unless nothing else would be left."""
    if not text.isascii():
        text = unicodedata.normalize("NFKD", _FRACTION_SIGN.sub(" ", text)).casefold()
        text = unicodedata.normalize("NFC", _ACCENTS.sub("", text))
    text = _IN_NUMBERS.sub("", text.lower().translate(_PLAIN)).strip()
    found = _WORD.findall(_ARTICLE.sub(" ", text)) or _WORD.findall(text)
    return tuple([_DIGITS.get(word, word).replace("'", "") for word in found] or text.split())


def exact(answer: Words, target: Words) -> float:
    return float("".join(_pieces(answer)) == "".join(_pieces(target)))


def substring(answer: Words, target: Words) -> float:
    """Whether the target is a run of whole words of the answer, up to spacing and the ending of its last word."""
    pieces = _pieces(answer)
    text, edges = "".join(pieces), set(accumulate(map(len, pieces), initial=0))
    forms = [form for form in _inflected(target) if form in text]
    return float(any(at + len(form) in edges and text.startswith(form, at) for form in forms for at in edges))


def f1(answer: Words, target: Words) -> float:
    shared = sum((Counter(answer) & Counter(target)).values())
    return exact(answer, target) or 2 * shared / (len(answer) + len(target))


def _pieces(parts: Words) -> list[str]:
    """Joined, these ignore the spaces between letters, and keep `1 2` apart from `12`."""
    return [f"{word};" if word[-1].isdigit() else word for word in parts]


def _inflected(target: Words) -> set[str]:
    whole = "".join(_pieces(target))
    if len(target[-1]) < _SHORTEST_STEM or not target[-1].isalpha():
        return {whole}
    stem = whole.removesuffix("s") if len(target[-1]) > _SHORTEST_STEM else whole
    return {stem, *(form + ending for form in (whole, stem) for ending in _ENDINGS)}
