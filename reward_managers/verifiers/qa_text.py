"""Reduces a short answer to the words that matter, and compares two of them."""

import re
import unicodedata
from collections import Counter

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
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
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


def words(text: str) -> Words:
    """Without case, accents, articles and punctuation, unless nothing else would be left."""
    if not text.isascii():
        text = unicodedata.normalize("NFKD", _FRACTION_SIGN.sub(" ", text)).casefold()
        text = unicodedata.normalize("NFC", _ACCENTS.sub("", text))
    text = _THOUSANDS.sub("", text.lower().translate(_PLAIN))
    found = [_DIGITS.get(word, word).replace("'", "") for word in _WORD.findall(text)]
    # A last "a" is a name, as in vitamin A.
    kept = [word for at, word in enumerate(found, 1) if word != "the" and (word not in ("a", "an") or at == len(found))]
    return tuple(kept or found or text.split())


def exact(answer: Words, target: Words) -> float:
    return float(_joined(answer) == _joined(target))


def substring(answer: Words, target: Words) -> float:
    return float(f" {' '.join(target)} " in f" {' '.join(answer)} ")


def f1(answer: Words, target: Words) -> float:
    shared = sum((Counter(answer) & Counter(target)).values())
    return exact(answer, target) or 2 * shared / (len(answer) + len(target))


def _joined(parts: Words) -> str:
    return re.sub(r"(?<!\d) | (?![\d.-])", "", " ".join(parts))
