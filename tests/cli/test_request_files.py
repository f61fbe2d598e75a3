import json
from pathlib import Path

import pytest

from tests.support.gateway import ask

TWO = [ask("Hello"), ask("Name three rivers, please.")]


@pytest.fixture
def count(cli):
    def counted(name, text, *flags):
        Path("cabida.yaml").write_text("deployments: {m: {base_url: 'http://127.0.0.1:9'}}")
        Path(name).write_text(text)
        return cli("count", name, "--offline", "--model", "m", *flags)

    return counted


def sizes(done):
    return [each.get("input_tokens") for each in done.results]


@pytest.mark.parametrize("name", ["r.jsonl", "r.json"])
@pytest.mark.parametrize(
    "text",
    [
        json.dumps(TWO),
        json.dumps(TWO, indent=2),
        json.dumps([each["messages"] for each in TWO]),
        "\n".join(map(json.dumps, TWO)),
        f"```json\r\n{json.dumps(TWO, indent=2)}\r\n```\r\n",
    ],
    ids=["list", "indented", "bare", "lines", "fenced"],
)
def test_several_requests_are_counted_whatever_the_suffix(count, name, text):
    alone = [sizes(count("one.json", json.dumps(each), "--json"))[0] for each in TWO]

    assert sizes(count(name, text, "--json")) == alone and alone[0] < alone[1]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("body", [TWO[0], TWO[0]["messages"] * 2])
def test_one_request_stays_one(count, body, indent):
    (size,) = sizes(count("r.jsonl", json.dumps(body, indent=indent), "--json"))

    assert [size] == sizes(count("r.json", json.dumps(body), "--json"))


def test_a_bad_item_is_named_and_the_rest_are_counted(count):
    done = count("r.jsonl", json.dumps([{"messages": 5}, *TWO]))

    assert done.status == 2 and done.err.startswith("item 1: invalid.")
    assert [line[:16] for line in done.out.splitlines()] == ["item 2: admitted", "item 3: admitted"]


def test_a_broken_list_gets_one_message(count):
    done = count("r.jsonl", json.dumps(TWO, indent=2)[:-1])

    assert (done.status, done.err.count("JSON")) == (2, 1)


@pytest.mark.parametrize("text", ["Name three rivers.\nThank you.", "[1] A note", "```\nls\n```"])
def test_a_text_is_counted_as_a_users_message(count, text):
    assert sizes(count("a.txt", text, "--json")) == sizes(
        count("a.json", json.dumps(ask(text)), "--json")
    )


@pytest.mark.parametrize(("name", "text"), [("a.json", "Hello"), ("a.txt", "{'messages': []}")])
def test_a_broken_request_is_not_taken_for_a_text(count, name, text):
    done = count(name, text)

    assert done.status == 2 and "not valid JSON" in done.err


def test_the_lines_of_a_batch_are_counted(count):
    bodies = [TWO[0], {"input": "Name three rivers."}, TWO[1] | {"system": "Be brief."}]
    lines = [
        {"custom_id": "a", "method": "POST", "url": "/v1/chat/completions", "body": bodies[0]},
        {"custom_id": "b", "method": "POST", "url": "/v1/responses", "body": bodies[1]},
        {"custom_id": "c", "params": bodies[2]},
        {"custom_id": "d", "url": "/v1/embeddings", "body": {"input": "Hi"}},
    ]

    *chats, embedded = sizes(count("b.jsonl", "\n".join(map(json.dumps, lines)), "--json"))

    assert chats == sizes(count("r.jsonl", "\n".join(map(json.dumps, bodies)), "--json"))
    assert 0 < embedded < min(chats)


def test_a_contract_is_counted_too(count):
    (bare,) = sizes(count("a.txt", "Hello", "--json"))

    assert sizes(count("a.txt", "Hello", "--json", "--contract", "etsy"))[0] > bare + 100
