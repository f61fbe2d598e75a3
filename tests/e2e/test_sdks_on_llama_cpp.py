"""Real llama.cpp, which speaks all three protocols."""

import pytest

import cabida
from tests.support.callers import BAD_REQUEST, CALLERS, CITY, caller, sdk_client
from tests.support.gateway import gateway
from tests.support.needs import ROOT
from tests.support.programs import SMOL, llama_server
from tests.support.replies import APIS
from tests.support.requests import words

pytestmark = pytest.mark.engine

ONE_CITY = CITY | {"properties": {"city": {"enum": ["Logroño"]}}, "additionalProperties": False}
# A model this small calls a tool only when shown how, and then copies what it was shown.
CALL = '<tool_call>{"name": "weather", "arguments": {"city": "Logroño"}}</tool_call>'


@pytest.fixture(scope="module")
def engine():
    template = ROOT / "tests/support/tools.jinja"
    flags = ("--ctx-size", 1024, "--parallel", 1, "--temp", 0, "--chat-template-file", template)
    # On a busy machine, threads that wait for each other are far slower than one.
    with llama_server(*flags, "--threads", 1) as server:
        yield server


@pytest.fixture(scope="module")
def served(engine, tmp_path_factory):
    local = {"engine": "llama.cpp", "base_url": engine.url, "tokenizer": SMOL}
    deployments = {api: local | {"api": api} for api in APIS}
    with gateway(tmp_path_factory.mktemp("llama"), deployments=deployments) as served:
        yield served


def test_a_tool_loop_is_counted_as_the_engine_reports_it(served, api, spoken, stream):
    client = caller(api, served, model=spoken, stream=stream, tools=True, cap=90, schema=ONE_CITY)
    # llama.cpp's own Responses events lack the indices that the SDK's accumulator needs.
    client.accumulates = not api == spoken == "responses"

    asked = client.say(f"Repeat this: {CALL}", tool_choice=client.FORCED)
    answered = client.run_tools(asked)

    assert list(asked.calls.values()) == [{"city": "Logroño"}]
    assert "21" in answered.text
    for record, heard in zip(served.records(2), (asked, answered), strict=True):
        assert record.input_tokens == record.reported_input == heard.usage[0]
        assert record.exact == (spoken != "responses")
        assert 0 <= record.upper_bound - record.reported_input < 100


def test_an_attached_sdk_learns_the_window_of_its_own_server(engine, api, tmp_path):
    attachment = cabida.http_client({"ledger": f"sqlite:///{tmp_path}/cabida.db"})
    with sdk_client(api, engine.url, http_client=attachment) as sdk:
        client = CALLERS[api](sdk, stream=False, model=SMOL, cap=30)
        heard = client.say("Say hi.")
        with pytest.raises(BAD_REQUEST, match=f"tokens > {1024 - 30 - 256} maximum"):
            client.say(words(1100))

    assert heard.text
