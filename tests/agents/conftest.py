import sys

import pytest

from tests.support.agents.desk import Desk
from tests.support.agents.model import Model
from tests.support.needs import ROOT


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


@pytest.fixture
def model():
    with Model() as scripted:
        yield scripted


def pytest_terminal_summary(terminalreporter):
    """With -v, what each real run came to: the source of the figures in docs/measurements.md."""
    for report in terminalreporter.getreports("passed") if terminalreporter.verbosity > 0 else ():
        if figures := dict(report.user_properties).get("figures"):
            terminalreporter.write_line(f"{report.head_line}: {figures}")


@pytest.fixture
def note_figures(record_property):
    def note(records):
        answered = [each for each in records if each.status == "answered"]
        peak = max(answered, key=lambda each: each.reported_input or 0)
        compactions = sum(each.details.kind == "compaction" for each in records)
        fitted = sum(each.details.fit is not None for each in records)
        record_property(
            "figures",
            f"{len(records)} requests, {len(records) - len(answered)} refused, "
            f"{compactions} compactions, {fitted} fitted; the largest was counted as "
            f"{peak.input_tokens} and reported as {peak.reported_input}, of {peak.input_limit}",
        )

    return note


@pytest.fixture
def stand_in(desk):
    """`claude` on the desk's PATH is tests/support/agents/stand_in.py."""
    source = (ROOT / "tests/support/agents/stand_in.py").read_text()
    desk.write(desk.bin / "claude", f"#!{sys.executable} -S\n{source}").chmod(0o755)
