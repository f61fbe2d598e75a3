"""One key cannot continue, join or learn the names of what is another's."""

import asyncio

import pytest

from cabida.store.database import Database
from cabida.store.hash_secret import HashSecret
from cabida.store.ledger import Ledger
from cabida.store.state import MemoryState
from cabida.store.turns import Turns
from tests.support.gateway import ask, gateway
from tests.support.processes import eventually
from tests.support.requests import user
from tests.support.team import A, B, keys, plain, post
from tests.support.upstream import DISCONNECT, Events

pytestmark = pytest.mark.usefixtures("secrets")

RESPONSE = {
    "id": "resp_1",
    "object": "response",
    "status": "completed",
    "model": "gpt-4o",
    "output": [
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Hi"}]}
    ],
}


def test_a_limited_key_cannot_tell_a_hidden_name_from_none(serve, upstream):
    served = serve(
        deployments={"hidden-deployment": plain(upstream)},
        routes={name: {"deployments": ["hidden-deployment"]} for name in ("auto", "hidden-merger")},
        aliases={"other-*": "hidden-merger"},
        contracts={"hidden-rules": "rules.yaml"},
        keys=keys({"routes": ["auto"]}),
    )

    def told(name):
        replies = [
            served.chat(ask(model=name), **A),
            served.http.get(f"/v1/models/{name}", headers={"x-api-key": "secret-a"}),
        ]
        return [(each.status_code, each.text.replace(name, "NAME")) for each in replies]

    nothing = told("hidden-merges")
    assert "hidden" not in str(nothing)
    assert told("hidden-merger") == told("hidden-deployment") == told("other-1") == nothing
    assert "Did you mean 'auto'?" in served.chat(ask(model="autto"), **A).text
    assert "hidden" not in served.chat(ask(model="auto"), x_cabida_contract="rules", **A).text


@pytest.mark.parametrize("restart", [False, True])
def test_only_its_own_key_continues_a_response(tmp_path, upstream, restart, monkeypatch):
    upstream.default = RESPONSE
    monkeypatch.setattr("cabida.store.turns.RECALLED_TURNS", 0)
    config = {"deployments": {"m": plain(upstream, api="responses")}, "keys": keys()}
    following = {"input": "More", "previous_response_id": "resp_1"}

    def continued(served):
        return [post(served, "/v1/responses", following, key).status_code for key in (B, A)]

    with gateway(tmp_path, **config) as served:
        post(served, "/v1/responses", {"input": "Hi"}, A)
        statuses = restart or continued(served)
    with gateway(tmp_path, **config) as served:
        statuses = continued(served) if restart else statuses
        first, refused, second = served.records()

    assert (statuses, len(upstream.calls)) == ([404, 200], 2)
    assert (refused.conversation, second.conversation) == (None, first.conversation)


def test_a_conversations_name_or_id_is_its_first_keys(tmp_path, upstream):
    config = {"deployments": {"m": plain(upstream)}, "keys": keys()}
    with gateway(tmp_path, **config) as served:
        unnamed = served.chat(ask(), **A).headers["x-cabida-request-id"]
        for key in (A, B, B):
            served.chat(ask(), x_cabida_conversation="plan", **key)
    with gateway(tmp_path, **config) as served:
        for name, key in (("plan", B), (unnamed, B), ("plan", A)):
            served.chat(ask(), x_cabida_conversation=name, **key)
        found = [(each.key_name, each.conversation) for each in served.records()]

    assert found == [
        ("a", unnamed),
        ("a", "plan"),
        *[("b", "plan (b)")] * 3,
        ("b", f"{unnamed} (b)"),
        ("a", "plan"),
    ]


async def test_one_of_the_keys_that_give_a_name_at_once_gets_it(tmp_path):
    database = Database(f"sqlite:///{tmp_path}/cabida.db")
    turns = Turns(MemoryState(), Ledger(database), HashSecret(MemoryState()))

    names = await asyncio.gather(*(turns.own_name(key, "plan") for key in "abab"))
    database.close()

    assert names in (["plan", "plan (b)"] * 2, ["plan (a)", "plan"] * 2)


def test_a_name_is_not_taken_while_the_ledger_cannot_say_whose_it_is(tmp_path, upstream, postgres):
    config = {"deployments": {"m": plain(upstream)}, "keys": keys(), "ledger": postgres.database()}
    with gateway(tmp_path, **config) as served:
        served.chat(ask(), x_cabida_conversation="plan", **A)
    postgres.stop()
    with gateway(tmp_path, **config) as served:
        try:
            served.chat(ask(), x_cabida_conversation="plan", **B)
        finally:
            postgres.start()
        eventually(lambda: served.http.get("/health").json()["status"] == "ok")
        served.chat(ask(), x_cabida_conversation="plan", **A)
        eventually(lambda: len(served.records()) == 3)
        found = [(each.key_name, each.conversation) for each in served.records()]

    assert found == [("a", "plan"), ("b", "plan (b)"), ("a", "plan")]


MESSAGE = RESPONSE["output"][0] | {"id": "msg_1"}
FILE = {"role": "user", "content": [{"type": "input_file", "file_id": "file-1"}]}
DOCUMENT = {"type": "document", "source": {"type": "file", "file_id": "file-1"}}


@pytest.fixture
def stored(upstream):
    upstream.default = RESPONSE | {"output": [MESSAGE]}
    return {"deployments": {"m": plain(upstream, api="responses")}, "keys": keys()}


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(
    "second",
    [
        {"input": [{"type": "item_reference", "id": "msg_1"}]},
        {"input": [{"id": "msg_1"}]},
        {"input": [{"type": "reasoning", "id": "msg_1", "summary": []}, user("On")]},
        {"input": [FILE]},
        {"input": "On", "conversation": "conv_1"},
        {"input": "On", "conversation": {"id": "conv_1"}},
        {"input": "On", "prompt": {"id": "pmpt_1"}},
        {"input": "On", "tools": [{"type": "file_search", "vector_store_ids": ["vs_1"]}]},
        {"input": "On", "tools": [{"type": "code_interpreter", "container": "cntr_1"}]},
    ],
    ids=lambda body: str(body)[-45:],
)
def test_an_id_that_another_key_met_first_is_not_found(tmp_path, upstream, stored, second, restart):
    with gateway(tmp_path, **stored) as served:
        post(served, "/v1/responses", {"input": "Hi"}, A)
        assert post(served, "/v1/responses", second, A).status_code == 200
        statuses = restart or [post(served, "/v1/responses", second, k).status_code for k in (B, A)]
    if restart:
        with gateway(tmp_path, **stored) as served:
            statuses = [post(served, "/v1/responses", second, k).status_code for k in (B, A)]

    assert (statuses, len(upstream.calls)) == ([404, 200], 3)


def test_a_file_is_one_keys_in_every_protocol_and_for_counting_too(serve, upstream, stored):
    served = serve(**stored)
    post(served, "/v1/responses", {"input": [FILE]}, A)
    as_chat = ask([{"type": "file", "file": {"file_id": "file-1"}}])

    for path, body in (
        ("/v1/messages", ask([DOCUMENT])),
        ("/v1/chat/completions", as_chat),
        ("/v1/responses/input_tokens", {"input": [FILE]}),
    ):
        assert post(served, path, body, B).status_code == 404


def test_the_ids_of_a_broken_stream_are_its_keys(serve, upstream, stored):
    opening = [
        {"type": "response.created", "response": {"id": "resp_broken"}},
        {"type": "response.output_item.added", "item": MESSAGE | {"id": "msg_broken"}},
        {"type": "response.output_text.delta", "delta": "Hi"},
    ]
    upstream.will(Events([*opening, 0.05, DISCONNECT]))
    served = serve(**stored)
    assert "resp_broken" in post(served, "/v1/responses", {"input": "Hi", "stream": True}, A).text

    for body in (
        {"input": "On", "previous_response_id": "resp_broken"},
        {"input": [{"id": "msg_broken"}]},
    ):
        assert [post(served, "/v1/responses", body, k).status_code for k in (B, A)] == [404, 200]


def test_ids_that_clients_make_up_or_upstreams_repeat_keep_nobody_out(serve, stored):
    served = serve(**stored)
    made_up = [MESSAGE | {"id": "__fake_id__"}, user("On")]
    call = {"type": "tool_use", "id": "t", "name": "f", "input": {"file_id": "report"}}
    result = {"type": "tool_result", "tool_use_id": "t", "content": "Done"}
    history = [user("Go"), {"role": "assistant", "content": [call]}, user([result])]

    for key in (A, B):
        assert post(served, "/v1/responses", {"input": made_up}, key).status_code == 200
        following = {"input": "On", "previous_response_id": "resp_1"}
        assert post(served, "/v1/responses", following, key).status_code == 200
        pinned = {"messages": history, "inference_geo": "us"}
        assert post(served, "/v1/messages", pinned, key).json()["error"]["code"] == "untranslatable"
