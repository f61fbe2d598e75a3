"""Fit the tokens per feature of a text, for `counting/hosted/weights.json`."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cabida.counting.hosted.features import FEATURES, features
from cabida.counting.hosted.weights import Weights
from tools.fitting.least_squares import solve
from tools.fitting.texts import Sample

TokenCount = Callable[[Sample], int | None]
"""A vocabulary's count of a sample, or None where it is unknown."""

# Only these mark text as cheaper, and only so far, lest a text be made of them alone.
_LOWEST = {"english": -2.2, "json_separator": -1.2}
_HIGHEST = 4.0  # No character has more bytes.
_SHORTEST = 100  # Tokens. The estimator has its own allowance for shorter texts.
_ROUNDS = 60


class Rows(NamedTuple):
    shares: np.ndarray
    """Features over true tokens, so that right weights give 1 and errors are relative."""
    importance: np.ndarray


def rows(samples: Sequence[Sample], vocabularies: Iterable[TokenCount]) -> Rows:
    shares, kinds = [], []
    for count in vocabularies:
        for sample in samples:
            if (tokens := count(sample) or 0) >= _SHORTEST:
                found = features(sample.text, sample.text.encode())
                shares.append(np.pad(found, (0, len(FEATURES) - len(found))) / tokens)
                kinds.append(sample.kind)
    sizes = Counter(kinds)
    return Rows(np.array(shares), np.array([1 / sizes[kind] for kind in kinds]))


def fit(near: Rows, covered: Rows) -> Weights:
    """Likely weights that come near the first rows, and upper ones that cover the second."""
    # A feature that no sample shows is unknown, so the bound takes it at its costliest.
    likely = _least_squares(near, np.zeros(len(FEATURES)))
    most = np.where(covered.shares.any(axis=0), likely, _HIGHEST)
    importance = covered.importance.copy()
    for _ in range(_ROUNDS):
        most = _least_squares(Rows(covered.shares, importance), most)
        importance[covered.shares @ most < 0.99] *= 1.5
    most /= (covered.shares @ most).min()
    return Weights(tuple(likely.round(2).tolist()), tuple((np.ceil(most * 100) / 100).tolist()))


def _least_squares(given: Rows, start: np.ndarray) -> np.ndarray:
    lowest = np.array([_LOWEST.get(name, 0) for name in FEATURES])
    right = np.ones(len(given.shares))
    return solve(given.shares, right, given.importance, start, lowest, _HIGHEST)


def as_json(table: Mapping[str, Weights]) -> str:
    """A feature to a line, so that a refit reads well as a diff."""
    blocks = []
    for kind, weights in table.items():
        lines = (
            f"    {json.dumps(name)}: [{likely:.2f}, {most:.2f}]"
            for name, likely, most in zip(FEATURES, *weights, strict=True)
        )
        blocks.append(f"  {json.dumps(kind)}: {{\n" + ",\n".join(lines) + "\n  }")
    return "{\n" + ",\n".join(blocks) + "\n}\n"
