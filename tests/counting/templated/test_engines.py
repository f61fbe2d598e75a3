"""Counts against what real engines make of the same request."""

import pytest

from benchmarks import template_accuracy as accuracy
from cabida.core.errors import TemplateRefused
from cabida.counting.templated import count_pieces
from cabida.counting.templated.llama_cpp.renderer import LlamaCppRenderer
from cabida.wire.codecs import parse_request
from tests.counting.templated import expressions
from tests.counting.templated.further_requests import ASK, REQUESTS, chat, turn
from tests.counting.templated.support import AGENT_TEMPLATE, ENGINES, TODAY, count
from tests.support.needs import recordings


@pytest.fixture
def template_file(tmp_path):
    pytest.importorskip("rattler", reason="llama.cpp comes with the development set-up")

    def write(source):
        (tmp_path / "chat.jinja").write_text(source, "utf-8")
        return tmp_path / "chat.jinja"

    return write


@pytest.mark.parametrize("engine", ENGINES)
def test_every_recorded_count_is_matched_and_called_exact(smol, engine):
    rows = [row for row in accuracy.recorded(recordings("templates")) if row["engine"] == engine]

    tally = accuracy.score(rows)[engine]

    assert tally["equal"] == tally["called exact"] == tally["requests"] > 1000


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


@pytest.mark.parametrize("source", [None, AGENT_TEMPLATE], ids=["own", "agent"])
def test_counts_equal_a_real_llama_server(smol, template_file, source):
    file = template_file(source) if source else None

    tally = accuracy.score(accuracy.from_llama_server(file, REQUESTS))["llama.cpp"]

    assert tally["equal"] == tally["called exact"] == tally["requests"] > 45


def test_expressions_mean_what_they_mean_to_llama_server(template_file):
    renderer = LlamaCppRenderer(expressions.TEMPLATE, {})
    with accuracy.llama_server(template_file(expressions.TEMPLATE)) as ask:
        for case, expression in enumerate(expressions.EXPRESSIONS):
            body = chat(ASK, chat_template_kwargs=expressions.VALUES | {"case": case})
            assert renderer.render(body, TODAY).prompt == ask(body)["prompt"], expression


def test_the_engines_pieces_give_the_components_that_its_tokenizer_gives(smol, template_file):
    body = chat(turn("system", "Responde en español, 東京."), ASK)
    unknown_bytes = chat(turn("user", ".\x04/"))
    with accuracy.llama_server(None) as ask:
        answer, truth = ask(body), ask(unknown_bytes)["tokens"]
    lengths = [len(piece.encode() if type(piece) is str else piece) for piece in answer["pieces"]]

    conversation = parse_request("chat", body).conversation
    counted = count_pieces(conversation, answer["prompt"], lengths, image_tokens=0)

    assert counted.components == count(smol, body).components
    doubted = count(smol, unknown_bytes)
    assert not doubted.exact
    assert doubted.total < truth <= doubted.upper_bound
