"""How llama.cpp splits a text into words, for each pre-tokenizer that it names.

These are its effects, which are not always what its own patterns say. It runs them on a copy of
the text in which every character past ASCII stands for its category alone: so only ASCII letters
have a case, and `~` is missing from the symbols.
"""

from collections.abc import Iterable
from typing import NamedTuple

# tokenizers runs the well-known patterns six times as fast, so those are spelt as published.
_SUFFIX = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_BLANKS = r"\s+(?!\S)|\s+"
_LINES = rf"\s*[\r\n]+|{_BLANKS}"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_OTHERS = r" ?[^\s\p{L}\p{N}]+"
DIGIT = r"\p{N}"
THREE_DIGITS = r"\p{N}{1,3}"
_DIGITS = r"\p{N}+"
_TRUE_CASES = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_ASCII_CASES = r"[^\P{L}a-z]", r"[^\P{L}A-Z]"


def _match_words(digits: str, others: str = rf"{_OTHERS}[\r\n]*", lines: str = _LINES) -> str:
    return rf"{_SUFFIX}|{_LEAD}\p{{L}}+|{digits}|{others}|{lines}"


def _match_cased_words(cases: tuple[str, str], suffix: str, digits: str) -> str:
    upper, lower = cases
    words = f"{_LEAD}{upper}*{lower}+{suffix}|{_LEAD}{upper}+{lower}*{suffix}"
    return rf"{words}|{digits}|{_OTHERS}[\r\n/]*|{_LINES}"


def _match_marked_words(digits: str, suffix: str = "") -> str:
    return rf"{_LEAD}[\p{{L}}\p{{M}}]+{suffix}|{digits}|{_OTHERS}[\r\n/]*|{_LINES}"


def _match_deepseek(signs: str, inverse: str) -> tuple[str, ...]:
    ascii_signs = r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~]"""
    words = rf"{ascii_signs}[A-Za-z]+|{inverse}?[\p{{L}}\p{{M}}]+| ?{signs}+"
    return THREE_DIGITS, f"[{_KANA_AND_HAN}]+", f"{words}[\r\n]*|\\s*[\r\n]+|{_BLANKS}"


_KANA_AND_HAN = "\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff"
_SIGNS = r"[\p{P}\p{S}]"
_NO_SIGN = "[^\r\n\\p{L}\\p{P}\\p{S}]"
GPT2 = rf"'s|'t|'re|'ve|'m|'ll|'d| ?\p{{L}}+| ?\p{{N}}+|{_OTHERS}|{_BLANKS}"
LLAMA3 = _match_words(THREE_DIGITS)
QWEN2 = _match_words(DIGIT)
O200K = _match_cased_words(_TRUE_CASES, f"{_SUFFIX}?", THREE_DIGITS)
TEKKEN = _match_cased_words(_TRUE_CASES, "", DIGIT)
DEEPSEEK3 = _match_deepseek(_SIGNS, _NO_SIGN)
_DEEPSEEK3 = _match_deepseek(r"[\p{P}\p{S}&&[^~]]", f"[~{_NO_SIGN}]")
_QWEN35 = (
    rf"{_SUFFIX}|{_LEAD}[\p{{L}}\p{{M}}]+|{DIGIT}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{_LINES}"
)
_GPT4O = _match_cased_words(_ASCII_CASES, f"{_SUFFIX}?", THREE_DIGITS)
_BLOOM = r" ?[^(\s|.,!?…。，、।۔،)]+"
_WIDE_RUNS = "[\u0800-\u9fa5\uac00-\ud7ff&&\\S]+"
_HALVED_BLANKS = "|".join(rf"\s{{{2**power}}}(?!\S)" for power in range(9, 1, -1))
_HAN = (
    "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002a6df\U0002a700-\U0002ebef"
    "\U0002f800-\U0002fa1f"
)
_CASED_LETTERS = (
    # DeepSeek listed the letters that have a case, and missed these.
    r"[\p{Lu}\p{Ll}\p{Lt}ʕ&&[^\x{560}-\x{588}\x{10c7}-\x{10ff}\x{1c80}-\x{1c8a}\x{2d00}-\x{2d2d}"
    r"\x{a790}-\x{ab6d}\x{10570}-\x{105bc}\x{10d50}-\x{10d85}\x{16e40}-\x{1dfff}]]"
)


class Splitting(NamedTuple):
    patterns: tuple[str, ...]
    """Each splits the pieces that the one before it made."""
    skips_merges: bool = False
    """A word that is in the vocabulary is one token, whatever the merges would make of it."""
    adds_bos: bool = False
    """Where the file does not say."""
    compared: bool = True


def _name(names: str, *patterns: str, **traits: bool) -> Iterable[tuple[str, Splitting]]:
    return ((name, Splitting(patterns, **traits)) for name in names.split())


BY_NAME = dict(
    (
        *_name("default", r"[\p{P}$+<=>^~|]+", GPT2, _DIGITS, "[0-9]{3}"),
        *_name("falcon", r"[\p{P}$+<=>^~|`]+", GPT2, "[0-9]{3}"),
        *_name(
            "gpt-2 phi-2 mpt olmo jais trillion granite-docling exaone4 gigachat a.x-4.0 mellum "
            "modern-bert roberta-bpe jina-es jina-de jina-v1-en jina-v2-es jina-v2-de jina-v2-code",
            GPT2,
        ),
        *_name("smollm starcoder refact command-r codeshell exaone minerva-7b", DIGIT, GPT2),
        *_name(
            "llama-bpe llama3 llama-v3 falcon3 falcon-h1 pixtral midm-2.0 lfm2 jina-v5-nano",
            LLAMA3,
            skips_merges=True,
            adds_bos=True,
        ),
        *_name("smaug-bpe dbrx glm4 chatglm-bpe", LLAMA3),
        *_name(
            "qwen2 deepseek-r1-qwen kormo f2llmv2 megrez stablelm2 hunyuan solar-open grok-2 "
            "bailingmoe bailingmoe2 llada-moe",
            QWEN2,
        ),
        *_name("qwen35", _QWEN35),
        *_name("gpt-4o llama4 kanana2 minimax-m2", _GPT4O),
        *_name(
            "tekken", _match_cased_words(_ASCII_CASES, "", DIGIT), skips_merges=True, adds_bos=True
        ),
        *_name("deepseek-v3 hunyuan-dense joyai-llm", *_DEEPSEEK3),
        *_name("deepseek-coder", "[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", _WIDE_RUNS, DIGIT),
        *_name(
            "deepseek-llm",
            *("[\r\n]", rf"\s?{_CASED_LETTERS}+", r"\s?[!-/:-~！-／：-～‘-‟、。]+"),
            *(r"(?<!\s)\s+\z", _WIDE_RUNS, _DIGITS),
        ),
        *_name("bloom poro-chat gpt3-finnish", _BLOOM),
        *_name("viking", _BLOOM, DIGIT),
        *_name("seed-coder", _match_words(DIGIT, _OTHERS)),
        *_name(
            "jais-2",
            _match_words(THREE_DIGITS, lines=rf"\s*[\r\n]+|{_HALVED_BLANKS}|\s{{1,2}}(?!\S)|\s"),
        ),
        *_name(
            "kimi-k2",
            rf"[{_HAN}]+|[^\r\n\p{{L}}\p{{N}}{_HAN}]?[^\P{{L}}{_HAN}]+{_SUFFIX}?|{THREE_DIGITS}"
            rf"|{_OTHERS}[\r\n]*|{_LINES}",
        ),
        *_name(
            "youtu",
            f"[가-힣ㄱ-ㆎ]+|[！…“”‘’—：；，\u3001-\u303f\ufe30-\ufe4f]+|[ㄅ-ㄯ]+|[{_KANA_AND_HAN}]+",
            _match_marked_words(DIGIT, f"{_SUFFIX}?"),
            skips_merges=True,
        ),
        *_name(
            "exaone-moe",
            rf"{_SUFFIX}|{_LEAD}\p{{L}}(?:[\p{{L}}\p{{M}}]| \p{{L}})*|{DIGIT}"
            rf"|{_OTHERS}[\r\n/]?|{_LINES}",
        ),
        *_name(
            "chameleon",
            *("<sentinel:[0-9]+>", "IMGIMG[A-I]{1,4}Z", r"[\t\n]| {4}| {2}", DIGIT),
            *(r"[\p{P}!-/:-@\[-`{-~]", GPT2),
            adds_bos=True,
        ),
        # These group digits from the right, which no pattern does in linear time.
        *_name("superbpe", THREE_DIGITS, compared=False),
        *_name("tiny_aya", _match_marked_words(THREE_DIGITS, f"{_SUFFIX}?"), compared=False),
        *_name("afmoe", *_DEEPSEEK3, compared=False),
        # These are newer than the build that was compared.
        *_name("talkie", _GPT4O, compared=False),
        *_name("minicpm5", THREE_DIGITS, _match_words(_DIGITS), skips_merges=True, compared=False),
    )
)
UNKNOWN = BY_NAME["default"]._replace(compared=False)
"""What Ollama makes of a name that it does not know. It splits finely, so it errs high."""

BY_PUBLISHED: dict[tuple[str, ...], str] = {
    (GPT2,): "gpt-2",
    (DIGIT, GPT2): "smollm",
    (LLAMA3,): "smaug-bpe",
    (QWEN2,): "qwen2",
    (_QWEN35,): "qwen35",
    (O200K,): "gpt-4o",
    (TEKKEN,): "tekken",
    DEEPSEEK3: "deepseek-v3",
}
"""A name for each splitting that a tokenizer.json may state."""
