"""Weighted least squares, with each unknown kept within limits."""

import numpy as np

_SWEEPS = 300


def solve(
    matrix: np.ndarray,
    wanted: np.ndarray,
    importance: np.ndarray,
    start: np.ndarray,
    lowest: np.ndarray,
    highest: float = np.inf,
) -> np.ndarray:
    """Improve one unknown at a time. One that no row involves stays at its start."""
    weighted = matrix.T * importance
    gram, pull, found = weighted @ matrix, weighted @ wanted, start.astype(float)
    for _ in range(_SWEEPS):
        for at in np.flatnonzero(gram.diagonal()):
            best = found[at] + (pull[at] - gram[at] @ found) / gram[at, at]
            found[at] = min(highest, max(lowest[at], best))
    return found
