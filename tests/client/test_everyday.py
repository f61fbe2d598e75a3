"""Settings, files, follow-ups, streams and embeddings, as short as they should be."""

import base64
import json
from pathlib import Path

import pytest
from pydantic import BaseModel

import cabida
from cabida.testing import call, fake
from tests.support.counting.attachments import pdf
from tests.support.requests import tool, user
from tests.support.tool_calls import Caller, deployment
from tests.support.upstream import DISCONNECT, Events, chat_stream, chunk, completion

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
PRICE = {"input": 1, "output": 1}


class Line(BaseModel):
    name: str
    amount: int


LINES = [Line(name="Rope and tackle", amount=12), Line(name="Tar", amount=3)]


def refund(order: str) -> str:
    """Refund an order."""
    return "Done."


def test_a_name_and_a_key_are_enough_and_no_file_is_written(upstream, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setenv("OPENAI_BASE_URL", upstream.url)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test")
    with cabida.SyncCabida(model="gpt-4o-mini", ledger=False) as gate:
        result = gate.run("Hi", system="Be brief.", temperature=0, max_tokens=500, stop="\n")
        gate.run({"model": "gpt-4o", "messages": [user("Hi")]}, extra_body={"store": True})

    first, second = (seen.body for seen in upstream.calls)
    assert first == {
        "model": "gpt-4o-mini",
        "messages": [{"role": "system", "content": "Be brief."}, user("Hi")],
        "temperature": 0,
        "max_completion_tokens": 500,
        "stop": ["\n"],
    }
    assert (second["model"], second["store"]) == ("gpt-4o", True)
    assert result.cost_usd > 0 and not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["gpt-4.1", "haiku"])
def test_files_and_settings_are_taken_by_strict_providers(library, providers, tmp_path, api, name):
    files = {"scan.PDF": pdf(1), "photo.jpg": PNG, "notes.txt": b"\xef\xbb\xbfCaf\xc3\xa9"}
    for file, content in files.items():
        (tmp_path / file).write_bytes(content)
    gate = library(deployments={"d": providers.deployment(name)})

    gate.run(["Read.", *map(tmp_path.joinpath, files)], api=api, system="Brief.", max_tokens=77)

    sent = json.dumps(providers[name].calls[0].body, ensure_ascii=False)
    assert not providers.refusals
    assert all(
        w in sent for w in ("application/pdf", "image/png", '"Café"', "Brief.", '_tokens": 77')
    )


def test_mistakes_are_named(tmp_path):
    (tmp_path / "a.docx").write_bytes(b"PK\x03\x04\0")
    with fake() as gate:
        for request, options, cause in [
            (Path("absent.pdf"), {}, "Cannot read absent.pdf"),
            (tmp_path / "a.docx", {}, "is not a PDF"),
            (["Read.", b"bytes"], {}, "texts, paths and blocks"),
            ("Hi", {"temperature": "hot"}, "temperature"),
            ("Hi", {"stop": "x", "api": "responses"}, "no setting stop"),
        ]:
            with pytest.raises(cabida.InvalidRequest, match=cause):
                gate.run(request, **options)
        with pytest.raises(TypeError, match="Did you mean 'temperature'"):
            gate.run("Hi", temprature=0)


def test_a_chat_is_followed_up_in_words(api):
    with fake(["The Nile.", "In Africa."]) as gate:
        first = gate.run("Name a river.", system="Be brief.", api=api, temperature=0)
        gate.run(first.follow_up("Where?"), system="Be brief.", api=api)

    said = [message["content"] for message in gate.requests[1]["messages"]]
    assert said == ["Be brief.", "Name a river.", "The Nile.", "Where?"]
    assert gate.requests[1]["temperature"] == 0


def test_tools_are_added_to_the_bodys_own_once():
    with fake([call(refund, order="A1"), "Done."]) as gate:
        first = gate.run({"messages": [user("Go.")], "tools": [tool("look")]}, tools=[refund])
        gate.run(first.follow_up(["Done."]), tools=[refund])

    for request in gate.requests:
        assert [each["function"]["name"] for each in request["tools"]] == ["look", "refund"]


def test_a_forced_function_call_is_followed_up(library, upstream):
    reply = completion(None, finish="function_call")
    reply["choices"][0]["message"]["function_call"] = {"name": "look", "arguments": "{}"}
    upstream.will(reply)
    gate = library(deployments={"d": deployment(upstream)})
    forced = {"functions": [tool("look")["function"]], "function_call": {"name": "look"}}

    gate.run(gate.run({"messages": [user("Go.")], **forced}).follow_up(["Rain."]))

    sent = upstream.calls[1].body
    assert sent["messages"][1:] == [
        reply["choices"][0]["message"],
        {"role": "function", "name": "look", "content": "Rain."},
    ]
    assert "function_call" not in sent


def test_a_stream_ends_in_a_result_that_can_be_followed_up(api):
    with fake(["The Nile is long.", "Yes."], price=PRICE) as gate:
        stream = gate.stream_text("Name a river.", api=api)
        with pytest.raises(cabida.InvalidRequest, match="to its end"):
            _ = stream.result
        pieces, result = list(stream), stream.result

        assert pieces == ["The", " Nile", " is", " long."] and result.text == "".join(pieces)
        assert result.usage.output_tokens and result.cost_usd and "Nile" in str(result.body)
        assert gate.run(result.follow_up("Is it?"), api=api).text == "Yes."


async def test_a_rejection_comes_before_any_piece_on_both_clients():
    with fake(["Yes."], window=500) as gate:
        with pytest.raises(cabida.RequestRejected):
            gate.stream_text("word " * 900).start()
        with gate.stream_text("Hi") as pieces:
            assert len(gate.requests) == 1 and list(pieces) == ["Yes."]
    async with fake(["Yes."], window=500) as gate:
        with pytest.raises(cabida.RequestRejected):
            await gate.stream("word " * 900).start()
        async with gate.stream_text("Hi") as pieces:
            assert [piece async for piece in pieces] == ["Yes."]


def test_partial_outputs_grow_and_the_result_is_the_repaired_one(api):
    wrong = [{"name": "Rope and tackle", "amount": "many"}]
    with fake([f"```json\n{json.dumps({'items': wrong})}\n```", LINES], price=PRICE) as gate:
        stream = gate.stream_partial("Read.", contract=list[Line], api=api)
        partials = list(stream)

    assert [{"name": "Rope and"}] in [partial.output for partial in partials]
    assert partials[-1] == cabida.Partial(wrong, "unchecked")
    assert stream.result.parsed == LINES and stream.result.cost_usd > 0


def test_partials_come_while_the_model_writes_and_start_again_after_a_fault(library, upstream):
    upstream.will(
        Events([chunk('{"name": "Ro'), 0.01, DISCONNECT]),
        chat_stream('{"name": "T', 'ar", "amount": 3}'),
        Events([chunk('{"name": "Ro'), 600]),
    )
    gate = library(deployments={"d": deployment(upstream)})

    stream = gate.stream_partial("Read.", contract=Line)
    assert [partial.output["name"] for partial in stream] == ["Ro", "T", "Tar"]
    assert stream.result.parsed == LINES[1]
    with gate.stream_partial("Read.", contract=Line) as unfinished:
        assert next(unfinished).output == {"name": "Ro"}
    assert upstream.abandoned.wait(10)


def test_partials_come_from_any_protocol_and_an_invalid_end_is_raised(library, upstream, spoken):
    Caller(upstream, ['{"name": "Tar"}'], ['{"name": "Tar"}'])
    gate = library(deployments={"d": deployment(upstream, spoken)})

    stream = gate.stream_partial("Read.", contract=Line)

    assert next(stream).output == {"name": "Tar"}
    with pytest.raises(cabida.OutputRejected, match="amount"):
        next(stream)


def test_any_number_of_texts_is_embedded_in_order():
    texts = [f"Text {n}" for n in range(2050)]
    with fake(price=PRICE) as gate:
        embedded = gate.embed(iter(texts), dimensions=4)

        assert [len(request["input"]) for request in gate.requests] == [2048, 2]
        assert embedded.vectors[-1:] == gate.embed(texts[-1], dimensions=4).vectors
    assert embedded.cost_usd == pytest.approx(embedded.input_tokens / 1e6)
    assert len(embedded.vectors) == 2050 and embedded.input_tokens > 2050


def test_a_late_text_that_is_too_long_is_found_before_any_is_paid_for():
    with fake([], window=1000) as gate, pytest.raises(cabida.RequestRejected) as raised:
        gate.embed(["a"] * 2050 + ["word " * 5000], dimensions=2)

    assert "input[2]" in str(raised.value) and "is texts[2048]" in str(raised.value)
    assert not gate.requests


def test_a_key_that_is_given_twice_loses_no_rows():
    with fake(['{"items": ["a"], "items": ["b"]}', ["a", "b"]]) as gate:
        assert gate.run("List them.", contract=list[str]).parsed == ["a", "b"]
        with pytest.raises(TypeError, match="as `contract`"):
            gate.run("List them.", response_model=list[str])
