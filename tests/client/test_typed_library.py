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
from cabida.testing import fake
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
    return {"due": "2027-01-31", "currency": "EUR", "lines": lines, "total": 0.3} | changes


def refund(order: str, amount: float) -> dict:
    """Refund an order."""
    return {"refunded": Decimal(amount)}


@pytest.fixture
def gate(library, upstream):
    return library(deployments={api: deployment(upstream, api) for api in APIS})


def test_a_models_own_validator_feeds_the_repair():
    with fake([invoice(total=3), invoice()]) as gate:
        parsed = gate.run("Read this.", contract=Invoice).parsed

    assert isinstance(parsed, Invoice)
    assert (parsed.due, parsed.currency) == (date(2027, 1, 31), Currency.EUR)
    assert [line.amount for line in parsed.lines] == [Decimal("0.1"), Decimal("0.2")]
    assert "- The lines do not add up" in gate.requests[1]["messages"][-1]["content"]


def test_an_invalid_output_has_no_parsed_form():
    contract = cabida.Contract.parse("due: {latest: 2027-01-30}").with_structure(Invoice)
    with fake([invoice(), invoice(), "Hello."]) as gate:
        result, plain = gate.run("Read this.", contract=contract), gate.run("Hello.")

    with pytest.raises(cabida.OutputRejected, match="1 error in due") as raised:
        _ = result.parsed
    assert raised.value.request_id == result.request_id
    with pytest.raises(cabida.OutputRejected, match="no contract"):
        _ = plain.parsed


def test_a_contract_may_be_a_schema_or_a_path(tmp_path):
    (tmp_path / "due.yaml").write_text("due: {type: date, earliest: today - 9999 days}")
    with fake([invoice(), invoice()]) as gate:
        for contract in ({"required": ["due"]}, tmp_path / "due.yaml"):
            assert gate.run("Read.", contract=contract).parsed["due"] == "2027-01-31"

    assert "Today is 2" in gate.requests[1]["messages"][0]["content"]


def test_a_check_that_crashes_fails_the_output_and_not_the_call():
    contract = cabida.Contract.from_structure(Invoice).with_check(lambda output: output["vat"])
    with fake([invoice(), invoice()]) as gate:
        assert gate.run("Read.", contract=contract).outcome.status == "invalid"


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
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, assert_type
from pydantic import BaseModel
import cabida

class Invoice(BaseModel):
    total: int

@dataclass
class Memo:
    text: str

async def use_types(gate: cabida.SyncCabida, other: cabida.Cabida, names: dict[str, str]) -> None:
    assert_type(gate.run(["", Path()], contract=list[Memo], temperature=0).parsed, list[Memo])
    assert_type(gate.run("", contract=Invoice | Memo).parsed, Invoice | Memo)
    assert_type((await other.run("", contract=Invoice | None)).parsed, Invoice | None)
    assert_type(gate.run("", contract=Literal["a", "b"]).parsed, Literal["a", "b"])
    assert_type(next(gate.map([""], contract=Invoice, budget_usd=5)).parsed, Invoice | None)
    assert_type(next(gate.map([""], contract=Invoice | Memo)).parsed, Invoice | Memo | None)
    async for item in other.map(await other.split("", contract=Memo), contract=list[Memo]):
        assert_type(item.parsed, list[Memo] | None)
    with gate.stream_partial("", contract=Memo) as stream:
        assert_type(next(stream), cabida.Partial)
        assert_type(stream.result.parsed, Memo)
    assert_type(other.stream_partial("", contract=Invoice | Memo).result.parsed, Invoice | Memo)
    packed = gate.pack(lambda kept: " ".join(memo.text for memo in kept), [Memo("")])
    assert_type(packed.kept, list[Memo])
    gate.run(packed.request, contract=names["a"])
    gate.count("", contract=Path("a") / "b.yaml", offline=True)
    assert_type(gate.embed("").vectors, list[list[float]])
    with cabida.testing.fake(["", Memo("")]) as fake:
        assert_type(fake.run("", contract=Memo).parsed, Memo)
    async with cabida.testing.fake() as async_fake:
        assert_type((await async_fake.run("", contract=Memo)).parsed, Memo)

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
    gate.split("", temprature=0)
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
        [sys.executable, "-m", *checker, tmp_path / "use.py", "examples/tabulate.py"],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )

    errors = [line for line in done.stdout.splitlines() if "error:" in line]
    assert len(errors) == 2 and "totl" in errors[0] and "temprature" in errors[1], (
        done.stdout + done.stderr
    )
