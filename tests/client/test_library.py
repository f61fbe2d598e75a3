import asyncio

import pytest

import cabida
from tests.support.gateway import ask
from tests.support.processes import eventually
from tests.support.requests import sized, smol
from tests.support.upstream import DISCONNECT, Events, chunk


def test_the_public_names():
    assert all(getattr(cabida, name) for name in cabida.__all__)
    assert set(cabida.__all__) == {
        *("Cabida", "SyncCabida", "http_client", "async_http_client"),
        *("Stream", "AsyncStream", "Partial", "Item", "Packed", "Embeddings", "testing"),
        *("Verdict", "Plan", "Result", "ToolCall", "Usage"),
        *("Contract", "Outcome", "Finding", "load_contract"),
        *("Suggestion", "Cut"),
        *("CabidaError", "InvalidRequest", "ConfigError", "UpstreamError"),
        *("RequestRejected", "OutputRejected"),
    }


async def test_count_plan_run_and_stream(upstream, tmp_path):
    config = {"ledger": str(tmp_path / "l.db"), "deployments": {"local": smol(upstream)}}
    async with cabida.Cabida(config) as gate:
        assert (await gate.count(sized(77))).input_tokens == 77
        assert (await gate.plan(sized(901))).chosen is None
        results = await asyncio.gather(*(gate.run(ask("cut \ud83d")) for _ in range(5)))
        deltas = [each["choices"][0]["delta"] async for each in gate.stream(ask())]
        with pytest.raises(cabida.RequestRejected) as raised:
            await gate.run(sized(901))

    assert {each.text for each in results} == {"Hello."}
    assert deltas == [{"content": "Hel"}, {"content": "lo."}, {}]
    assert (raised.value.details["excess"], len(raised.value.request_id)) == (1, 20)


async def test_the_sync_face_works_inside_an_event_loop(library, upstream):
    assert (
        library(deployments={"local": smol(upstream)}).run(ask()).body["object"]
        == "chat.completion"
    )


def test_a_stream_raises_its_fault_and_closing_it_cancels_the_call(library, upstream):
    upstream.will(Events([chunk("a"), 0.1, DISCONNECT]), Events([chunk("a"), 600]))
    gate = library(deployments={"local": smol(upstream)})

    with pytest.raises(cabida.UpstreamError, match="broke"):
        list(gate.stream(ask()))
    stream = gate.stream(ask())
    next(stream)
    stream.close()

    eventually(upstream.abandoned.is_set)


def test_a_value_that_is_not_json_is_named(library, upstream):
    with pytest.raises(cabida.InvalidRequest, match="not JSON"):
        library(deployments={"local": smol(upstream)}).count(ask(extra=object()))
