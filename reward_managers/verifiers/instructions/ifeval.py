"""IFEval's 25 instructions. The package's docstring lists where they differ from the official checker."""

import json
import re
from typing import Annotated, NoReturn

import regex
from pydantic import AfterValidator

from reward_managers.verifiers.instructions.rules import (
    Count,
    Letter,
    Phrase,
    Position,
    Relation,
    holds,
    occurrences,
    rule,
)
from reward_managers.verifiers.instructions.text import (
    has_words,
    is_only_in,
    known_languages,
    language_code,
    language_of,
    parts,
    sentences,
    word_count,
    words,
)

_PLACEHOLDER = re.compile(r"\[(?! *\])[^\[\]\n]+\]")
_BULLET = re.compile(r"^[ \t]*(?:[-*][ \t\u3000]|・)[-* \t\u3000]*[^\s*・-]", re.MULTILINE)
_HIGHLIGHT = re.compile(r"\*\*([^\n*]+)\*\*|\*([^\n*]+)\*")
_JSON_FENCE = re.compile(r"\A```(?:json)?|```\Z", re.IGNORECASE)
_BOLD_ITALICS = re.compile(r"(?<!\S)\*\*\*(?=[^\s*])([^*\n]{1,300})(?<=\S)\*\*\*(?!\w)")
_COMMA = re.compile("[,，、､﹐﹑︐︑،՝߸፣᠂꓾꘍]")
_CLITIC = re.compile(r"['’](?:s|m|d|ll|ve|re)$")
_QUOTED = regex.compile(r"[\p{Pi}\p{Pf}„「『].*[\p{Pi}\p{Pf}」』]", regex.DOTALL)
FIXED_ANSWERS = ("My answer is yes.", "My answer is no.", "My answer is maybe.")


def _detectable(code: str) -> str:
    if language_code(code) not in known_languages():
        raise ValueError("is not the ISO 639-1 code of a language that can be detected")
    return language_code(code)


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


def divided_paragraphs(reply: str) -> list[str]:
    """Return the paragraphs between `***` dividers, or none if one is empty. Bold italics divide nothing."""
    return parts(_BOLD_ITALICS.sub(r"\1", reply), r"\*\*\*") or []


@rule("keywords:existence")
def _has_keywords(reply: str, *, keywords: list[Phrase]) -> bool:
    return all(occurrences(reply, keyword, inflected=True) for keyword in keywords)


@rule("keywords:frequency", "keywords:word_count_different_numbers")
def _keyword_frequency(reply: str, *, keyword: Phrase, frequency: Count, relation: Relation) -> bool:
    return holds(occurrences(reply, keyword, inflected=True), relation, frequency)


@rule("keywords:forbidden_words")
def _lacks_words(reply: str, *, forbidden_words: list[Phrase]) -> bool:
    return not any(occurrences(reply, word) for word in forbidden_words)


@rule("keywords:letter_frequency", "letters:letter_counting2")
def _letter_frequency(reply: str, *, letter: Letter, let_frequency: Count, let_relation: Relation) -> bool:
    return holds(reply.lower().count(letter), let_relation, let_frequency)


@rule("language:response_language")
def _in_language(reply: str, *, language: Annotated[str, AfterValidator(_detectable)]) -> bool:
    return is_only_in(reply, language)


@rule("length_constraints:number_sentences")
def _sentence_count(reply: str, *, num_sentences: Count, relation: Relation) -> bool:
    return holds(len(sentences(reply, list_numbers=True)), relation, num_sentences)


@rule("length_constraints:number_paragraphs")
def _paragraph_count(reply: str, *, num_paragraphs: Count) -> bool:
    return sum(map(has_words, divided_paragraphs(reply))) == num_paragraphs


@rule("length_constraints:number_words")
def _word_count(reply: str, *, num_words: Count, relation: Relation) -> bool:
    return holds(word_count(reply), relation, num_words)


@rule("length_constraints:nth_paragraph_first_word")
def _paragraph_starts_with(reply: str, *, num_paragraphs: Count, nth_paragraph: Position, first_word: Phrase) -> bool:
    paragraphs = [paragraph for paragraph in reply.split("\n\n") if paragraph.strip()]
    if not nth_paragraph <= len(paragraphs) == num_paragraphs:
        return False
    opening, wanted = (re.sub(r"^[\W_]+", "", text.lower()) for text in (paragraphs[nth_paragraph - 1], first_word))
    start = opening[: len(wanted) + 1]
    is_joined = opening[len(wanted) : len(wanted) + 1] == "-" and opening[len(wanted) + 1 : len(wanted) + 2].isalpha()
    return opening.startswith(wanted) and occurrences(start, wanted or first_word) > 0 and not is_joined


@rule("detectable_content:number_placeholders")
def _has_placeholders(reply: str, *, num_placeholders: Count) -> bool:
    return len(_PLACEHOLDER.findall(reply)) >= num_placeholders


@rule("detectable_content:postscript")
def _has_postscript(reply: str, *, postscript_marker: Phrase) -> bool:
    marker = re.escape(postscript_marker.lower()).replace(r"\.", r"\. ?")
    found = re.search(rf"(?<![a-z]){marker}", reply.lower())
    return found is not None and has_words(found.string[found.end() :])


@rule("detectable_format:number_bullet_lists")
def _bullet_count(reply: str, *, num_bullets: Count) -> bool:
    return len(_BULLET.findall(reply)) == num_bullets


@rule("detectable_format:constrained_response")
def _gives_fixed_answer(reply: str) -> bool:
    return sum(answer in reply for answer in FIXED_ANSWERS) == 1


@rule("detectable_format:number_highlighted_sections")
def _has_highlights(reply: str, *, num_highlights: Count) -> bool:
    return sum(has_words(bold or italic) for bold, italic in _HIGHLIGHT.findall(reply)) >= num_highlights


@rule("detectable_format:multiple_sections")
def _has_sections(reply: str, *, section_spliter: Phrase, num_sections: Count) -> bool:
    splitter = re.escape(section_spliter)
    _, *sections = re.split(rf"第\d{{1,9}}{splitter}|{splitter}\s?\d+", reply)
    return sum(map(has_words, sections)) >= num_sections


@rule("detectable_format:json_format")
def _is_json(reply: str) -> bool:
    try:
        json.loads(_JSON_FENCE.sub("", reply), parse_constant=_refuse)
    except (ValueError, RecursionError):
        return False
    return True


@rule("detectable_format:title")
def _has_title(reply: str) -> bool:
    return any(has_words(line.partition("<<")[2].rpartition(">>")[0]) for line in reply.split("\n"))


@rule("combination:two_responses")
def _two_responses(reply: str) -> bool:
    responses = parts(reply, r"\*{6}") or []
    return len(responses) == len(set(responses)) == 2 and all(map(has_words, responses))


@rule("combination:repeat_prompt")
def _repeats_prompt_first(reply: str, *, prompt_to_repeat: Phrase) -> bool:
    return reply.lower().startswith(prompt_to_repeat.lower()) and has_words(reply[len(prompt_to_repeat) :])


@rule("startend:end_checker")
def _ends_with(reply: str, *, end_phrase: Phrase) -> bool:
    return any(text.lower().endswith(end_phrase.lower()) for text in (reply, reply.rstrip('"'), reply.rstrip("」』")))


@rule("startend:quotation")
def _is_quoted(reply: str) -> bool:
    is_straight = reply[0] == reply[-1] == '"'
    return has_words(reply) and (is_straight or (bool(_QUOTED.fullmatch(reply)) and language_of(reply) != "en"))


@rule("change_case:capital_word_frequency")
def _capital_word_count(reply: str, *, capital_frequency: Count, capital_relation: Relation) -> bool:
    count = sum(_CLITIC.sub("", word).isupper() for word in words(reply) if not word.islower())
    return holds(count, capital_relation, capital_frequency)


@rule("change_case:english_capital")
def _english_in_capitals(reply: str) -> bool:
    return reply.isupper() and language_of(reply) in ("en", None)


@rule("change_case:english_lowercase")
def _english_in_lower_case(reply: str) -> bool:
    return reply.islower() and language_of(reply) in ("en", None)


@rule("punctuation:no_comma")
def _no_comma(reply: str) -> bool:
    return not _COMMA.search(reply)
