import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from cabida.listings.edits import fingerprint
from cabida.listings.store.drafts import DraftStore
from cabida.listings.store.queue import MAX_STARTS, DraftQueue
from cabida.listings.store.rows import Draft, DraftRun
from cabida.store.database import Database
from tests.support.gateway import gateway_process
from tests.support.listings.drafts import (
    act,
    answer,
    edit,
    exported,
    give_template,
    never,
    once,
    rows,
    seeing,
    settled,
    upload,
    versions,
)
from tests.support.listings.samples import TITLE
from tests.support.processes import eventually

EXPIRED = -2


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.database)])
def ledger(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/cabida.db"
    return request.getfixturevalue("postgres").database()


@pytest.fixture
def store(ledger):
    with closing(Database(ledger)) as database:
        yield DraftStore(database)


def add(store):
    return store.add(Draft(contract="etsy", file="a\0.png", original="PNG"), [b"jpeg"])


def test_rivals_never_share_a_draft_or_pass_the_concurrency(store):
    oldest = [add(store) for _ in range(6)][:3]
    with ThreadPoolExecutor(8) as pool:
        claims = list(
            pool.map(lambda _: DraftQueue(store).claim(concurrency=3, lease_seconds=60), range(8))
        )

    assert sorted(draft.id for draft in claims if draft) == oldest


def test_a_lapsed_lease_can_neither_be_renewed_nor_finish(store):
    draft_id = add(store)
    lapsed = DraftQueue(store).claim(concurrency=1, lease_seconds=EXPIRED)
    holder = DraftQueue(store).claim(concurrency=1, lease_seconds=60)

    assert not DraftQueue(store).renew(lapsed, 60)
    assert not DraftQueue(store).finish(lapsed, DraftRun(outcome={"by": "lapsed"}))
    awkward = {"output": "\0\ud800", "number": float("inf")}
    assert DraftQueue(store).finish(holder, DraftRun(outcome=awkward))
    assert not DraftQueue(store).finish(holder, DraftRun(outcome={"by": "holder again"}))
    assert store.get(draft_id).outcome == awkward


def test_a_draft_that_keeps_dying_does_not_block_the_queue(store):
    first, second = add(store), add(store)
    claims = [
        DraftQueue(store).claim(concurrency=1, lease_seconds=EXPIRED) for _ in range(MAX_STARTS + 1)
    ]

    assert [draft.id for draft in claims] == [first] * MAX_STARTS + [second]
    assert store.get(first).state == "failed"


@pytest.mark.slow
def test_kill_9_loses_none_and_finishes_none_twice(ledger, upstream, tmp_path):
    config = {"ledger": ledger, "limits": {"lease": 2}, "deployments": {"v": seeing(upstream)}}
    upstream.default = answer()
    upstream.will(answer(), never)
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    with gateway_process(tmp_path, env={"TMPDIR": str(scratch)}, **config) as gateway:
        for name in "abc":
            upload(gateway, name)
        eventually(lambda: len(upstream.calls) == 2)
        assert "vips" not in Path(f"/proc/{gateway.process.pid}/maps").read_text()
        gateway.process.kill()
    with gateway_process(tmp_path, **config) as gateway:
        ended = [(each["status"], each["error"]) for each in settled(gateway)]
        assert ended == [("valid", None)] * 3
        assert [record.purpose for record in gateway.records()] == ["draft"] * 3
    assert len(upstream.calls) == 4
    assert not list(scratch.iterdir())


def test_two_replicas_run_each_draft_once_and_one_at_a_time(postgres, upstream, tmp_path):
    config = {"ledger": postgres.database(), "deployments": {"v": seeing(upstream)}}
    go = threading.Event()
    upstream.default = once(go, answer())
    with gateway_process(tmp_path, **config) as one, gateway_process(tmp_path, **config) as two:
        for number, gateway in enumerate([one, two] * 2):
            upload(gateway, notes=f"piece {number}")
        eventually(lambda: upstream.calls)
        assert [each["status"] for each in exported(two)] == ["running"] + ["queued"] * 3
        go.set()
        assert [each["status"] for each in settled(two)] == ["valid"] * 4

    asked = [call.body["messages"][-1]["content"][1]["text"][-7:] for call in upstream.calls]
    assert asked == [f"piece {number}" for number in range(4)]


def test_two_workers_on_postgresql_draft_edit_and_keep_versions(postgres, upstream, tmp_path):
    config = {"ledger": postgres.database(), "deployments": {"v": seeing(upstream)}}
    go = threading.Event()
    upstream.default = once(go, answer())
    with gateway_process(tmp_path, "--workers", 2, drafts={"concurrency": 2}, **config) as gateway:
        gateway.http.headers["connection"] = "close"
        first, *_ = (upload(gateway, f"{number}.png") for number in range(5))
        eventually(lambda: len(upstream.calls) == 2)
        assert [each["status"] for each in exported(gateway)] == ["running"] * 2 + ["queued"] * 3
        go.set()
        assert [each["status"] for each in settled(gateway)] == ["valid"] * 5
        base = fingerprint(TITLE)
        with ThreadPoolExecutor(6) as pool:
            rivals = pool.map(lambda n: edit(gateway, first, "title", f"T{n}", base=base), range(6))
        assert sorted(each.status_code for each in rivals) == [200] + [409] * 5
        act(gateway, first, "restore", version=versions(gateway, first)[0])
        assert exported(gateway)[0]["output"]["title"] == TITLE
        give_template(gateway, "Title,Price\n")
        assert len(rows(gateway, "filled.csv")) == 5
    assert len(upstream.calls) == 5


@pytest.mark.slow
def test_a_shutdown_hands_the_draft_back_at_once(upstream, tmp_path):
    upstream.will(never)
    with gateway_process(tmp_path, deployments={"v": seeing(upstream)}) as gateway:
        draft_id = upload(gateway)
        eventually(lambda: upstream.calls)
        gateway.process.terminate()
        gateway.process.wait()
    with closing(Database(f"sqlite:///{tmp_path}/cabida.db")) as database:
        draft = DraftStore(database).get(draft_id)

    assert (draft.state, draft.starts) == ("queued", 0)


def test_an_answer_waits_for_a_database_that_is_down(serve, postgres, upstream):
    go = threading.Event()
    upstream.will(once(go, answer()))
    gateway = serve(ledger=postgres.database(), deployments={"v": seeing(upstream)})
    upload(gateway)
    eventually(lambda: upstream.calls)
    postgres.stop()
    try:
        go.set()
        eventually(lambda: gateway.http.get("/health").json()["ledger"] == "degraded")
        assert gateway.http.get("/drafts").status_code == 503
    finally:
        postgres.start()
    eventually(lambda: gateway.http.get("/health").json()["ledger"] == "ok")

    assert settled(gateway)[0]["input_tokens"] == 1000
    assert len(upstream.calls) == 1


@pytest.mark.slow
def test_an_answer_waits_for_a_database_that_is_locked(serve, upstream, tmp_path):
    go = threading.Event()
    upstream.will(once(go, answer()))
    gateway = serve(deployments={"v": seeing(upstream)})
    upload(gateway)
    eventually(lambda: upstream.calls)
    with closing(sqlite3.connect(tmp_path / "cabida.db")) as rival:
        rival.execute("BEGIN IMMEDIATE")
        go.set()
        eventually(lambda: gateway.http.get("/health").json()["ledger"] == "degraded")

    assert settled(gateway)[0]["status"] == "valid"
    assert len(upstream.calls) == 1
