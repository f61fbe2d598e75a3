"""What llama.cpp and Ollama make of a vocabulary, on small ones whose counts can be worked out."""

import json
import struct

import pytest

from cabida.core.errors import ConfigError
from cabida.counting.templated.gguf import pretokenizers
from cabida.counting.templated.gguf.llama_cpp import as_llama_cpp
from cabida.counting.templated.gguf.ollama import as_ollama
from cabida.counting.templated.gguf.vocabulary import read_vocabulary, split_by
from cabida.tokenizers.loader import load_tokenizer
from tests.support.counting.further_requests import chat, turn
from tests.support.counting.templates import count
from tests.support.models import hollow_model
from tests.support.models.vocabularies import (
    BYTE,
    CONTROL,
    NORMAL,
    UNKNOWN,
    USER_DEFINED,
    byte_letters,
)

BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
SCORES = {"▁": -9, "a": -9, "b": -9, "c": -9, "ab": -2, "bc": -1, "▁ab": -3}


def metadata(architecture="llama", name="", **fields):
    stated = {f"tokenizer.ggml.{key}": value for key, value in fields.items()}
    return stated | {"general.architecture": architecture, "general.name": name}


def byte_level(*merges, extra=(), special=("<s>",), **fields):
    tokens = [*special, *byte_letters(), *(each.replace(" ", "") for each in merges), *extra]
    kinds = [CONTROL] * len(special) + [NORMAL] * (len(tokens) - len(special))
    stated = {"model": "gpt2", "pre": "qwen2", "merges": list(merges), "bos_token_id": 0} | fields
    return metadata(tokens=tokens, token_type=kinds, **stated)


def scored(scores=SCORES, **fields):
    kinds = [CONTROL, CONTROL, USER_DEFINED] + [NORMAL] * len(scores) + [BYTE] * 256
    tokens, values = ["<unk>", "<s>", "<t>", *scores, *BYTES], [0, 0, 0, *scores.values()]
    values = [float(each) for each in values + [0] * 256]
    return metadata(model="llama", tokens=tokens, scores=values, token_type=kinds, **fields)


def sizes(stated, *texts, engine=as_llama_cpp):
    tokenizer = engine(read_vocabulary(stated)).tokenizer
    return [tokenizer.count(text) for text in texts]


def counted(source, text, engine="llama.cpp"):
    files = load_tokenizer(str(source))
    return count(files, chat(turn("user", text)), engine, template="{{ messages[0].content }}")


def test_sentencepiece_merges_by_score_and_falls_back_to_bytes():
    assert sizes(scored(), "ab ab", "abc", "<s>ab", "ñ") == [2, 3, 2, 3]
    assert sizes(scored(SCORES | {"bc": -4}), "abc") == [2]


def test_runs_of_blanks_that_score_alike_grow_from_the_left():
    runs = scored(SCORES | {"▁▁": -99, "▁▁▁": -99}, add_space_prefix=False)

    assert sizes(runs, " " * 6) == [2]
    assert as_llama_cpp(read_vocabulary(runs)).caveat is None


@pytest.mark.parametrize(
    ("stated", "words"),
    [
        (scored(SCORES | {"bc": -2}), "scores leave"),
        (byte_level("a b", pre="never-seen"), "never-seen"),
        (byte_level("a b", pre="superbpe"), "not been compared"),
    ],
)
def test_what_cannot_be_followed_is_doubted(stated, words):
    assert words in as_llama_cpp(read_vocabulary(stated)).caveat


def test_an_architecture_that_was_not_compared_on_ollama_is_doubted():
    def caveat(architecture):
        return as_ollama(read_vocabulary(byte_level("a b", architecture=architecture))).caveat

    assert (caveat("llama"), caveat("qwen3")) == (None, None)
    assert "laguna" in caveat("laguna")


def test_only_the_newer_llama_cpp_makes_a_closing_s_tag_special():
    stated = byte_level("a b", extra=["</s>"])

    assert sizes(stated, "</s>") + sizes(stated, "</s>", engine=as_ollama) == [1, 4]


def test_phi_3_drops_the_blanks_after_its_special_tokens():
    assert sizes(scored(name="Phi3"), "<t>\n ab") + sizes(scored(), "<t>\n ab") == [2, 4]


@pytest.mark.parametrize("text", ["a\ua7cbb", "it'ſ", "<PRE>", "<a><bb>"])
def test_text_that_the_engine_may_read_otherwise_has_a_margin(text):
    stated = byte_level("a b", extra=["<PRE>"], special=("<a>", "><bb>"))
    files = as_llama_cpp(read_vocabulary(stated))

    tokens, bound = files.input_size(text)

    assert tokens < bound
    assert len(set(files.input_size("é 東京 😀 it's"))) == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gpt-4o", "deepseek-v3", "deepseek-llm", "exaone-moe"])
def test_a_splitting_of_our_own_spelling_survives_long_runs(name):
    tokenizer = as_llama_cpp(read_vocabulary(byte_level("a b", pre=name))).tokenizer

    assert all(tokenizer.count(unit * 300_000 + "x") == 300_001 for unit in " A7")


@pytest.mark.parametrize(
    "stated", [{}, metadata(model="gpt2", tokens=None), metadata(model="t5", tokens=["a"])]
)
def test_a_missing_vocabulary_names_the_fix(stated):
    with pytest.raises(ConfigError, match="Set `tokenizer`"):
        as_llama_cpp(read_vocabulary(stated))


@pytest.fixture
def gguf(tmp_path):
    stated = scored(bos_token_id=1) | {"tokenizer.chat_template": "{{ messages[0].content }}c"}
    del stated["general.architecture"], stated["general.name"]
    hollow_model.write(stated, tmp_path / "model.gguf")
    return tmp_path / "model.gguf"


def test_a_gguf_file_is_a_tokenizer_and_exact_for_llama_cpp_alone(gguf, library):
    local = {"tokenizer": str(gguf), "served_context_window": 1000}
    cabida = library(deployments={each: local | {"engine": each} for each in ("llama.cpp", "vllm")})

    own, other = (
        cabida.count({"model": each, **chat(turn("user", "ab ab"))}, offline=True)
        for each in ("llama.cpp", "vllm")
    )

    assert (own.input_tokens, own.exact, other.exact) == (5, True, False)


@pytest.mark.parametrize("kept", [0, 3, 30, 400, 3000])
def test_a_gguf_file_that_is_cut_short_is_named(gguf, kept):
    gguf.write_bytes(gguf.read_bytes()[:kept])

    with pytest.raises(ConfigError, match=r"Cannot read the tokenizer .*model\.gguf"):
        load_tokenizer(str(gguf))


def publish(folder, stated, config=None, **definition):
    """Write the tokenizer.json that a vocabulary came from."""
    tokens = stated["tokenizer.ggml.tokens"]
    merges = [each.split() for each in stated.get("tokenizer.ggml.merges", ["a b", "▁ ab", "b c"])]
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    model = {"type": "BPE", "vocab": {token: at for at, token in enumerate(tokens)}}
    model |= {"merges": merges, "byte_fallback": BYTES[0] in tokens} | definition.pop("model", {})
    added = [{"id": tokens.index("<s>"), "content": "<s>", "special": True, **flags}]
    whole = {"version": "1.0", "added_tokens": added, "model": model, **definition}
    (folder / "tokenizer.json").write_text(json.dumps(whole))
    (folder / "tokenizer_config.json").write_text(json.dumps(config or {}))
    return folder


def test_a_published_splitting_becomes_the_engines(tmp_path):
    accent = "".join(byte_letters()[byte] for byte in "\u0301".encode())
    stated = byte_level(" ".join(accent), f"e {accent}")
    publish(tmp_path, stated, pre_tokenizer=split_by([pretokenizers.O200K]))

    published, ours = (counted(tmp_path, "e\u0301", each) for each in ("transformers", "llama.cpp"))

    assert (published.total, ours.total, ours.exact) == (1, 2, True)


@pytest.mark.parametrize(
    ("pattern", "model"), [(r"\w+", {}), (pretokenizers.LLAMA3, {"ignore_merges": True})]
)
def test_a_published_tokenizer_that_does_not_settle_the_engines_is_doubted(
    tmp_path, pattern, model
):
    publish(tmp_path, byte_level("a b"), pre_tokenizer=split_by([pattern]), model=model)

    ours = counted(tmp_path, "ab")

    assert not ours.exact
    assert "GGUF file" in ours.warnings[0]


def test_a_bos_that_only_llama_cpp_knows_is_allowed_for(tmp_path):
    publish(tmp_path, byte_level("a b"), pre_tokenizer=split_by([pretokenizers.QWEN2]))
    files, body = load_tokenizer(str(tmp_path)), chat(turn("user", "ab"))

    ours = count(files, body, template="{{ bos_token }}{{ messages[0].content }}")

    assert (ours.total, ours.upper_bound, ours.exact) == (1, 3, False)


def test_sentencepiece_is_exact_only_with_its_scores(tmp_path):
    def field(number, data):
        return bytes([number << 3 | 2, len(data)]) + data

    stated, spaces = scored(), {"type": "Metaspace", "replacement": "▁", "split": False}
    without = counted(publish(tmp_path, stated, pre_tokenizer=spaces), "abc")
    stated["tokenizer.ggml.token_type"][0] = UNKNOWN
    columns = (stated[f"tokenizer.ggml.{key}"] for key in ("tokens", "scores", "token_type"))
    pieces = (
        field(1, field(1, text.encode()) + struct.pack("<BfBB", 0x15, score, 0x18, kind))
        for text, score, kind in zip(*columns, strict=True)
    )
    bpe_with_byte_fallback = field(2, bytes([0x18, 2, 0x98, 0x02, 1]))
    (tmp_path / "tokenizer.model").write_bytes(b"".join(pieces) + bpe_with_byte_fallback)

    ours = counted(tmp_path, "abc")

    assert (ours.total, ours.exact) == (4, True)
    assert (without.total, without.exact) == (3, False)
    assert "tokenizer.model" in without.warnings[0]


def test_a_tokenizer_model_of_another_kind_is_passed_over(tmp_path):
    publish(tmp_path, scored(), pre_tokenizer={"type": "Metaspace", "replacement": "▁"})
    (tmp_path / "tokenizer.model").write_text("IQ== 0\nIg== 1\n")

    assert not counted(tmp_path, "abc").exact
