"""Tokens per feature of a text, for three kinds of vocabulary.

The likely weights are a least-squares fit to real tokenizers. The upper ones are the smallest
that cover every sample: prose in 30 languages, code, JSON, numbers, encodings, random characters
and whitespace. They mean something only together: refit them as a set, never one at a time.
"""

from __future__ import annotations

from dataclasses import dataclass

from cabida.counting.hosted.features import FEATURES

# (likely, most) for LARGE, CLAUDE and ANY.
_TABLE = {
    "word": ((0.35, 0.39), (0.86, 0.68), (0.36, 0.90)),
    "letter": ((0.09, 0.10), (0.03, 0.10), (0.09, 0.10)),
    "capital": ((0.14, 0.11), (0.14, 0.09), (0.13, 0.14)),
    "open_ending": ((0.61, 0.52), (0.33, 0.70), (0.66, 0.01)),
    "six_letters": ((0.00, 0.41), (0.00, 0.41), (0.00, 0.41)),
    "twelve_letters": ((1.25, 4.00), (2.24, 4.00), (1.47, 4.00)),
    "three_consonants": ((0.76, 0.00), (0.57, 0.00), (0.71, 0.35)),
    "rare_letter": ((0.79, 1.51), (0.87, 1.74), (0.78, 1.90)),
    "english": ((0.54, -0.33), (-0.50, -1.20), (0.21, -1.20)),
    "number": ((1.04, 0.57), (0.51, 0.48), (0.84, 0.30)),
    "digit": ((0.31, 1.00), (0.38, 0.50), (0.53, 1.00)),
    "mark_run": ((0.47, 0.70), (0.81, 0.93), (0.47, 0.71)),
    "mark": ((0.21, 0.30), (0.00, 0.30), (0.20, 0.30)),
    "three_marks": ((0.00, 1.21), (0.36, 1.11), (0.00, 1.47)),
    "loose_space": ((0.51, 1.32), (0.16, 1.03), (0.67, 0.81)),
    "two_spaces": ((0.12, 0.10), (0.10, 0.10), (0.07, 0.10)),
    "line_or_tab": ((0.35, 1.00), (0.45, 1.00), (0.39, 1.00)),
    "control": ((1.07, 1.00), (1.06, 1.00), (1.06, 1.00)),
    "accented": ((0.69, 2.69), (1.75, 1.00), (1.05, 1.92)),
    "cyrillic": ((0.24, 0.40), (0.57, 0.51), (0.30, 0.86)),
    "other_two_bytes": ((0.28, 0.60), (1.17, 2.00), (0.45, 1.90)),
    "indic_or_thai": ((0.31, 0.70), (1.69, 1.99), (0.61, 2.85)),
    "kana": ((0.57, 0.80), (0.84, 1.00), (0.66, 2.00)),
    "han": ((0.77, 0.90), (0.85, 1.30), (0.75, 2.40)),
    "hangul": ((0.55, 0.90), (1.26, 1.30), (0.67, 2.80)),
    "other_three_bytes": ((0.30, 2.17), (1.42, 2.49), (1.04, 3.00)),
    "four_bytes": ((2.17, 3.00), (2.71, 3.00), (2.26, 4.00)),
    "uncommon_han": ((1.11, 1.56), (1.60, 1.54), (1.30, 0.38)),
}


@dataclass(frozen=True)
class Weights:
    likely: tuple[float, ...]
    most: tuple[float, ...]


def _column(index: int) -> Weights:
    likely, most = zip(*(_TABLE[name][index] for name in FEATURES), strict=True)
    return Weights(likely, most)


LARGE = _column(0)
"""Large multilingual vocabularies. Covers o200k_base, with digits grouped or not, and DeepSeek."""
CLAUDE = _column(1)
"""Fitted to the only Claude vocabulary ever published, that of Claude 2. Covers cl100k_base too."""
ANY = _column(2)
"""Covers all of the above and SmolLM2, whose small English vocabulary spells out other scripts."""
