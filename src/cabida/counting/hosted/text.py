"""The tokens in a piece of text, with an upper bound: by tiktoken, or by estimate."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil
from operator import mul
from typing import TYPE_CHECKING, TypeAlias

from cabida.core.cache import Cache, fingerprint
from cabida.counting.hosted.features import FEATURES, features
from cabida.counting.hosted.weights import Weights

if TYPE_CHECKING:
    import tiktoken

Size: TypeAlias = tuple[int, int]
"""The likely tokens, and the most that there can be."""
Measure: TypeAlias = Callable[[str], Size]

REMEMBERED_TEXTS = 65_536
_CHUNK = 16_384
# Both vocabularies always start a new token here, so a cut changes nothing.
_SEAM = re.compile(r'(?<=\S)(?= )|(?<=\n)(?=\w)|(?<=[^\W_])(?=[,，。"])')
_FORCED_CUT_TOKENS = 2
# The weights just cover the costliest text they were fitted on; this is for text they never saw.
_HEADROOM = 1.05
_WORDS, _NUMBERS = FEATURES.index("word"), FEATURES.index("number")
_PIECES = (_WORDS, _NUMBERS, FEATURES.index("loose_space"), FEATURES.index("line_or_tab"))


def remembered(measure: Measure) -> Measure:
    """Measure each distinct text once."""
    sizes: Cache[int, Size] = Cache(REMEMBERED_TEXTS)

    def recall(text: str) -> Size:
        key = fingerprint(text)
        return sizes.young.get(key) or sizes.get(key) or sizes.put(key, measure(text))

    return recall


@dataclass(frozen=True)
class Tokenizer:
    """Counts with tiktoken, in chunks, since its pattern panics on a very long run."""

    encoding: tiktoken.Encoding

    def __call__(self, text: str) -> Size:
        tokens = forced_cuts = start = 0
        while len(text) - start > 2 * _CHUNK:
            seam = _SEAM.search(text, start + _CHUNK, start + 2 * _CHUNK)
            end = seam.start() if seam else start + 2 * _CHUNK
            forced_cuts += seam is None
            tokens += len(self.encoding.encode_ordinary(text[start:end]))
            start = end
        tokens += len(self.encoding.encode_ordinary(text[start:]))
        return tokens, tokens + forced_cuts * _FORCED_CUT_TOKENS


@dataclass(frozen=True)
class Estimator:
    """Weighs a text's features. The scales adapt a known vocabulary's weights to a secret one."""

    weights: Weights
    scale: float = 1
    bound_scale: float = 1

    def __call__(self, text: str) -> Size:
        utf8 = text.encode("utf-8", "surrogatepass")
        return self.weigh(features(text, utf8), len(utf8))

    def weigh(self, found: Sequence[int], size: int) -> Size:
        """For a text with these features, of `size` bytes."""
        likely = sum(map(mul, found, self.weights.likely)) * self.scale
        most = sum(map(mul, found, self.weights.most)) * self.bound_scale * _HEADROOM
        # Every word and number starts a token, however much credit the text has earned.
        likely = max(likely, found[_WORDS] + found[_NUMBERS])
        most = max(most, likely * 1.1, sum([found[index] for index in _PIECES]))
        # No token is shorter than a byte. A short text has no room to average out, hence the 2.
        tokens = min(size, max(1, round(likely)))
        return tokens, min(size, ceil(most) + 2)
