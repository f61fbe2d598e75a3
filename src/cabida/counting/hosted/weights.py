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
    "word": ((0.31, 0.67), (0.84, 0.61), (0.35, 0.63)),
    "letter": ((0.09, 0.17), (0.03, 0.10), (0.10, 0.38)),
    "capital": ((0.15, 0.06), (0.16, 0.05), (0.15, 0.08)),
    "open_ending": ((0.64, 0.27), (0.49, 1.35), (0.72, 0.00)),
    "six_letters": ((0.00, 0.00), (0.00, 0.41), (0.00, 0.00)),
    "twelve_letters": ((0.74, 4.00), (1.72, 4.00), (0.88, 1.49)),
    "three_consonants": ((0.54, 0.01), (0.49, 0.14), (0.56, 0.63)),
    "rare_letter": ((0.81, 1.82), (0.87, 1.96), (0.80, 0.40)),
    "english": ((0.54, -2.20), (-0.50, -1.20), (0.23, -2.20)),
    "number": ((1.10, 0.30), (0.66, 0.41), (0.84, 0.48)),
    "digit": ((0.32, 1.00), (0.39, 0.50), (0.54, 1.00)),
    "mark_run": ((0.44, 0.30), (0.58, 0.63), (0.44, 0.21)),
    "mark": ((0.28, 0.71), (0.25, 0.68), (0.27, 0.80)),
    "three_marks": ((0.00, 0.00), (0.00, 0.00), (0.00, 0.00)),
    "json_separator": ((-0.27, -0.81), (-0.50, -1.20), (-0.22, -0.86)),
    "loose_space": ((0.36, 0.91), (0.00, 1.10), (0.60, 0.53)),
    "two_spaces": ((0.10, 0.10), (0.08, 0.10), (0.06, 0.10)),
    "line_or_tab": ((0.43, 1.00), (0.52, 1.00), (0.45, 1.00)),
    "control": ((1.06, 1.00), (1.05, 1.00), (1.06, 1.00)),
    "accented": ((0.74, 1.00), (1.71, 1.00), (1.07, 1.00)),
    "cyrillic": ((0.26, 0.40), (0.60, 0.50), (0.31, 0.91)),
    "other_two_bytes": ((0.31, 0.60), (1.20, 1.21), (0.47, 1.90)),
    "indic_or_thai": ((0.33, 0.70), (1.71, 1.98), (0.62, 2.85)),
    "kana": ((0.59, 0.80), (0.85, 1.00), (0.68, 2.00)),
    "han": ((0.78, 0.90), (0.87, 1.30), (0.76, 2.40)),
    "hangul": ((0.59, 0.90), (1.31, 1.30), (0.69, 2.80)),
    "other_three_bytes": ((0.31, 2.18), (1.37, 2.50), (0.98, 3.00)),
    "four_bytes": ((2.22, 3.00), (2.75, 3.00), (2.29, 4.00)),
    "uncommon_han": ((0.88, 1.53), (1.47, 1.61), (1.08, 0.43)),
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
