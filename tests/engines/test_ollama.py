import pytest

from cabida import RequestRejected, SyncCabida
from tests.support.counting.engine_requests import REQUESTS
from tests.support.gateway import ask
from tests.support.programs import ollama_server
from tests.support.requests import assistant, tool, tool_turn, user, words

pytestmark = pytest.mark.engine


@pytest.fixture(scope="module")
def cabida(tmp_path_factory):
    ledger = f"sqlite:///{tmp_path_factory.mktemp('ollama')}/cabida.db"
    with (
        ollama_server(512) as server,
        SyncCabida({"ledger": ledger}, upstream=server.url) as opened,
    ):
        yield opened


def test_a_prompt_that_ollama_would_cut_is_rejected_locally(cabida):
    with pytest.raises(RequestRejected, match="its window of 512") as raised:
        cabida.run(ask(words(1500), model="smol"))

    assert raised.value.details["exact"]
    assert raised.value.details["input_tokens"] > 1500


def test_old_messages_that_ollama_would_drop_are_counted(cabida):
    chat = [user("The locker code is 5190"), assistant(words(600)), user("Which code?")]

    verdict = cabida.count(chat)

    assert (verdict.admitted, verdict.largest_component) == (False, "history")


def test_a_large_result_is_named_against_the_loaded_window(cabida):
    verdict = cabida.count([user("Read it"), *tool_turn({"a": words(3000)})])

    assert (verdict.window, verdict.marketed_context_window) == (512, 8192)
    assert verdict.largest_item.name == "read_file"


def test_admitted_counts_match_its_usage(cabida):
    requests = [{"messages": each, "max_tokens": 1} for each in REQUESTS]

    results = [cabida.run(each) for each in requests if cabida.count(each).admitted]

    assert len(results) >= 30
    assert [r.verdict.input_tokens for r in results] == [r.usage.input_tokens for r in results]


def test_an_answer_is_capped_so_that_the_context_never_shifts(cabida):
    verdict = cabida.count(ask())

    assert verdict.output_cap == 512 - 256 - verdict.input_tokens


def test_a_model_without_tools_has_them_in_its_prompt(cabida):
    verdict = cabida.count(ask(tools=[tool("now")]))

    assert verdict.exact
    assert verdict.components["tools"] > 100
