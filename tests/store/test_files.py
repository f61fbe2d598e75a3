"""The ledger's files are private, synced and replaced when damaged, and its threads are its own."""

import asyncio
import logging
import os
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from cabida.core.budget import DAY_MS
from cabida.store import database as database_module
from cabida.store.database import Database
from cabida.store.ledger import Capture, Ledger
from cabida.store.spool import Spool
from tests.support.gateway import ask
from tests.support.processes import eventually
from tests.support.records import NOW, record, written
from tests.support.team import plain


@pytest.fixture
def ledger(tmp_path):
    with closing(Database(f"sqlite:///{tmp_path}/cabida.db")) as database:
        yield Ledger(database)


@pytest.mark.parametrize("existing", [False, True])
def test_only_their_owner_can_read_the_ledgers_files(tmp_path, ledger, existing):
    with closing(sqlite3.connect(tmp_path / ("cabida.db" if existing else "other"))) as older:
        older.executescript("PRAGMA journal_mode = WAL; CREATE TABLE mine (x)")
        if existing:
            ledger.spool.file.touch()
        for file in tmp_path.iterdir():
            file.chmod(0o644)

        written(ledger, record(1))
        ledger.spool.keep([record(2)])

        modes = {file.name: file.stat().st_mode & 0o777 for file in tmp_path.glob("cabida.db*")}
    assert modes == {f"cabida.db{end}": 0o600 for end in ("", "-wal", "-shm", "-waiting")}


def test_a_commit_is_synced_though_nothing_follows_it(ledger, monkeypatch, tmp_path):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda file: synced.append(file.name))

    for count in (1, 2):
        written(ledger, record(count))
        eventually(lambda: synced.count(f"{tmp_path}/cabida.db-wal") == count)  # noqa: B023


def test_a_damaged_spool_is_set_aside_and_replaced(ledger, tmp_path, caplog):
    ledger.spool.file.write_bytes(b"not a database" * 100)

    ledger.spool.keep([waiting := record(1)])
    ledger.take_up_spool()

    (aside,) = tmp_path.glob("*-waiting-damaged-*")
    assert (aside.stat().st_size, aside.name in caplog.text) == (1400, True)
    assert ledger.get("last").id == waiting.id


def test_one_damaged_record_in_the_spool_holds_up_no_other(ledger):
    ledger.spool.keep([waiting := record(1)])
    with closing(sqlite3.connect(ledger.spool.file)) as spool, spool:
        spool.execute("INSERT INTO waiting VALUES ('0', x'c1')")

    assert (ledger.take_up_spool(), ledger.get("last").id) == (True, waiting.id)


def test_a_spool_belongs_to_the_whole_address_but_its_password():
    def spool(password, query):
        return Spool(Database(f"postgresql://me:{password}@/cabida?host=/run/{query}")).file

    assert spool("old", "one") == spool("new", "one") != spool("new", "two")


def test_the_library_takes_up_what_an_earlier_run_left(ledger, library, upstream):
    ledger.spool.keep([record(1)])

    library(deployments={"d": plain(upstream)}).run(ask())

    eventually(lambda: len(ledger.newest(limit=9)) == 2)


def test_a_gateway_without_capture_leaves_anothers_bodies(serve, upstream, address):
    config = {"ledger": address, "deployments": {"d": plain(upstream)}}
    first = serve(capture_days=1, **config)
    kept = first.chat(ask()).headers["x-cabida-request-id"]
    with closing(Database(address)) as database:
        ledger, expiring, undated = Ledger(database), record(1), record(2)
        soon = int(time.time() * 1000) + 300
        ledger.append([(expiring, Capture(b"1", soon)), (undated, Capture(b"2", None))])
        eventually(lambda: ledger.captured(expiring.id) is None)

        def stored():
            with database.transaction() as connection:
                return dict(connection.exec_driver_sql("SELECT id, expires FROM captures").all())

        serve(**config)
        eventually(lambda: set(stored()) == {kept, undated.id})
        ledger.prune(requests_before_ms=0, capture_ms=DAY_MS)
        assert NOW < stored()[undated.id] == undated.at + DAY_MS


async def test_the_ledger_is_read_while_callers_fill_the_loops_threads(ledger):
    loop, done = asyncio.get_running_loop(), threading.Event()
    loop.set_default_executor(ThreadPoolExecutor(1))
    busy = loop.run_in_executor(None, done.wait)
    try:
        assert await ledger.database.read(ledger.account, "k") == (0, {})
    finally:
        done.set()
        await busy


def test_nothing_is_said_while_the_ledger_is_being_made(library, upstream, monkeypatch, caplog):
    upgrade = Database._upgrade

    def slowly(self, connection):
        time.sleep(1.5)
        upgrade(self, connection)

    monkeypatch.setattr(Database, "_upgrade", slowly)
    monkeypatch.setattr(database_module, "READ_SECONDS", 0.5)
    monkeypatch.setattr("cabida.store.recorder.PATIENCE_SECONDS", 0.5)

    with caplog.at_level(logging.WARNING):
        library(deployments={"d": plain(upstream)}).run(ask())

    assert caplog.messages == []
