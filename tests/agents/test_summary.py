from contextlib import closing

import pytest

from cabida.agents.summary import summarise
from cabida.store.database import Database
from cabida.store.ledger import Ledger
from cabida.store.records import Details
from tests.support.records import record, written


@pytest.fixture
def summary_of(tmp_path):
    def read(*records):
        with closing(Database(f"sqlite:///{tmp_path}/x.db")) as database:
            written(Ledger(database), *records)
            return "\n".join(summarise(Ledger(database), "chat"))

    return read


def test_calls_that_were_put_right_are_counted(summary_of):
    first = record(0, details=Details(recovered=2, mended=1))
    second = record(1, details=Details(recovered=1, repaired=1))

    assert "\n3 tool calls recovered, 1 mended, 1 repaired.\n" in summary_of(first, second)


@pytest.mark.parametrize(
    ("later", "counted"),
    [
        ({"tip": "a"}, False),
        ({"tip": "shortened", "parent_id": "before"}, False),
        ({"tip": "a", "status": "cancelled"}, True),
        ({"tip": "b", "parent_id": "another"}, True),
        ({"tip": "b", "parent_id": "before", "details": Details(kind="title")}, True),
    ],
)
def test_a_failure_is_counted_unless_a_retry_was_answered(later, counted, summary_of):
    failed = record(0, status="failed", cause="overload", tip="a", parent_id="before")

    assert ("Not answered: 1 request" in summary_of(failed, record(1, **later))) == counted
