"""Real vocabularies in hollow models, on real llama.cpp and real Ollama."""

import random
import subprocess

import pytest

from cabida.counting.templated.gguf.pretokenizers import BY_NAME
from cabida.tokenizers.loader import load_tokenizer
from tests.support import program_cache
from tests.support.counting import template_counts
from tests.support.counting import varied_requests as varied
from tests.support.counting.further_requests import REQUESTS, chat, turn, with_tools
from tests.support.counting.templates import AGENT_TEMPLATE
from tests.support.models import hollow_model, ollama_server, vocabularies
from tests.support.programs import hollow_weights

pytestmark = pytest.mark.engine

SIX = list(vocabularies.FROM_NPM)
SPLITTINGS = {rules: name for name, rules in reversed(BY_NAME.items()) if rules.compared}
CHANCE = random.Random(0)
MIXED = "".join(
    [*varied.PROSE, varied.program(CHANCE), *(varied.awkward(CHANCE) for _ in range(9))]
)
# Ollama reads the whole vocabulary again for each request, so it is sent few, and long ones.
FEW = {
    "mixed": chat(turn("user", MIXED)),
    "loop": with_tools(*REQUESTS["reasoned-loop"]["messages"], turn("user", "<s>Say </s>")),
}


@pytest.mark.parametrize("name", [*SIX, "tekken", "mistral_v3"])
def test_the_published_files_count_as_on_llama_cpp(name, tmp_path):
    weights, file = hollow_weights(name), tmp_path / "chat.jinja"
    file.write_text("{{ bos_token }}" * (name != "qwen3") + AGENT_TEMPLATE, "utf-8")
    with hollow_model.served(*template_counts.template_flags(file), model=weights) as url:
        bodies = REQUESTS | FEW | varied.requests(0, 60)
        rows = list(template_counts.from_llama_server(url, file, bodies))

    tally = template_counts.score(rows, vocabularies.folder(name))["llama.cpp"]

    assert tally["requests"] > 100
    assert tally["falsely exact"] == tally["under the bound"] == tally["wrongly refused"] == 0
    has_scores = name not in ("gemma3", "llama2")
    assert tally["called exact"] == tally["requests"] * has_scores


@pytest.mark.parametrize("name", SPLITTINGS.values())
def test_each_splitting_is_llama_cpps(name, tmp_path):
    hollow_weights("llama2")
    hollow_model.write(vocabularies.of_pairs(name), weights := tmp_path / "pairs.gguf")
    program = program_cache.program("llama-server").with_name("llama-tokenize")
    command = [program, "--model", weights, "--stdin", "--ids", "--no-escape", "--log-disable"]

    ids = subprocess.run(command, input=MIXED.encode(), capture_output=True, check=True).stdout

    assert load_tokenizer(str(weights)).as_gguf().input_size(MIXED) == (ids.count(b",") + 1,) * 2


def on_ollama(name, bodies, **settings):
    weights = hollow_weights(*name.split(":"))
    with ollama_server.served(16_384, **settings) as ollama:
        ollama.create("hollow", weights, ollama_server.TEMPLATE)
        return template_counts.on_ollama(ollama.url, "hollow", bodies)


@pytest.mark.parametrize("name", [*SIX, "qwen3:qwen3", "mistral_v3:gemma3"])
def test_counts_equal_ollamas_usage(name):
    tally = on_ollama(name, FEW)

    assert tally["equal"] == tally["called exact"] == len(FEW)


def test_the_chat_formats_edge_cases_count_as_on_ollama():
    tally = on_ollama("mistral_v3", REQUESTS)

    assert tally["equal"] == tally["called exact"] == tally["requests"] > 45


def test_an_ollama_that_runs_another_tokenizer_is_found_out():
    tally = on_ollama("qwen3", FEW, OLLAMA_NEW_ENGINE="1")

    assert tally["requests"] == len(FEW)
    assert tally["called exact"] == tally["under the bound"] == 0
