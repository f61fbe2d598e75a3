"""One client serves a second `with`, another event loop and a forked child."""

import asyncio
import subprocess
import sys
from contextlib import closing

import pytest

import cabida
from cabida.store.database import Database
from cabida.store.ledger import Ledger
from tests.support.gateway import ask
from tests.support.team import plain


@pytest.fixture
def config(tmp_path, upstream):
    return {"ledger": f"sqlite:///{tmp_path}/cabida.db", "deployments": {"d": plain(upstream)}}


def count_answered(config):
    with closing(Database(config["ledger"])) as database:
        return [record.status for record in Ledger(database).newest(limit=99)].count("answered")


def test_it_is_entered_again_on_one_loop_and_on_another(config):
    gate = cabida.Cabida(config)

    async def use():
        async with asyncio.timeout(30), gate:
            await gate.run(ask())

    async def use_in_turn_and_together():
        await use()
        await asyncio.gather(use(), use())
        async with gate:
            await use()
            await gate.run(ask())

    for _ in range(2):
        asyncio.run(use_in_turn_and_together())

    assert count_answered(config) == 10


def test_the_synchronous_one_is_entered_again(config):
    gate = cabida.SyncCabida(config)
    for _ in range(2):
        with gate:
            gate.run(ask())

    with pytest.raises(RuntimeError, match="closed"):
        gate.run(ask())
    assert count_answered(config) == 2


CLIENTS = {
    "library": "gate = cabida.SyncCabida(config); call = lambda: gate.run(body)",
    "async": "gate = cabida.Cabida(config); call = lambda: asyncio.run(gate.run(body))",
    "sdk": """gate = cabida.http_client(config)
call = lambda: gate.post("http://127.0.0.1/v1/chat/completions", json=body).raise_for_status()""",
}
FORKS = """
import asyncio, os, signal, sys, cabida
config = {config!r}
body = {{"model": "d", "messages": [{{"role": "user", "content": "Hi" + " " * 600_000}}]}}
{client}
call()
if os.fork() == 0:
    signal.alarm(60)
    call()
    sys.exit()
assert os.wait()[1] == 0
call()
parent_lives, end = os.pipe()
has_called, tell = os.pipe()
if os.fork() == 0:
    signal.alarm(60)
    os.close(end)
    call()
    os.write(tell, b"1")
    os.read(parent_lives, 1)
    call()
    os._exit(0)
os.read(has_called, 1)
"""


@pytest.mark.slow
@pytest.mark.parametrize("client", CLIENTS)
def test_children_and_their_parent_all_record_whichever_ends_first(config, client):
    script = FORKS.format(config=config, client=CLIENTS[client])

    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120)

    assert (done.returncode, b"Traceback" in done.stderr) == (0, False), done.stderr
    assert count_answered(config) == 5
