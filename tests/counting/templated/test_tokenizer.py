"""The cache must never change a count, whatever the tokenizer's added tokens and spacing."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cabida.cache import fingerprint
from cabida.counting.templated.tokenizer import Tokenizer
from tests.support.counting.counters import RENDERERS
from tests.support.counting.further_requests import chat, turn
from tests.support.counting.small_tokenizers import FLAGS, PIPELINES, definition, small
from tests.support.counting.templates import count

ATOMS = ["a", "b", "ab", "A", " ", "  ", "\n", " ab", "<s>", "<t>", "<u>", "[<s>", "<", "end", "é"]
texts = st.lists(st.sampled_from(ATOMS), max_size=12).map("".join)


def assert_agrees(tokenizer, turns, filler):
    prompt, located = "", []
    for framing, head, tail, length in turns:
        text = head + filler * length + tail
        prompt += framing
        located.append((len(prompt), text))
        prompt += text
        expected = [tokenizer.count_uncached(text) for _, text in located]
        assert tokenizer.count_around(prompt, located) == (
            tokenizer.count_uncached(prompt),
            0,
            expected,
        )
    assert tokenizer.count_around(prompt, [])[0] == tokenizer.count_uncached(prompt)


def conversations(text):
    return st.lists(st.tuples(text, text, text, st.sampled_from([0, 20, 120])), max_size=5)


@pytest.mark.slow
@pytest.mark.parametrize("flag", FLAGS)
@pytest.mark.parametrize("pipeline", PIPELINES)
@given(turns=conversations(texts), filler=texts, spanning=st.booleans())
def test_cached_and_uncached_counts_agree(pipeline, flag, turns, filler, spanning):
    tokenizer = small(pipeline, flag, spanning)

    assert_agrees(tokenizer, turns, filler + "ab ab")

    assert len(tokenizer._texts) + len(tokenizer._gaps) <= 64


real_text = st.lists(
    st.text(max_size=4) | st.sampled_from([" the", "\n\n", "'s", "12", "<|im_end|>", "好，", "  "]),
    max_size=8,
).map("".join)


@given(turns=conversations(real_text), filler=real_text)
def test_cached_and_uncached_counts_agree_on_a_real_vocabulary(smol, turns, filler):
    assert_agrees(smol.tokenizer, turns, filler + " word")


@pytest.mark.parametrize("word", ["word ", "0123456789"], ids=["prose", "no word ends"])
@pytest.mark.parametrize("engine", ["llama.cpp", "transformers"])
def test_the_next_turn_tokenizes_only_what_is_new(smol, monkeypatch, engine, word):
    turns = [turn("user", f"{engine} {index} {word * 200}") for index in range(41)]
    count(smol, chat(*turns[:-1]), engine)
    tokenizer = RENDERERS[engine].adapt_files(smol).tokenizer
    seen, uncached = [], tokenizer.count_uncached
    monkeypatch.setattr(
        tokenizer, "count_uncached", lambda text: seen.append(text) or uncached(text)
    )

    count(smol, chat(*turns), engine)

    assert 0 < sum(map(len, seen)) < 2.2 * len(turns[-1]["content"])


def test_threads_share_a_cache_that_keeps_turning_over():
    tokenizer = Tokenizer(lambda: definition("bytes", "plain"), cache_entries=8)
    prompts = ["<s>" + "ab a " * size for size in range(20, 60)] * 50

    with ThreadPoolExecutor(8) as pool:
        counts = list(pool.map(lambda text: tokenizer.count_around(text, [(3, text[3:])]), prompts))

    assert [each.tokens for each in counts] == list(map(tokenizer.count_uncached, prompts))


def test_texts_with_the_same_bytes_in_memory_are_told_apart():
    assert fingerprint("abab") != fingerprint("扡扡")


@pytest.mark.stress
@pytest.mark.parametrize("unit", [" ", "a", "\n", " \n", "a ", "東", "<|im_end|>", "<", "'"])
def test_a_megabyte_of_one_thing_is_counted(smol, unit):
    counted = count(smol, chat(turn("user", unit * (1_000_000 // len(unit.encode())))))

    assert counted.components["instruction"] > 10_000
    assert counted.components["template"] < 40
