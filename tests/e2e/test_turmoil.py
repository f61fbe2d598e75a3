"""A hostile key, a misbehaving upstream and every fault of ours, beside a key that behaves."""

import asyncio
import os
import random
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import httpx2
import psutil
import pytest

from cabida.store.database import Database
from cabida.store.ledger import Ledger
from tests.support.counting.attachments import pdf, with_file
from tests.support.full_disk import PIPED_CABIDA, full_disk
from tests.support.gateway import ask, gateway_process
from tests.support.processes import eventually, free_port
from tests.support.programs import valkey_server
from tests.support.team import OPS, SECRETS, A, B, hang_up, keys, plain, spent, workers_of
from tests.support.upstream import DISCONNECT, Events, chat_stream, completion, failure

pytestmark = pytest.mark.usefixtures("secrets")

SEED = int(os.environ.get("CABIDA_SEED", 1))
HOSTILE_BUDGET, SMALL_BUDGET = 0.5, 0.3
ANSWER = 0.01
"""Dollars: a hundred tokens of output, and input is free."""
C = {"x_api_key": "secret-c"}
POISONS = [
    "maximum context length is 300 tokens",
    "input tokens exceed the configured limit of 260",
    "server busy, try again in 20h",
    "credit balance is too low",
    "a\0b",
]


def honest(seen):
    if kind := seen.body.get("response_format", {}).get("type"):
        return failure(400 if len(kind) % 2 else 500, f"Unknown format: {kind}")
    usage = completion(prompt_tokens=400, completion_tokens=100)["usage"]
    if seen.body.get("stream"):
        stream = chat_stream("Hel", "lo.", prompt_tokens=400)
        stream.items[-2]["usage"] = usage
        return stream

    async def answer(_):
        await asyncio.sleep(0.2 if seen.body.get("user") == "leaves" else 0.01)
        return completion(usage=usage)

    return answer


FAULTS = [
    failure(500),
    failure(503, headers={"retry-after": "1"}),
    failure(429, "Rate limit reached. Try again in 1s."),
    failure(404, "No file with the id 'file-gone' was found."),
    failure(400, "This model's maximum context length is 10 tokens."),
    completion(prompt_tokens=10_000_000),
    completion(prompt_tokens=400, completion_tokens=2_000_000_000),
    completion(model="a\0b" * 10_000),
    {"choices": "none"},
    Events([DISCONNECT]),
    Events([b"data: [DONE]\n\n"]),
]


def request(rng, **fields):
    return ask("word " * 390, model="auto", max_tokens=100, stream=rng.random() < 0.3) | fields


def misbehave(served, rng):
    match rng.randrange(6):
        case 0:
            served.chat(request(rng, response_format={"type": rng.choice(POISONS)}), **A)
        case 1:
            hang_up(served, request(rng, user="leaves"), A, rng.choice([0, 0.002, 0.1]))
        case 2:
            served.chat(request(rng, model="gpt-4o" + rng.choice([" " * 100_000, "\0"])), **A)
        case 3:
            served.chat(request(rng), x_cabida_conversation="the good key's", **A)
        case 4:
            served.chat(ask("ACGT" * 100_000, model="auto"), **A)
        case 5:
            served.chat(request(rng, n=rng.choice([1, 128]), max_tokens=2**32), **A)


def count_reserves(address):
    with closing(Database(address)) as database:
        return sum(len(Ledger(database).account(name)[1]) for name in "abc")


@pytest.mark.slow
def test_the_key_that_behaves_is_served_recorded_and_charged_truly(
    tmp_path, upstream, second_upstream, postgres
):
    faults, port = random.Random(SEED), free_port()
    served_by_odd = defaultdict(list)

    def odd(seen):
        if faults.random() < 0.3:
            return faults.choice(FAULTS)
        served_by_odd[seen.body.get("user")].append(seen)
        return honest

    upstream.default = odd
    second_upstream.default = honest
    priced = {"price": {"input": 0, "output": 100}, "served_context_window": 8000}
    config = {
        "ledger": postgres.database(),
        "redis": f"redis://127.0.0.1:{port}/0",
        "deployments": {
            "odd": plain(upstream, **priced),
            "sound": plain(second_upstream, **priced),
        },
        "limits": {"lease": 6},
        "routes": {"auto": {"deployments": ["odd", "sound"], "sticky": False}},
        "keys": keys({"budget_usd": HOSTILE_BUDGET}, {"budget_usd": 1000})
        | {"c": {"key_env": "KEY_C", "budget_usd": SMALL_BUDGET}},
    }
    replies, cut, kills, over = {"b": [], "c": []}, [], [], threading.Event()

    def behave(name, key, pause, seed):
        rng = random.Random(seed)
        while not over.wait(pause):
            began = time.monotonic()
            try:
                headers = {"connection": "close", "x_cabida_conversation": "the good key's"}
                replies[name].append(served.chat(request(rng, user=name), **key, **headers))
            except httpx2.TransportError:
                cut.append((began, time.monotonic()))

    def be_hostile():
        rng = random.Random(SEED)
        while not over.wait(0.02):
            with suppress(httpx2.TransportError, OSError):
                misbehave(served, rng)

    def goes_on():
        enough = len(replies["b"]) + 15
        eventually(lambda: len(replies["b"]) > enough, 120)

    def recovers():
        since = len(replies["b"])
        eventually(lambda: sum(each.is_success for each in replies["b"][since:]) > 20, 120)

    def kill_a_worker():
        began = time.monotonic()
        eventually(lambda: workers_of(served))[0].kill()
        goes_on()
        kills.append((began, time.monotonic()))

    def without_valkey(meanwhile):
        valkey.close()
        meanwhile()
        valkey.enter_context(valkey_server(port=port))

    def without_postgresql(meanwhile):
        postgres.stop()
        try:
            meanwhile()
        finally:
            postgres.start()

    def fill_the_disk():
        """With PostgreSQL down too, nothing takes a reserve, so no budgeted call is sent."""
        with full_disk(*workers_of(served)):
            goes_on()
            sent = len(second_upstream.calls) + len(upstream.calls)
            goes_on()
            assert len(second_upstream.calls) + len(upstream.calls) == sent

    def kill_the_children():
        def kill_readers():
            children = [child for worker in workers_of(served) for child in worker.children()]
            for child in children:
                with suppress(psutil.NoSuchProcess):
                    child.kill()
            return children

        def send_file(pages):
            body = with_file(pdf(pages)) | {"model": "auto", "max_tokens": 100}
            return served.chat(body, **OPS, connection="close")

        # Too many pages for any window: a reader's death must never let them through.
        reading = pool.submit(send_file, 400)
        eventually(kill_readers)
        assert reading.result().status_code in (400, 503)
        assert send_file(400).status_code == 400

    def cut_the_file_short():
        whole = served.config.read_text()
        served.config.write_text(whole[: whole.index("keys:")])
        eventually(
            lambda: (
                served.http.get("/health", headers={"x-api-key": SECRETS["KEY_OPS"]}).json()[
                    "configuration"
                ]
                == "degraded"
            )
        )
        goes_on()
        for _ in range(6):
            assert served.chat(ask(model="auto"), connection="close").status_code == 401
        served.config.write_text(whole)

    upsets = [
        lambda: without_postgresql(fill_the_disk),
        kill_the_children,
        cut_the_file_short,
        kill_a_worker,
        lambda: without_valkey(lambda: None),
        lambda: without_valkey(goes_on),
        lambda: without_postgresql(kill_a_worker),
        lambda: without_postgresql(lambda: without_valkey(goes_on)),
    ]
    random.Random(SEED).shuffle(upsets)
    env = SECRETS | {"KEY_C": C["x_api_key"]}
    with ExitStack() as valkey:
        valkey.enter_context(valkey_server(port=port))
        with (
            gateway_process(
                tmp_path, "--workers", 2, env=env, command=PIPED_CABIDA, **config
            ) as served,
            ThreadPoolExecutor(6) as pool,
        ):
            eventually(lambda: "is serving" in served.process.output(), 120)
            callers = [("b", B, 0.05), ("b", B, 0.05), ("c", C, 0.2), ("c", C, 0.2)]
            running = [pool.submit(behave, *each, SEED + n) for n, each in enumerate(callers)]
            running.append(pool.submit(be_hostile))
            try:
                for upset in upsets:
                    upset()
                    recovers()
                eventually(lambda: replies["c"][-1].status_code == 429, 120)
            finally:
                over.set()
            for each in running:
                each.result()
            answered = [r for each in replies.values() for r in each if r.status_code == 200]
            ids = {each.headers["x-cabida-request-id"] for each in answered}
            eventually(lambda: ids <= {r.id for r in served.records() if r.status == "answered"})
            eventually(lambda: not count_reserves(config["ledger"]), 60)
            records = served.records()

    statuses = Counter(each.status_code for each in replies["b"])
    assert set(statuses) <= {200, 503}
    assert statuses[200] > 100
    assert not any('"error"' in each.text for each in answered)
    refusals = (each.json()["error"]["code"] for each in replies["b"] if each.status_code == 503)
    assert set(refusals) <= {"ledger_unavailable"}
    # A killed worker takes its own connections with it, and no others.
    assert all(any(start <= end and began <= stop for start, stop in kills) for began, end in cut)
    assert SMALL_BUDGET - 3 * ANSWER < spent(served, "c") <= SMALL_BUDGET + 1e-9
    assert spent(served, "a") <= HOSTILE_BUDGET + 1e-9
    # Every call that was served is paid for, though its worker was killed.
    for name in "bc":
        calls = [seen for seen in second_upstream.calls if seen.body.get("user") == name]
        assert spent(served, name) >= ANSWER * len(calls + served_by_odd[name]) - 1e-9
    owners = {(each.conversation, each.key_name) for each in records if each.conversation}
    assert len(owners) == len(dict(owners))
