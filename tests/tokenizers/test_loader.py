"""Tokenizers from a folder and from the hub's cache."""

import json
import subprocess
import sys

import pytest

from cabida.core.errors import ConfigError
from cabida.tokenizers.loader import load_tokenizer
from tests.support.counting.further_requests import chat, turn
from tests.support.counting.small_tokenizers import definition
from tests.support.counting.templates import count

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
    script = f"import sys, cabida.tokenizers.loader as t; t.load_tokenizer({MODEL!r}); {then}"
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
