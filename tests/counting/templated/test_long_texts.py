"""A long text is tokenized in bounded pieces, and only as far as is needed."""

import json
import random

import pytest

from cabida.counting.templated import cuts
from cabida.counting.templated.counter import TemplateCounter
from cabida.counting.templated.llama_cpp.renderer import LlamaCppRenderer
from cabida.wire.codecs import parse_request
from tests.support.counting import varied_requests
from tests.support.counting.further_requests import LOOKUP, chat, turn
from tests.support.counting.small_tokenizers import PIPELINES, small
from tests.support.counting.templates import TODAY, count

CHANCE = random.Random(0)
ORDINARY = {
    "mixed": "\n".join(varied_requests.text(CHANCE) for _ in range(100)),
    "numbers": "\n".join(",".join(map(str, CHANCE.sample(range(9999), 9))) for _ in range(900)),
    "packed JSON": json.dumps([{"id": n, "ok": True} for n in range(2000)], separators=(",", ":")),
    "Hindi": "किराया आठ सौ रुपये है। " * 1000,
    "Chinese": "列车将于八点出发，请提前取票。" * 1000,
}
UNBROKEN = {
    "one letter": "a" * 20_001,
    "bases": "".join(CHANCE.choices("ACGT", k=20_000)),
    "Chinese": "列车将于八点出发" * 2500,
    "blanks": " " * 20_001,
    "digits": "".join(CHANCE.choices("0123456789", k=20_000)),
}


@pytest.fixture
def sizes(smol, monkeypatch):
    """The length of each text that is tokenized, with pieces of 2,048 and nothing remembered."""
    monkeypatch.setattr(cuts, "PIECE", 2048)
    tokenizer, seen = smol.as_gguf().tokenizer, []
    whole = tokenizer.count_uncached
    monkeypatch.setattr(tokenizer, "count_uncached", lambda t: seen.append(len(t)) or whole(t))
    tokenizer._reset_caches()
    yield seen
    tokenizer._reset_caches()


def counted(smol, text):
    ours = count(smol, chat(turn("user", text)), template="<|im_start|>{{ messages[0].content }}!")
    return ours, smol.tokenizer.count_uncached(f"<|im_start|>{text}!")


@pytest.mark.parametrize("kind", ORDINARY)
def test_ordinary_text_counts_the_same_in_pieces(smol, sizes, kind):
    ours, whole = counted(smol, ORDINARY[kind].replace("\x00", ""))

    assert (ours.total, ours.exact) == (whole, True)
    assert max(sizes) <= 2049


@pytest.mark.parametrize("kind", UNBROKEN)
def test_unbroken_text_is_cut_and_keeps_a_close_bound(smol, sizes, kind):
    ours, whole = counted(smol, UNBROKEN[kind])

    assert not ours.exact
    assert "no break" in ours.warnings[0]
    assert whole <= ours.upper_bound <= whole * 1.02 + 250
    assert max(sizes) <= 2049


@pytest.mark.parametrize("spanning", [False, True])
@pytest.mark.parametrize("pipeline", PIPELINES)
def test_no_tokenizer_is_cut_where_that_changes_its_count_unawares(monkeypatch, pipeline, spanning):
    monkeypatch.setattr(cuts, "PIECE", 1024)
    tokenizer = small(pipeline, "rstrip", spanning)
    text = "".join(random.Random(1).choices(["ab ", "b ", "a\n", "end ", "<t> ", "  "], k=4000))

    tokens, margin = tokenizer.count_with_margin(text)

    assert abs(tokens - tokenizer.count_uncached(text)) <= margin


def with_ceiling(smol, text, ceiling):
    request = parse_request("chat", chat(turn("system", "Hi"), turn("user", text), tools=[LOOKUP]))
    return TemplateCounter(smol, renderer=LlamaCppRenderer).count(request, TODAY, ceiling)


@pytest.mark.slow
@pytest.mark.parametrize("kind", UNBROKEN)
def test_counting_stops_soon_after_a_ceiling(smol, sizes, kind):
    text = UNBROKEN[kind] * 60

    stopped = with_ceiling(smol, text, 1000)

    assert (stopped.at_least, stopped.exact) == (True, False)
    assert sum(sizes) < len(text) / 10
    assert 1000 < stopped.total <= smol.tokenizer.count_uncached(text) <= stopped.upper_bound
    assert sum(stopped.components.values()) == stopped.total
    assert max(stopped.components, key=stopped.components.get) == "instruction"
    assert (len(stopped.messages), len(stopped.tools)) == (2, 1)
    assert f"at least {stopped.total:,}" in stopped.warnings[-1]


@pytest.mark.parametrize(("words", "ceiling"), [(1000, 10), (250_000, 300_000)])
def test_a_ceiling_changes_nothing_for_a_modest_text_or_one_below_it(smol, words, ceiling):
    whole = with_ceiling(smol, "word " * words, None)

    assert with_ceiling(smol, "word " * words, ceiling) == whole
    assert whole.exact
