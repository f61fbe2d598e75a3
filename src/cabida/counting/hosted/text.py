"""The tokens in a piece of text, with an upper bound: by its vocabulary, or by estimate.

An estimate needs no vocabulary. It weighs 32 features of the text, such as words, digits,
punctuation and the characters of each script. Claude's weights were fitted on Anthropic's own
counts. The others were fitted on software translations in 30 languages, code, JSON, numbers,
encodings and random characters, against `o200k_base`, `cl100k_base` and the vocabularies of
DeepSeek, SmolLM2 and Claude 2. A rare script is bounded by its bytes.

The bound is empirical, and is loose so that it holds. On English prose it is about 1.2 to 1.7 times
the true count for a known family. For an unknown model it must cover the costliest vocabulary:
about 1.8 times on English, and 2 to 3 times on other scripts. Stating the model's `tokenizer`
removes that. A few nonsense or Latin words repeated many times can still exceed it.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import ceil
from operator import mul
from typing import TypeAlias

from cabida.cache import Cache, fingerprint
from cabida.core.count import Method
from cabida.counting.hosted.features import FEATURES, features
from cabida.counting.hosted.weights import Weights

Size: TypeAlias = tuple[int, int]
"""The likely tokens, and the most that there can be."""
TextMeasure: TypeAlias = Callable[[str], Size]

CACHED_TEXTS = 65_536
MAX_TOKENS = 2**22
"""Of one text. Past this, which hardly a window holds, the rest is bounded by its bytes."""
_CHUNK = 16_384
# The vocabularies start a new token here, so a cut changes nothing.
_SEAM = re.compile(r'(?<=\S)(?= )|(?<=\n)(?=\w)|(?<=[^\W_])(?=[,，。"])')
_FORCED_CUT_TOKENS = 2
# The weights just cover the costliest text they were fitted on; this is for text they never saw.
_HEADROOM = 1.05
_WORDS = FEATURES.index("word")
_NUMBERS = FEATURES.index("number")
_PIECES = (_WORDS, _NUMBERS, FEATURES.index("loose_space"), FEATURES.index("line_or_tab"))


def cache_sizes(measure: TextMeasure) -> TextMeasure:
    """Wrap a measure so that each distinct text is measured once."""
    sizes: Cache[int, Size] = Cache(CACHED_TEXTS)

    def measure_once(text: str) -> Size:
        key = fingerprint(text)
        return sizes.young.get(key) or sizes.get(key) or sizes.put(key, measure(text))

    return measure_once


def split_into_chunks(text: str, shortest: int = _CHUNK) -> Iterator[tuple[int, int, bool]]:
    """Yield each chunk's start and end, and whether its cut may fall inside a token."""
    start = 0
    while len(text) - start > 2 * shortest:
        seam = _SEAM.search(text, start + shortest, start + 2 * shortest)
        end = seam.start() if seam else start + 2 * shortest
        yield start, end, seam is None
        start = end
    yield start, len(text), False


def _measure_in_chunks(measure: TextMeasure, text: str) -> Size:
    """Measure a long text in chunks, to save memory, free the GIL and spare tiktoken's regex."""
    tokens = upper = 0
    measure = cache_sizes(measure)  # A long run of one character is slow, and all alike.
    for start, end, forced in split_into_chunks(text):
        if tokens > MAX_TOKENS:
            widest = 1 if text.isascii() else 4
            return tokens * len(text) // start, upper + widest * (len(text) - start)
        size = measure(text[start:end])
        tokens = tokens + size[0]
        upper = upper + size[1] + forced * _FORCED_CUT_TOKENS
    return tokens, upper


@dataclass(frozen=True)
class VocabularyMeasure:
    count: Callable[[str], int]
    method: Method

    def __call__(self, text: str) -> Size:
        if len(text) > 2 * _CHUNK:
            return _measure_in_chunks(self, text)
        tokens = self.count(text)
        return tokens, tokens


@dataclass(frozen=True)
class Estimator:
    """Weighs a text's features."""

    weights: Weights
    bound_scale: float = 1
    per_byte: int = 1
    """The most tokens to a byte. Only Claude's vocabulary has tokens for the edges of words."""

    def __call__(self, text: str) -> Size:
        if len(text) > 2 * _CHUNK:
            return _measure_in_chunks(self, text)
        utf8 = text.encode("utf-8", "surrogatepass")
        return self.weigh(features(text, utf8), len(utf8))

    def weigh(self, found: Sequence[int], size: int) -> Size:
        """Estimate the tokens of a text that has these features and `size` bytes."""
        likely = sum(map(mul, found, self.weights.likely))
        upper = sum(map(mul, found, self.weights.upper)) * self.bound_scale * _HEADROOM
        # Every word and number starts a token, however much credit the text has earned.
        likely = max(likely, found[_WORDS] + found[_NUMBERS])
        upper = max(upper, likely * 1.1, sum([found[index] for index in _PIECES]))
        size *= self.per_byte
        # A short text has no room to average out, hence the 2.
        tokens = min(size, max(1, round(likely)))
        return tokens, min(size, ceil(upper) + 2)
