"""The parts of `tools/refit.py`."""
