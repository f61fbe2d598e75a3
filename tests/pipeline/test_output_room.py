"""The reserve is a floor: where the route says so, an answer may use the room that is free."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from cabida.core.conversation import ToolCall
from tests.support.gateway import ask
from tests.support.tool_calls import deployment
from tests.support.upstream import completion
from tests.support.weak_model import WeakModel, call, hear, question, self_hosted

WINDOW = 32_768


@pytest.fixture
def raising(serve, upstream):
    def start(**settings):
        local = self_hosted(upstream, served_context_window=WINDOW, **settings)
        routes = {"raising": {"deployments": ["local"], "raise_output_cap": True}}
        return serve(deployments={"local": local}, routes=routes)

    return start


def caps(upstream):
    return [seen.body.get("max_tokens") for seen in upstream.calls]


def test_a_cap_at_the_reserve_is_raised_to_the_free_room(raising, upstream):
    served = raising()

    raised = served.chat(ask("word " * 5000, model="raising", max_tokens=4096))
    for name, cap in (("raising", 512), ("raising", None), ("local", 4096)):
        served.chat(ask(model=name, max_tokens=cap))

    room = WINDOW - 256 - served.records()[0].upper_bound
    assert caps(upstream) == [room, 512, None, 4096]
    assert f"raised the output cap from 4096 to {room}" in raised.headers["x-cabida-changes"]


def test_it_stays_within_the_models_own_cap(raising, upstream):
    raising(max_output_tokens=8192).chat(ask(model="raising", max_tokens=4096))

    assert caps(upstream) == [8192]


@pytest.mark.parametrize("cap", [None, 32_000])
def test_slots_that_share_a_window_run_together_and_never_overfill_it(raising, upstream, cap):
    served, running, loads = raising(shared_window=True), [], []

    async def answer(seen):
        running.append(seen.body["max_tokens"])
        loads.append(list(running))
        await asyncio.sleep(0.3)
        running.remove(seen.body["max_tokens"])
        return completion()

    upstream.default = answer
    with ThreadPoolExecutor(6) as pool:
        bodies = [ask(model="raising", max_tokens=cap)] * 6
        statuses = {response.status_code for response in pool.map(served.chat, bodies)}

    assert statuses == {200}
    assert max(map(sum, loads)) < WINDOW
    assert max(map(len, loads)) >= 3
    assert max(caps(upstream)) > 16_000 > min(caps(upstream)) >= 4096


def test_a_raised_cap_falls_back_to_what_a_budget_can_pay(serve, upstream, monkeypatch):
    monkeypatch.setenv("KEY", "k" * 24)
    served = serve(
        deployments={"d": deployment(upstream) | {"price": {"input": 0, "output": 100}}},
        routes={"r": {"deployments": ["d"], "raise_output_cap": True}},
        keys={"a": {"key_env": "KEY", "budget_usd": 1}},
    )

    served.chat(ask(model="r", max_tokens=4096), authorization=f"Bearer {'k' * 24}")

    assert caps(upstream) == [4096]


@pytest.mark.parametrize(("engine", "more"), [("sglang", 32_000), ("generic", 8192)])
def test_the_repair_of_a_cut_off_call_gets_more_room(serve, upstream, stream, engine, more):
    weak = WeakModel(upstream, ToolCall("c", "read", '{"path": "a'), call(path="a"))
    weak.stop_reason = "length"
    upstream.will(weak, lambda seen: setattr(weak, "stop_reason", None) or weak)
    route = {"deployments": ["d"], "check_tools": True}
    served = serve(deployments={"d": self_hosted(upstream, engine=engine)}, routes={"r": route})

    heard = hear(served, "chat", question("chat", "r", stream, max_tokens=4096))

    assert (heard.calls, caps(upstream)) == ((("read", {"path": "a"}),), [4096, more])
