"""An outbox of alerts, so that each is raised once and sent by one process. Every call blocks."""

from collections.abc import Mapping

from sqlalchemy import select

from cabida.clock import now_ms
from cabida.store.database import Database
from cabida.store.tables import alerts

CLAIM_MS = 60_000
"""After this long, whoever claimed an alert is taken to have died before sending it."""
FIRST_RETRY_MS = 2_000
MAX_RETRY_MS = 600_000


class Outbox:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, bodies: Mapping[str, str]) -> None:
        """Queue these, by id. One that was ever queued before is left as it is."""
        with self._database.transaction() as connection:
            known = connection.scalars(select(alerts.c.id).where(alerts.c.id.in_(bodies))).all()
            new = sorted(bodies.keys() - known)
            if rows := [{"id": i, "body": bodies[i], "tries": 0, "due": now_ms()} for i in new]:
                connection.execute(self._database.upsert(alerts).on_conflict_do_nothing(), rows)

    def claim(self) -> tuple[str, str, int] | None:
        """Take the next alert that is due: its id, its body, and how often it has been tried."""
        due = select(alerts).where(alerts.c.due <= now_ms()).order_by(alerts.c.due, alerts.c.id)
        with self._database.transaction() as connection:
            if (row := connection.execute(due.limit(1)).first()) is None:
                return None
            unclaimed = alerts.update().filter_by(id=row.id, due=row.due)
            claiming = unclaimed.values(due=now_ms() + CLAIM_MS, tries=row.tries + 1)
            won = connection.execute(claiming).rowcount
        return (row.id, row.body, row.tries) if won else None

    def settle(self, id: str, earlier_tries: int, is_done: bool) -> None:
        due = None if is_done else now_ms() + min(FIRST_RETRY_MS * 2**earlier_tries, MAX_RETRY_MS)
        with self._database.transaction() as connection:
            connection.execute(alerts.update().filter_by(id=id).values(due=due))
