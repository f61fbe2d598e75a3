"""Tokenizers from a folder, from the hub's cache and from a GGUF vocabulary."""

import json
import subprocess
import sys

import pytest

from cabida.assets.gguf_vocabulary import tokenizer_from_gguf
from cabida.assets.tokenizers import load_tokenizer
from cabida.core.errors import ConfigError
from tests.counting.templated.support import count
from tests.counting.templated.test_tokenizer import definition
from tools.further_requests import REQUESTS, chat, turn

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FIRST_TEXT = "{{ messages[0].content }}"


@pytest.fixture
def folder(tmp_path):
    def write(files=None, encoding="utf-8", pipeline="bytes", **changes):
        whole = json.loads(definition(pipeline, "plain")) | changes
        for name, content in ({"tokenizer.json": whole} | (files or {})).items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            text = content if isinstance(content, str) else json.dumps(content, indent=1)
            (tmp_path / name).write_text(text, encoding, newline="\r\n")
        return str(tmp_path)

    return write


def config(**fields):
    return {"tokenizer_config.json": fields}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize(
    ("files", "templates"),
    [
        ({}, {}),
        (config(chat_template="A"), {"default": "A"}),
        (config(chat_template=[{"name": "rag", "template": "B"}]), {"rag": "B"}),
        (
            config(chat_template="A") | {"chat_template.json": {"chat_template": "C"}},
            {"default": "C"},
        ),
        (
            config(chat_template="A")
            | {"chat_template.jinja": "D\nE", "additional_chat_templates/tool_use.jinja": "F"},
            {"default": "D\nE", "tool_use": "F"},
        ),
    ],
)
def test_templates_are_found_wherever_they_are_published(folder, files, templates, encoding):
    assert load_tokenizer(folder(files, encoding)).templates == templates


def test_special_tokens_and_bos_come_from_the_configuration(folder):
    source = folder(config(bos_token={"content": "<s>"}, eos_token="<t>", add_bos_token=True))

    files = load_tokenizer(source)

    assert files.special_tokens == {"bos_token": "<s>", "eos_token": "<t>"}
    assert (files.adds_bos, files.adds_eos) == (True, False)


def test_each_load_reads_the_folder_as_it_is(folder):
    first = load_tokenizer(folder(config(chat_template="A")))
    second = load_tokenizer(folder(config(chat_template="B")))

    assert (first.templates, second.templates) == ({"default": "A"}, {"default": "B"})


def test_a_published_truncation_and_post_processor_do_not_change_counts(folder):
    text = {"Sequence": {"id": "A", "type_id": 0}}
    processor = {
        "type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": "<s>", "type_id": 0}}, text],
        "pair": [text, {"Sequence": {"id": "B", "type_id": 0}}],
        "special_tokens": {"<s>": {"id": "<s>", "ids": [24], "tokens": ["<s>"]}},
    }
    cut = {"max_length": 4, "strategy": "LongestFirst", "stride": 0, "direction": "Right"}

    files = load_tokenizer(folder(post_processor=processor, truncation=cut))

    assert (files.tokenizer.count("ab" * 10), files.adds_bos) == (10, True)


def test_llama_cpp_does_not_compose_accents(folder):
    files = load_tokenizer(folder(normalizer={"type": "NFC"}))
    body = chat(turn("user", "e\u0301"))

    assert count(files, body, "transformers", template=FIRST_TEXT).total == 2
    assert count(files, body, "llama.cpp", template=FIRST_TEXT).total == 1


def test_sentencepiece_on_llama_cpp_is_not_called_exact(folder):
    files, body = load_tokenizer(folder(pipeline="first")), chat(turn("user", "ab"))

    assert count(files, body, "transformers", template=FIRST_TEXT).exact
    assert not count(files, body, "llama.cpp", template=FIRST_TEXT).exact


@pytest.mark.parametrize(
    "files",
    [
        {"tokenizer.json": "{"},
        {"tokenizer.json": {"model": {"type": "Nothing"}}},
        {"tokenizer_config.json": "[]"},
        config(chat_template=7),
        config(tokenizer_class=7),
    ],
)
def test_an_unreadable_folder_says_what_it_needs(folder, files):
    with pytest.raises(ConfigError, match=r"Cannot read the tokenizer.*as published"):
        load_tokenizer(folder(files))


@pytest.mark.parametrize("source", ["./no/such/folder", "", "two words", "a\0b"])
def test_a_source_that_is_nothing_is_named(source):
    with pytest.raises(ConfigError, match="neither a folder nor"):
        load_tokenizer(source)


def load_in_a_new_process(then=""):
    script = f"import sys, cabida.assets.tokenizers as t; t.load_tokenizer({MODEL!r}); {then}"
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)


def test_a_cached_tokenizer_loads_without_the_hubs_client(smol):
    assert (
        load_in_a_new_process("print('huggingface_hub.hf_api' in sys.modules)").stdout == "False\n"
    )


def test_a_failed_download_names_the_fix(monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")

    last_line = load_in_a_new_process().stderr.splitlines()[-1]

    assert "ConfigError: Cannot download the tokenizer" in last_line
    assert "HF_TOKEN" in last_line


def model_info(**fields):
    return {f"tokenizer.ggml.{name}": value for name, value in fields.items()}


@pytest.fixture(scope="module")
def smol_info(smol):
    from huggingface_hub import hf_hub_download

    with open(hf_hub_download(MODEL, "tokenizer.json", local_files_only=True), "rb") as file:  # noqa: PTH123
        published = json.load(file)
    tokens = list(published["model"]["vocab"])
    kinds = [3 if at < len(published["added_tokens"]) else 1 for at in range(len(tokens))]
    merges = published["model"]["merges"]
    return model_info(model="gpt2", pre="smollm", tokens=tokens, merges=merges, token_type=kinds)


def test_a_gguf_vocabulary_counts_as_the_published_tokenizer_does(smol, smol_info):
    files = tokenizer_from_gguf(smol_info | model_info(bos_token_id=1, add_bos_token=False))

    assert (files.special_tokens, files.adds_bos) == ({"bos_token": "<|im_start|>"}, False)
    for body in REQUESTS.values():
        assert count(files, body, template=smol.templates["default"]) == count(smol, body)


@pytest.mark.parametrize(("pre", "adds_bos"), [("llama-bpe", True), ("never-seen", False)])
def test_an_unverified_pre_tokenizer_is_doubted_and_survives_long_spaces(smol_info, pre, adds_bos):
    files = tokenizer_from_gguf(smol_info | model_info(pre=pre))

    assert pre in files.doubt
    assert files.adds_bos is adds_bos
    assert files.tokenizer.count(" " * 1_000_000 + "x") > 10_000


def test_sentencepiece_merges_by_score_and_falls_back_to_bytes():
    scored = {"<s>": 0, "▁": -9, "a": -9, "b": -9, "c": -9, "ab": -2, "bc": -1, "▁ab": -3}
    tokens = [*scored, *(f"<0x{byte:02X}>" for byte in range(256))]
    kinds = [3] + [1] * 7 + [6] * 256

    files = tokenizer_from_gguf(
        model_info(model="llama", tokens=tokens, scores=[*scored.values()], token_type=kinds)
    )

    sizes = [files.tokenizer.count(text) for text in ("ab ab", "abc", "<s>ab", "ñ")]
    assert sizes == [2, 3, 2, 3]
    assert files.adds_bos
    assert files.doubt


@pytest.mark.parametrize(
    "info", [{}, model_info(model="gpt2", tokens=None), model_info(model="t5", tokens=["a"])]
)
def test_a_missing_vocabulary_names_the_fix(info):
    with pytest.raises(ConfigError, match="Set `tokenizer`"):
        tokenizer_from_gguf(info)
