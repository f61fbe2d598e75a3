"""Dates, comparisons and totals."""

from datetime import date
from decimal import Decimal
from enum import Enum

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, field_validator, model_validator

from cabida.contracts import Contract
from cabida.contracts.generation import instructions, output_format
from cabida.contracts.relations import RELATIONS
from cabida.core.errors import ConfigError
from tests.support.contracts import TODAY, broken, errors_in

SIDES = [
    ("earliest", "2026-01-31", None, "2026-01-31", "2026-01-30"),
    ("earliest", "today", None, "2026-07-12", "2026-07-11T23:59"),
    ("earliest", "today - 1 day", None, "2026-07-11", "2026-07-10"),
    ("earliest", "09:00", None, "2026-07-12T09:00", "08:59"),
    ("latest", "2026-01-31", None, "2026-01-31T23:59:59Z", "2026-02-01"),
    ("latest", "other + 30 days", "2026-01-31", "2026-03-02", "2026-03-03"),
    ("latest", "other + 1 day", "2026-01-31", "2026-01-01", "1 January"),
    ("after", "other", "2026-01-31", "2026-02-01", "2026-01-31"),
    ("after", "other", "2026-01-31T12:00+02:00", "2026-01-31T10:01Z", "2026-01-31T12:30+03:00"),
    ("after", "other", "2026-01-31T12:00Z", "2026-01-31T12:01", "12:00"),
    ("before", "other", "10:00", "09:59:59", "2026-01-31"),
    ("at_least", "other", 0.3, 0.1 + 0.2, 0.29),
    ("at_most", "other", 0.3, 0.1 + 0.2, 0.31),
    ("more_than", "0", None, 0.01, 0),
    ("less_than", "other", 10**30, 10**30 - 1, 10**30),
    ("same_as", "other", "Café", "CAFÉ", "Cafe"),
    ("differs_from", "other", "Lisbon", "Porto", "lisbon "),
    ("not_in", "other", "Fox Notes", "note", "fox"),
    ("sum_of", "other", [0.1, 0.2], 0.3, 0.31),
    ("sum_of", "other", [], 0, 1),
    ("sum_of", "{limit: other, tolerance: 0.01}", [0.1, 0.2], 0.31, 0.32),
    ("product_of", "other", [3, 19.99], 59.97, 59.98),
]
INVOICE = """
issued: {type: date, latest: today}
due: {type: date, earliest: issued, required: false}
lines:
  items:
    fields:
      delivered: {type: date, latest: issued, required: false}
      quantity: {type: integer}
      price: {type: number}
      amount: {product_of: [quantity, price]}
tax: {type: number}
discount: {type: number, required: false}
total:
  sum_of: {limit: [lines.amount, tax], minus: discount}
"""
LINE = {"quantity": 3, "price": 0.1, "amount": 0.3}
GOOD = {"issued": "2026-07-01", "lines": [LINE, LINE], "tax": 0.1, "total": 0.7}


def test_every_relation_has_a_case():
    assert {rule for rule, *_ in SIDES} == set(RELATIONS)


@pytest.mark.parametrize(("rule", "limit", "other", "inside", "outside"), SIDES)
def test_a_relation_on_both_sides(rule, limit, other, inside, outside):
    kind = {list: "items: {type: number}", int: "type: number", float: "type: number"}
    rules = f"value:\n  {rule}: {limit}\nother: {{required: false, {kind.get(type(other), '')}}}"

    assert errors_in(rules, {"value": inside, "other": other}) == ()
    assert broken(errors_in(rules, {"value": outside, "other": other})) == [("value", rule)]


@pytest.mark.parametrize(
    ("form", "right", "wrong"),
    [
        (
            "date",
            "2024-02-29",
            ["2026-02-29", "20260131", "2026-1-3", "2026-01-31T10:00", 20260131],
        ),
        ("datetime", "2026-01-31T10:00:00.5Z", ["2026-01-31", "2026-01-31T25:00"]),
        ("time", "23:59", ["24:01", "9pm", "٠٩:٠٠"]),
    ],
)
def test_dates_and_times_are_iso_8601(form, right, wrong):
    assert errors_in(f"a: {{type: {form}}}", {"a": right}) == ()
    for each in wrong:
        assert broken(errors_in(f"a: {{type: {form}}}", {"a": each})) == [("a", "type")]


@pytest.mark.parametrize(
    ("changes", "errors"),
    [
        ({}, []),
        ({"discount": 0.2, "total": 0.5}, []),
        ({"discount": 0.2}, [("total", "sum_of")]),
        ({"due": "2026-06-30"}, [("due", "earliest")]),
        ({"issued": "2026-07-13"}, [("issued", "latest")]),
        ({"lines": [LINE, LINE | {"price": 0.2}]}, [("lines[1].amount", "product_of")]),
        ({"lines": [LINE, LINE | {"delivered": "2026-07-02"}]}, [("lines[1].delivered", "latest")]),
        ({"tax": "0.1 EUR"}, [("tax", "type"), ("total", "sum_of")]),
    ],
)
def test_an_invoice(changes, errors):
    assert broken(errors_in(INVOICE, GOOD | changes)) == errors


def test_the_model_is_told_the_rules_the_date_and_the_right_total():
    contract = Contract.parse(INVOICE)
    (error,) = contract.check(GOOD | {"total": 7}, TODAY).errors

    assert (
        error.message == "7 must be the sum of lines.amount and tax, less discount, which is 0.7."
    )
    assert "Today is 2026-07-12." in instructions(contract, TODAY)
    assert "no earlier than issued" in instructions(contract, TODAY)
    assert output_format(contract).schema["properties"]["issued"]["format"] == "date"


VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.sampled_from(["9999-12-31", "1"]),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from([*LINE]), inner),
    max_leaves=4,
)


@given(st.dictionaries(st.sampled_from([*GOOD, "due", "discount"]), VALUES, max_size=3))
def test_no_output_makes_a_relation_raise(changes):
    rules = INVOICE.replace("earliest: issued", "earliest: issued + 1 day")

    assert Contract.parse(rules).check(GOOD | changes, TODAY).status in ("valid", "invalid")


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ("end: {after: strat}\nstart:", "Did you mean 'start'"),
        ("total: {sum_of: lines.amont}\nlines: {items: {fields: {amount: }}}", "mean 'amount'"),
        ("total: {sum_of: lines}\nlines: {items: {fields: {amount: }}}", "has the type object"),
        ("total: {at_most: name}\nname: {type: text}", "has the type string"),
        ("total: {at_most: total}", "with itself"),
        ("total: {sum_of: \"__import__('os').getcwd()\"}", "is not a field"),
        ("a: {type: date, latest: 2026-02-30}", "a date such as"),
        ("a: {type: date, minimum: 2026-01-01}", "use earliest and latest"),
        ("a: {earliest: 2026-02-02, latest: 2026-02-01}", "contradict"),
    ],
)
def test_a_relation_that_cannot_work_is_refused_with_its_line(rules, cause):
    with pytest.raises(ConfigError, match=f"line 1: .*{cause}"):
        Contract.parse(rules)


class Currency(Enum):
    EUR = "EUR"


class Line(BaseModel):
    amount: Decimal


class Invoice(BaseModel):
    issued: date
    currency: Currency
    paid: bool
    lines: tuple[Line, ...]
    total: Decimal


class Tidied(Invoice):
    @model_validator(mode="before")
    @classmethod
    def tidy(cls, given):
        return given

    @field_validator("total")
    @classmethod
    def known(cls, total):
        return {Decimal("0.30"): total}[total]


MODELLED = {"issued": "2026-07-01", "currency": "EUR", "paid": True, "total": "0.30"} | {
    "lines": [{"amount": "0.10"}, {"amount": 0.2}]
}
WITH_A_MODEL = "issued: {latest: today}\nlines:\ntotal: {sum_of: 'lines[].amount', maximum: 1}"


@pytest.mark.parametrize("model", [Invoice, Tidied])
def test_rules_and_a_model_together(model):
    contract = Contract.parse(WITH_A_MODEL).with_structure(model)

    def errors(**changes):
        return broken(contract.check(MODELLED | changes, TODAY).errors)

    assert errors() == []
    assert errors(paid="yes") == [("paid", "type")]
    assert errors(issued="2026-07-13") == [("issued", "latest")]
    assert errors(total="1.01")[:2] == [("total", "sum_of"), ("total", "maximum")]


def test_a_validator_that_crashes_is_a_finding():
    (error,) = Contract.from_structure(Tidied).check(MODELLED | {"total": 5}, TODAY).errors

    assert "raised KeyError" in error.message


def test_a_name_inside_a_model_is_looked_up_there():
    with pytest.raises(ConfigError, match="Did you mean 'amount'"):
        Contract.parse(WITH_A_MODEL.replace("amount", "amont")).with_structure(Invoice)


@pytest.mark.parametrize(("vat", "status"), [(21, "valid"), (20, "invalid")])
def test_a_total_may_have_a_number_among_its_terms(vat, status):
    contract = Contract.parse("net: {type: number}\nvat: {product_of: [net, 0.21]}")

    assert contract.check({"net": 100, "vat": vat}, TODAY).status == status
