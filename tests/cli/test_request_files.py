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
