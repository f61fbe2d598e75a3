"""`map` keeps order, a budget and what is finished."""

import asyncio
import itertools
import json
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import pytest
from pydantic import BaseModel, field_validator

import cabida
from cabida.testing import call, fake
from tests.support.processes import eventually
from tests.support.team import plain
from tests.support.upstream import completion, failure

PRICE = {"input": 0, "output": 1000}
"""A tenth of a cent for each token of an answer."""


class Number(BaseModel):
    value: int


def number_in(request):
    asked = next(message for message in request["messages"] if message["role"] == "user")
    return int(asked["content"].split()[-1])


def echo(request):
    return Number(value=number_in(request))


def numbers(stop):
    return map(str, range(stop))


def values(items):
    return [item.parsed and item.parsed.value for item in items]


def test_results_come_in_order_and_a_failure_is_its_items_own(tmp_path):
    async def answer(request):
        for _ in range(50 - 10 * number_in(request)):
            await asyncio.sleep(0)
        faults = {1: cabida.InvalidRequest("Not that one."), 2: "No JSON."}
        return faults.get(number_in(request), echo(request))

    given = [*numbers(4), "9 " * 9000, tmp_path / "absent.pdf", 7, "4"]
    with fake(answer, window=2000, price=PRICE) as gate:
        items = list(gate.map(given, prompt="Say", contract=Number, temperature=0))

    assert values(items) == [0, None, None, 3, None, None, None, 4]
    assert [(item.index, item.input) for item in items] == list(enumerate(given))
    assert [item.error.status for item in items if item.error] == [400, 422, 400, 400, 400]
    assert items[2].cost_usd == pytest.approx(0.004) and items[2].text == "No JSON."
    assert "Say\n\n0" in [request["messages"][-1]["content"] for request in gate.requests]


def test_a_generator_is_read_a_little_ahead_on_the_callers_thread_and_may_use_the_client():
    read = []
    with fake(echo) as gate, closing(sqlite3.connect(":memory:")) as database:

        def endless():
            for n in itertools.count():
                read.append(n)
                yield from gate.split(str(database.execute("SELECT ?", [n]).fetchone()[0]))

        first = list(itertools.islice(gate.map(endless(), contract=Number, concurrency=2), 30))

    assert values(first) == list(range(30)) and len(read) <= 30 + 8


async def test_the_async_client_gives_what_was_paid_for_before_its_sources_fault():
    async def source():
        yield "0"
        yield "1"
        raise LookupError

    seen = []
    async with fake(echo) as gate:
        with pytest.raises(LookupError):
            async for item in gate.map(source(), contract=Number):
                seen.append(item)

    assert values(seen) == [0, 1]


@pytest.mark.parametrize("limit", [{"max_concurrent": 3}, {}], ids=["stated", "refused"])
def test_it_goes_at_the_deployments_pace(library, upstream, limit):
    running, most = [], []

    async def answer(seen):
        if len(running) >= 3:
            return failure(429, "Too many at once.", headers={"retry-after": "0"})
        running.append(1)
        most.append(len(running))
        await asyncio.sleep(0.02)
        running.pop()
        return completion(echo(seen.body).model_dump_json())

    upstream.default = answer
    gate = library(deployments={"d": plain(upstream, **limit)})

    assert values(gate.map(numbers(24), contract=Number)) == list(range(24))
    assert max(most) == 3 and (len(upstream.calls) == 24 or not limit)


def test_a_budget_holds_with_repairs_and_retries_in_flight():
    billed, asked = [], set()

    async def answer(request):
        await asyncio.sleep(0.001)
        if number_in(request) == 1 and not asked:
            asked.add(1)
            return cabida.UpstreamError("Busy.", status=503)
        billed.append(request["max_tokens"] / 1000)
        is_repair = len(request["messages"]) > 2
        return (echo(request).model_dump_json() if is_repair else "No.").ljust(400)

    with fake(answer, price=PRICE) as gate:
        items = list(gate.map(numbers(40), contract=Number, max_tokens=10, budget_usd=0.255))

    assert sum(billed) == pytest.approx(0.25) == sum(item.cost_usd for item in items)
    assert len(items) == 40 and "budget of $0.255" in items[-1].error.message


def test_an_item_waits_for_others_holds_and_is_not_refused_for_them():
    with fake(echo, price=PRICE) as gate:
        items = gate.map(numbers(20), contract=Number, max_tokens=100, budget_usd=0.2)

        assert values(items) == list(range(20))


def test_a_budget_caps_an_answer_that_has_no_cap_and_needs_a_price():
    with fake(echo, price=PRICE) as gate, fake(echo, price=None) as unpriced:
        assert values(gate.map(["1"], contract=Number, budget_usd=5)) == [1]
        assert "price of fake is unknown" in str(next(unpriced.map(["1"], budget_usd=5)).error)
        assert next(gate.map(["1"], budget_usd=0)).error.code == "insufficient_quota"

    assert [request["max_tokens"] for request in gate.requests] == [4096] and not unpriced.requests


def test_only_what_is_unfinished_or_changed_is_sent_again(tmp_path):
    def sent(given, answer=echo, contract=Number, **options):
        with fake(answer) as gate:
            items = list(gate.map(given, contract=contract, resume=tmp_path / "job", **options))
        assert all(item.error or item.parsed.value == int(item.input) for item in items)
        return sorted(map(number_in, gate.requests))

    class Named(Number):
        name: str = ""

    def refuse_two(cls, value):
        assert value != 2
        return value

    Stricter = type("Number", (Number,), {"check": field_validator("value")(refuse_two)})

    assert sent(["1", "2", "3"], lambda r: "No." if number_in(r) == 3 else echo(r)) == [1, 2, 3, 3]
    assert sent(["4", "3", "2", "1", "1"]) == [1, 3, 4]
    assert sent(["1", "1", "2", "3", "4"]) == []
    assert sent(["1", "2"], contract=Stricter) == [2, 2]
    for change in ({"contract": Named}, {"prompt": "Say"}, {"model": "m"}, {"temperature": 1}):
        assert sent(["1"], **change) == [1]


def test_texts_calls_and_lists_are_resumed_as_they_were(tmp_path):
    def run(*answers):
        with fake(answers, price=PRICE) as gate:
            resume = tmp_path / "job"
            items = [*gate.map(["a", "b"], resume=resume)]
            items += gate.map(["c"], contract=list[Number], resume=resume)
        return [(i.text, i.tool_calls, i.parsed, i.stop_reason, i.cost_usd) for i in items]

    assert run("Hi\u2028\n", call("refund", amount=1), [Number(value=1)]) == run()


def test_a_file_cut_at_any_point_is_resumed(tmp_path):
    job = tmp_path / "job.jsonl"
    with fake(echo) as gate:
        list(gate.map(numbers(2), contract=Number, resume=job))
        whole = job.read_bytes()
        edited = b"\xef\xbb\xbf" + whole.replace(b"\n", b"\r\n\r\n")
        ends = [0, 5, whole.index(b"\n"), len(whole) - 9, len(whole) - 1]
        for content, lost in zip(
            [*(whole[:n] for n in ends), edited], [2, 2, 2, 1, 0, 0], strict=True
        ):
            job.write_bytes(content)
            gate.requests.clear()
            for _ in range(2):
                assert values(gate.map(numbers(2), contract=Number, resume=job)) == [0, 1]
            assert len(gate.requests) == lost, content


def test_a_budget_is_the_whole_jobs(tmp_path):
    with fake(echo, price=PRICE) as gate:

        def count_done(usd):
            options = {"max_tokens": 3, "budget_usd": usd, "resume": tmp_path / "job"}
            return sum(not item.error for item in gate.map(numbers(9), contract=Number, **options))

        assert [count_done(usd) for usd in (0.01, 0.01, 0.02)] == [3, 3, 6]


def test_ctrl_c_ends_the_job_and_leaves_the_client_usable(tmp_path):
    async def answer(request):
        if len(gate.requests) == 4:
            await asyncio.sleep(0.05)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            await asyncio.sleep(600)
        return echo(request)

    options = {"contract": Number, "resume": tmp_path / "job", "concurrency": 1}
    with fake(answer) as gate:
        with pytest.raises(KeyboardInterrupt):
            list(gate.map(numbers(9), **options))

        assert sum(item.resumed for item in gate.map(numbers(9), **options)) == 3


JOB = """
import cabida
with cabida.SyncCabida({{"deployments": {{"d": {deployment!r}}}}}, ledger=False) as gate:
    list(gate.map(map(str, range(6)), max_tokens=10, budget_usd=0.065, resume={job!r}))
"""


def test_a_killed_job_loses_no_answer_and_refills_no_budget(upstream, library, tmp_path):
    killed, job = threading.Event(), tmp_path / "job.jsonl"

    async def answer(seen):
        if number_in(seen.body) == 0 and not killed.is_set():
            await asyncio.sleep(600)
        return completion("Done.", prompt_tokens=8, completion_tokens=10)

    upstream.default = answer
    deployment = plain(upstream, price=PRICE)
    program = JOB.format(deployment=deployment, job=str(job))
    with subprocess.Popen([sys.executable, "-c", program]) as process:
        try:
            eventually(lambda: job.exists() and job.read_text().count("Done.") == 5, 60)
        finally:
            process.send_signal(signal.SIGKILL)
    killed.set()
    gate = library(deployments={"d": deployment})

    def resume(usd):
        return list(gate.map(numbers(6), max_tokens=10, budget_usd=usd, resume=job))

    assert resume(0.065)[0].error.code == "insufficient_quota"
    assert [item.resumed for item in resume(0.075)] == [False] + [True] * 5
    assert len(upstream.calls) == 7


def test_mistakes_are_named_and_no_file_is_harmed(tmp_path):
    data = tmp_path / "data.jsonl"
    data.write_text(json.dumps({"text": "mine"}))
    with fake(echo) as gate:
        for items, options, cause in [
            (["1"], {"resume": data}, "not a file that `map` wrote"),
            (["1"], {"resume": tmp_path / "absent" / "job"}, "Cannot write"),
            (["1"], {"budget_usd": float("nan")}, "budget_usd must be"),
            (["1"], {"concurrency": 0}, "concurrency must be"),
            (["1"], {"resume": True}, "resume must name a file"),
            (["1"], {"system": ["Be brief."]}, "system must be a text"),
            ("a text", {}, "a list or a generator"),
        ]:
            with pytest.raises(cabida.CabidaError, match=cause):
                list(gate.map(items, **options))

    assert json.loads(data.read_text()) == {"text": "mine"} and not gate.requests


@pytest.mark.parametrize("where", ["terminal", "notebook", "pipe"])
def test_progress_and_cost_show_only_where_someone_watches(where, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: where == "terminal")
    if where == "notebook":
        monkeypatch.setitem(sys.modules, "ipykernel", sys)
    with fake(["Four", cabida.InvalidRequest("No.")], price=PRICE) as gate:
        list(gate.map(["a", "b"]))

    out, err = capsys.readouterr()
    assert not out and (not err if where == "pipe" else "2/2" in err and "$0.0010, 1 failed" in err)


def test_an_answer_that_replaced_a_refused_one_is_not_paid_for_again(tmp_path):
    def refuse_one(cls, value):
        assert value != 1
        return value

    Stricter = type("Number", (Number,), {"check": field_validator("value")(refuse_one)})
    with fake([Number(value=1), Number(value=2)]) as gate:
        runs = [
            values(gate.map(["a"], contract=contract, resume=tmp_path / "job"))
            for contract in (Number, Stricter, Stricter)
        ]

    assert runs == [[1], [2], [2]]


def test_a_second_process_on_the_file_stops_before_it_pays(upstream, tmp_path):
    job = tmp_path / "job.jsonl"
    program = JOB.format(deployment=plain(upstream, price=PRICE), job=str(job))
    with fake(echo) as gate:
        first = gate.map(numbers(3), resume=job)
        next(first)
        second = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)

        assert len(list(first)) == 2
    assert "job.jsonl is in use by another `map`" in second.stderr and not upstream.calls


def test_a_map_that_was_left_gives_up_its_file(tmp_path):
    options = {"contract": Number, "resume": tmp_path / "job"}
    with fake(echo) as gate:
        left, later = gate.map(numbers(3), **options), gate.map(numbers(3), **options)
        next(left)

        assert next(later).resumed
        with pytest.raises(cabida.InvalidRequest, match="a later map took its resume file"):
            next(left)
    with fake(echo) as gate:
        assert next(gate.map(numbers(3), **options)).resumed


async def test_an_async_job_can_be_resumed_straight_after_a_break(tmp_path):
    options = {"contract": Number, "resume": tmp_path / "job"}
    async with fake(echo) as gate:
        async for _ in gate.map(numbers(50), **options):
            break

        assert values([item async for item in gate.map(numbers(50), **options)]) == [*range(50)]


@pytest.mark.parametrize("method", ["run", "map"])
def test_closing_the_client_ends_another_threads_call(method):
    asked, errors = threading.Event(), []

    async def answer(request):
        asked.set()
        await asyncio.sleep(600)

    def ask():
        try:
            list(getattr(gate, method)(["1"]))
        except RuntimeError as error:
            errors.append(str(error))

    with fake(answer) as gate:
        (thread := threading.Thread(target=ask, daemon=True)).start()
        assert asked.wait(30)
    thread.join(30)

    assert errors == ["This client is closed."]


def test_an_item_says_why_it_had_no_repair():
    with fake(["No." * 13], price=PRICE) as gate:
        (item,) = gate.map(["1"], contract=Number, max_tokens=10, budget_usd=0.015)

    assert "The repair could not be made. The job has too little left" in str(item.error)
