"""Check that a test which uses a real program has the marker that says so.

Tools and benchmarks use the same programs, so this does not need pytest until a test is running.
"""

COSTLY = ("engine", "agent", "database", "browser", "recordings", "slow")
"""A test with any of these is left out of the quick tier."""

running_test = None


def require_marker(what, marker, alternatives=()):
    """Fail the running test, if there is one, unless it has `marker` or one of `alternatives`."""
    if running_test is None or any(map(running_test.get_closest_marker, (marker, *alternatives))):
        return
    import pytest

    pytest.fail(f"This test uses {what}, so it needs @pytest.mark.{marker}.")
