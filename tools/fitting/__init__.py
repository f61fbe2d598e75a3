"""The parts of `tools/refit.py`. None of them ever sees a held-out row."""
