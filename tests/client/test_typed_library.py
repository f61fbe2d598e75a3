"""The library as a Python developer uses it: models in and out, tools, and plain text."""

import json
import re
import subprocess
import sys
import tomllib
from datetime import date
from decimal import Decimal
from enum import Enum

import pytest
from pydantic import BaseModel, model_validator

import cabida
from tests.support.docs import PAGES, blocks
from tests.support.needs import ROOT
from tests.support.tool_calls import APIS, RULES, Caller, definition, deployment
from tests.support.tool_calls import refund as a_refund


class Currency(Enum):
    EUR = "EUR"


class Line(BaseModel):
    amount: Decimal


class Invoice(BaseModel):
    due: date
    currency: Currency
    lines: list[Line]
    total: Decimal

    @model_validator(mode="after")
    def adds_up(self):
        if self.total != sum(line.amount for line in self.lines):
            raise ValueError("The lines do not add up to the total")
        return self


def invoice(**changes):
    lines = [{"amount": 0.1}, {"amount": "0.20"}]
    return [
        json.dumps({"due": "2027-01-31", "currency": "EUR", "lines": lines, "total": 0.3} | changes)
    ]


def refund(order: str, amount: float) -> dict:
    """Refund an order."""
    return {"refunded": Decimal(amount)}


@pytest.fixture
def gate(library, upstream):
    return library(deployments={api: deployment(upstream, api) for api in APIS})


def test_a_models_own_validator_feeds_the_repair(gate, upstream):
    Caller(upstream, invoice(total=3), invoice())

    parsed = gate.run("Read this.", model="chat", contract=Invoice).parsed

    assert isinstance(parsed, Invoice)
    assert (parsed.due, parsed.currency) == (date(2027, 1, 31), Currency.EUR)
    assert [line.amount for line in parsed.lines] == [Decimal("0.1"), Decimal("0.2")]
    assert "- The lines do not add up" in upstream.calls[1].body["messages"][-1]["content"]


def test_an_invalid_output_has_no_parsed_form(gate, upstream):
    Caller(upstream, invoice(), invoice(), ["Hello."])
    contract = cabida.Contract.parse("due: {latest: 2027-01-30}").with_structure(Invoice)

    result = gate.run("Read this.", model="chat", contract=contract)

    with pytest.raises(cabida.OutputRejected, match="1 error in due") as raised:
        _ = result.parsed
    assert raised.value.request_id == result.request_id
    with pytest.raises(cabida.OutputRejected, match="no contract"):
        _ = gate.run("Hello.", model="chat").parsed


def test_a_contract_may_be_a_schema_or_a_path(gate, upstream, tmp_path):
    Caller(upstream, invoice(), invoice())
    (tmp_path / "due.yaml").write_text("due: {type: date, earliest: today - 9999 days}")

    for contract in ({"required": ["due"]}, tmp_path / "due.yaml"):
        assert gate.run("Read.", model="chat", contract=contract).parsed["due"] == "2027-01-31"
    assert "Today is 2" in upstream.calls[1].body["messages"][0]["content"]


def test_a_check_that_crashes_fails_the_output_and_not_the_call(gate, upstream):
    Caller(upstream, invoice(), invoice())
    contract = cabida.Contract.from_structure(Invoice).with_check(lambda output: output["vat"])

    assert gate.run("Read.", model="chat", contract=contract).outcome.status == "invalid"


@pytest.mark.parametrize("spoken", APIS)
@pytest.mark.parametrize("api", APIS)
def test_a_tool_loop_in_any_protocol(gate, upstream, api, spoken):
    Caller(upstream, [a_refund(500)], [a_refund(100), a_refund(5)], ["Done."], ["Plain."])
    rules = cabida.Contract.parse(RULES)

    first = gate.run("Refund A1.", model=spoken, api=api, tools=[refund], contract=rules)
    last = gate.run(
        first.follow_up(refund(**c.arguments) for c in first.tool_calls), contract=rules
    )

    assert [(c.name, c.arguments) for c in first.tool_calls] == [a_refund(100), a_refund(5)]
    assert (first.stop_reason, last.stop_reason) == ("tool_calls", "stop")
    assert (last.text, last.tool_calls, last.deployment) == ("Done.", [], spoken)
    sent = json.dumps(upstream.calls[2].body)
    assert (sent.count("call_2_1"), "refunded" in sent, "Refund an order." in sent) == (
        2,
        True,
        True,
    )
    assert list(gate.stream_text("Hello.", model=spoken, api=api)) == ["Plain."]


@pytest.mark.parametrize("api", APIS)
def test_a_definition_says_which_protocol_a_bare_prompt_is_in(gate, upstream, api):
    Caller(upstream, [a_refund("all")], [a_refund("all")])

    result = gate.run("Refund.", model=api, tools=[definition(api)], check_tools=True)

    assert upstream.calls[0].body["tools"] == [definition(api)]
    assert (result.outcome.status, result.tool_calls) == ("invalid", [])


def test_mistakes_are_named(gate, upstream):
    Caller(upstream, [a_refund(1)], [("refund", "{oops")])
    called, garbled = (gate.run("Refund.", model="chat", tools=[refund]) for _ in range(2))

    for mistake, cause in [
        (lambda: called.follow_up([1, 2]), "one result for each"),
        (lambda: garbled.tool_calls, "not a JSON object"),
        (lambda: gate.run("Hi", contract=[Invoice]), "must be a type"),
        (lambda: gate.run("Hi", tools=refund), "must be a list"),
        (lambda: gate.run("Hi", tools=[lambda: 1]), "has no name"),
    ]:
        with pytest.raises(cabida.CabidaError, match=cause):
            mistake()


def test_the_version_is_the_distributions():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]

    assert cabida.__version__ == project["version"]


@pytest.mark.parametrize(
    ("number", "turns", "printed"),
    [
        (
            0,
            [['{"supplier": "Acme", "due": "2027-01-31", "total": "120.50"}']],
            "Acme 2027 120.50\n",
        ),
        (1, [[a_refund(250)], [a_refund(100)], ["Done."]], "Done.\n"),
        (2, [["The Nile."]], "The Nile."),
    ],
)
def test_the_three_programs(number, turns, printed, upstream, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    upstream.paths["/v1/models"] = {"data": [{"id": "m", "max_model_len": 8000}]}
    Caller(upstream, *turns)
    program = blocks(ROOT / "docs" / "library.md", "python")[number]

    exec(program.replace("http://127.0.0.1:8080", upstream.url), {"__name__": __name__})

    assert capsys.readouterr().out == printed
    assert number != 1 or upstream.calls[2].body["messages"][-1]["content"] == "Refunded 100 on A1."


def test_the_docs_import_only_public_names():
    code = "".join(b for p in PAGES if p.name != "architecture.md" for b in blocks(p, "python"))
    used = re.findall(r"(?:from cabida import |(?<![\w/.-])cabida\.)(\w+)", code)

    assert used and set(used) <= set(cabida.__all__)


TYPED = """
from typing import assert_type
from pydantic import BaseModel
import cabida

class Invoice(BaseModel):
    total: int

async def use(gate: cabida.SyncCabida, other: cabida.Cabida) -> None:
    assert_type(gate.run("", contract=Invoice).parsed, Invoice)
    assert_type((await other.run([], contract=Invoice)).parsed, Invoice)
    rules = cabida.load_contract("x").with_structure(Invoice).with_check(lambda output: True)
    assert_type(gate.run({}, contract=rules).parsed, Invoice)
    assert_type(gate.run("", contract=cabida.Contract.from_structure(Invoice)).parsed, Invoice)
    assert_type(gate.run("", contract="etsy").tool_calls[0], cabida.ToolCall)
    assert_type(next(gate.stream_text("")), str)
    assert_type(cabida.__version__, str)
    gate.run("", contract=cabida.load_contract("x")).parsed["title"]
    gate.run("", contract={"type": "object"}).parsed["title"]
    gate.run("", contract=Invoice).parsed.totl
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "checker",
    [["mypy", "--strict", "--follow-imports=silent"], ["pyright", "--pythonpath", sys.executable]],
    ids=["mypy", "pyright"],
)
def test_type_checkers_know_what_is_parsed(checker, tmp_path, monkeypatch):
    monkeypatch.setenv("PYRIGHT_PYTHON_IGNORE_WARNINGS", "1")  # or it asks PyPI for a newer release
    (tmp_path / "use.py").write_text(TYPED)

    done = subprocess.run(
        [sys.executable, "-m", *checker, tmp_path / "use.py"],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )

    errors = [line for line in done.stdout.splitlines() if "error:" in line]
    assert len(errors) == 1 and "totl" in errors[0], done.stdout + done.stderr
