import random

import pytest
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from tokenizers import Tokenizer as OpenTokenizer

from cabida.cache import Cache
from cabida.counting.hosted.text import MAX_TOKENS, VocabularyMeasure, cache_sizes
from tests.support.counting.counters import hosted_counter, tokenizer
from tests.support.counting.texts import SAMPLES
from tests.support.needs import needs_ctok


def bound_for_text(count, model, text):
    """Leave out the framing's slack, which would hide a shortfall in a sample of this size."""
    estimating = hosted_counter(model, None)
    return count(estimating, text).upper_bound - count(estimating, "").upper_bound


@pytest.fixture(scope="module")
def smollm2():
    file = ("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json")
    loaded = OpenTokenizer.from_file(try_to_load_from_cache(*file) or hf_hub_download(*file))
    return loaded.compile() if hasattr(loaded, "compile") else loaded


@pytest.mark.parametrize("kind", SAMPLES)
@pytest.mark.parametrize(
    ("model", "name"),
    [
        ("gpt-4o", "o200k_base"),
        ("gpt-4", "cl100k_base"),
        ("gemini-2.5-pro", "o200k_base"),
        ("mystery", "o200k_base"),
        ("mystery", "cl100k_base"),
    ],
)
def test_an_estimates_bound_covers_real_vocabularies(count, vocabulary, model, name, kind):
    real = len(vocabulary(name).encode_ordinary(SAMPLES[kind]))

    assert bound_for_text(count, model, SAMPLES[kind]) >= real


@needs_ctok
@pytest.mark.parametrize(
    ("model", "version"), [("claude-sonnet-4-5", "3.0"), ("claude-opus-4-8", "4.8")]
)
def test_an_estimates_bound_covers_claudes_vocabularies(count, model, version):
    from ctok import token_count

    short = [k for k, t in SAMPLES.items() if count(model, t).upper_bound < token_count(t, version)]

    assert short == []


@pytest.mark.parametrize("model", ["gpt-4o", "gemini-2.5-pro", "claude-sonnet-4-5", "mystery"])
@pytest.mark.parametrize("first", [0x780, 0xE81, 0xF40, 0x13A0, 0xA000, 0xA984])
def test_a_rare_script_is_not_taken_for_a_common_neighbour(count, vocabulary, model, first):
    letters = [chr(first + offset) for offset in range(30)]
    text = "".join(random.Random(0).choices([*letters, " ", " "], k=2000))

    assert bound_for_text(count, model, text) >= len(vocabulary("o200k_base").encode(text))


@pytest.mark.parametrize("kind", SAMPLES)
def test_an_unknown_models_bound_covers_a_small_vocabulary(count, smollm2, kind):
    real = len(smollm2.encode(SAMPLES[kind], add_special_tokens=False).ids)

    assert bound_for_text(count, "mystery", SAMPLES[kind]) >= real


@pytest.mark.parametrize("kind", ["english", "spanish", "code", "json", "base64"])
def test_an_estimate_is_near_and_its_bound_is_not_wild(count, vocabulary, kind):
    real = len(vocabulary("o200k_base").encode_ordinary(SAMPLES[kind]))

    counted = count(hosted_counter("gpt-4o", None), SAMPLES[kind])

    assert counted.total == pytest.approx(real, rel=0.15)
    assert counted.upper_bound < 2 * real


@pytest.mark.stress
@pytest.mark.parametrize("name", ["o200k_base", "cl100k_base"])
def test_counting_in_chunks_changes_nothing(vocabulary, name):
    source = "".join(SAMPLES.values())
    starts = random.Random(1).choices(range(len(source)), k=12_000)
    text = "".join(source[start : start + 50] for start in starts) + SAMPLES["chinese"] * 20
    whole = len(vocabulary(name).encode_ordinary(text))

    assert tokenizer(name)(text) == (whole, whole)


@pytest.mark.stress
@pytest.mark.parametrize("model", ["gpt-4o", "claude-sonnet-4-5"])
@pytest.mark.parametrize("unit", [" ", "a", "\n", "=", "中"])
def test_a_million_of_one_character_is_counted(count, model, unit):
    (short,) = count(model, unit * 10_000).messages

    assert count(model, unit * 1_200_000).total == pytest.approx(short * 120, rel=0.03)


@pytest.mark.stress
def test_a_huge_text_is_measured_in_small_pieces_and_not_to_its_end():
    lengths = []
    text = random.Random(0).randbytes(2 * MAX_TOKENS).hex()
    halving = VocabularyMeasure(
        lambda piece: lengths.append(len(piece)) or len(piece) // 2, "vocabulary"
    )

    tokens, most = halving(text)

    assert max(lengths) <= 32_768 and sum(lengths) < 0.51 * len(text)
    assert tokens == len(text) // 2 < most < len(text)


def test_only_new_text_is_measured():
    seen = []
    measure = cache_sizes(lambda text: seen.append(text) or (len(text), len(text)))

    sizes = [measure(text) for text in ["one", "", "one", "", "half \ud83d"]]

    assert [tokens for tokens, _ in sizes] == [3, 0, 3, 0, 6]
    assert seen == ["one", "", "half \ud83d"]


def test_the_memory_is_bounded_and_keeps_what_is_in_use():
    cache = Cache(10)
    cache.put(b"kept", 1)

    for n in range(100):
        cache.put(bytes([n]), n)
        assert cache.get(b"kept") == 1

    assert len(cache) <= 10
    assert cache.get(bytes([0])) is None
