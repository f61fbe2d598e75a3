"""Counts against what real engines make of the same request."""

from contextlib import ExitStack
from importlib.util import find_spec

import pytest

from cabida.core.errors import TemplateRefused
from cabida.counting.templated.llama_cpp.renderer import LlamaCppRenderer
from cabida.counting.templated.prompts import count_pieces
from cabida.wire.codecs import parse_request
from tests.support.counting import expressions
from tests.support.counting import template_counts as accuracy
from tests.support.counting.counters import hosted_counter
from tests.support.counting.further_requests import ASK, REQUESTS, chat, turn
from tests.support.counting.styles import STYLES
from tests.support.counting.templates import AGENT_TEMPLATE, ENGINES, TODAY, count
from tests.support.counting.texts import SAMPLES
from tests.support.needs import missing, recordings
from tests.support.programs import llama_server


@pytest.fixture
def rendering(tmp_path):
    """Start llama-server with a template, or with the model's own. Gives its URL and the file."""
    if not find_spec("rattler"):
        missing("llama.cpp is installed by rattler, which comes with the development set-up")

    def start(source):
        file = source and tmp_path / "chat.jinja"
        if file:
            file.write_text(source, "utf-8")
        return stack.enter_context(llama_server(*accuracy.template_flags(file))).url, file

    with ExitStack() as stack:
        yield start


@pytest.mark.recordings
@pytest.mark.parametrize("engine", ENGINES)
def test_every_recorded_count_is_matched_and_called_exact(smol, engine):
    rows = [row for row in accuracy.recorded(recordings("templates")) if row["engine"] == engine]

    tally = accuracy.score(rows)[engine]

    assert tally["equal"] == tally["called exact"] == tally["requests"] > 1000


@pytest.mark.recordings
def test_what_a_recorded_template_refused_we_refuse_in_its_words(smol):
    rows = accuracy.recorded(recordings("templates"))
    refusals = {
        (row["engine"], row["file"]): row for row in rows if "alternate" in row.get("error", "")
    }
    assert refusals
    for (engine, file), row in refusals.items():
        with pytest.raises(TemplateRefused, match="roles must alternate"):
            count(smol, row["body"], engine, template=file.read_text("utf-8"))


def test_the_tally_notices_a_wrong_count(smol):
    row = {"engine": "vllm", "file": None, "request": "ask", "body": chat(ASK), "tokens": 1000}

    tally = accuracy.score([row])["vllm"]

    assert (tally["equal"], tally["falsely exact"], tally["under the bound"]) == (0, 1, 1)


@pytest.mark.engine
@pytest.mark.parametrize("source", [None, AGENT_TEMPLATE], ids=["own", "agent"])
def test_counts_equal_a_real_llama_server(smol, rendering, source):
    tally = accuracy.score(accuracy.from_llama_server(*rendering(source), REQUESTS))["llama.cpp"]

    assert tally["equal"] == tally["called exact"] == tally["requests"] > 45


@pytest.mark.engine
@pytest.mark.parametrize("style", STYLES)
def test_counts_equal_a_real_llama_server_on_each_style_of_template(smol, rendering, style):
    rows = accuracy.from_llama_server(*rendering(STYLES[style]), REQUESTS)

    tally = accuracy.score(rows)["llama.cpp"]

    assert tally["equal"] == tally["called exact"] == tally["requests"] > 35


@pytest.mark.engine
def test_long_texts_of_every_kind_count_as_on_a_real_llama_server(smol, rendering):
    bodies = {kind: chat(turn("user", text)) for kind, text in SAMPLES.items()}
    history = [turn(role, text) for text in SAMPLES.values() for role in ("assistant", "user")]
    bodies["all of them"] = chat(ASK, *history)

    tally = accuracy.score(accuracy.from_llama_server(*rendering(None), bodies))["llama.cpp"]

    assert tally["equal"] == tally["called exact"] == len(bodies)


@pytest.mark.engine
@pytest.mark.parametrize("source", [None, AGENT_TEMPLATE], ids=["own", "agent"])
def test_an_unknown_models_estimate_bounds_a_real_llama_server(rendering, source):
    bodies = REQUESTS | {kind: chat(turn("user", text)) for kind, text in SAMPLES.items()}
    rows = [
        row for row in accuracy.from_llama_server(*rendering(source), bodies) if "tokens" in row
    ]
    estimate = hosted_counter("mystery", None).count

    too_low = [
        row["request"]
        for row in rows
        if estimate(parse_request("chat", row["body"]), TODAY).upper_bound < row["tokens"]
    ]

    assert len(rows) > 70
    assert too_low == []


@pytest.mark.engine
def test_expressions_mean_what_they_mean_to_llama_server(rendering):
    renderer = LlamaCppRenderer(expressions.TEMPLATE, {})
    url, _ = rendering(expressions.TEMPLATE)
    for case, expression in enumerate(expressions.EXPRESSIONS):
        body = chat(ASK, chat_template_kwargs=expressions.VALUES | {"case": case})
        prompt = accuracy.ask_llama_server(url, body)["prompt"]
        assert renderer.render(body, TODAY).prompt == prompt, expression


@pytest.mark.engine
def test_the_engines_pieces_give_the_components_that_its_tokenizer_gives(smol, rendering):
    body = chat(turn("system", "Responde en español, 東京."), ASK)
    unknown_bytes = chat(turn("user", ".\x04/"))
    url, _ = rendering(None)
    answer = accuracy.ask_llama_server(url, body)
    truth = accuracy.ask_llama_server(url, unknown_bytes)["tokens"]
    lengths = [len(piece.encode() if type(piece) is str else piece) for piece in answer["pieces"]]

    conversation = parse_request("chat", body).conversation
    counted = count_pieces(conversation, answer["prompt"], lengths, image_tokens=0)

    assert counted.components == count(smol, body).components
    doubted = count(smol, unknown_bytes)
    assert not doubted.exact
    assert doubted.total < truth <= doubted.upper_bound
