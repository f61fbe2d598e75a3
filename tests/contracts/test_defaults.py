"""No answer is valid by accident, and a contract may be any type."""

import json
from dataclasses import dataclass
from typing import Annotated, Literal

import pytest
from jsonschema import validate
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, RootModel, model_validator
from typing_extensions import TypedDict

from cabida.contracts import Contract
from cabida.contracts.generation import judge, make_strict, output_format
from cabida.core.conversation import Text
from cabida.core.reply import Reply
from tests.support.contracts import TODAY, broken


class Notice(BaseModel):
    port: str | None = None
    berths: int = 1


@dataclass
class PlainNotice:
    port: str | None = None
    berths: int = 1


class NoticeKeys(TypedDict, total=False):
    port: str | None
    berths: int


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog"]
    lives: int | None = 1


NOTICES = {
    "model": Contract.from_structure(Notice),
    "dataclass": Contract.from_structure(PlainNotice),
    "TypedDict": Contract.from_structure(NoticeKeys),
    "schema": Contract.from_structure(Notice.model_json_schema()),
    "rules": Contract.parse("port: {required: false}\nberths: {type: integer, required: false}"),
}
each_notice = pytest.mark.parametrize("contract", NOTICES.values(), ids=NOTICES)


def judged(contract, answer):
    contract = contract if isinstance(contract, Contract) else Contract.from_structure(contract)
    text = answer if isinstance(answer, str) else json.dumps(answer)
    return judge(contract, Reply(parts=(Text(text),), stop_reason="stop"), TODAY)


@each_notice
def test_an_unknown_key_never_lets_a_default_stand_in(contract):
    for answer in [
        {"Notice": {"port": "Alder"}},
        Notice.model_json_schema(),
        {"Port": "Alder"},
        {"Port": "Alder", "berths": 2},
        {"error": "I cannot read it"},
    ]:
        outcome = judged(contract, answer)

        assert broken(outcome.errors) == [("$", "unknown_field")], answer
        assert outcome.cause is None and "are port, berths." in outcome.errors[0].message


@each_notice
def test_absent_keys_alone_and_a_key_beside_them_all_are_valid(contract):
    for answer in [{}, {"port": "Alder"}, {"port": "Alder", "berths": 2, "sure": True}]:
        assert judged(contract, answer).status == "valid", answer


@pytest.mark.parametrize("answer", ["I cannot fill in {} from this.", '{"Port": "Alder"} {}'])
def test_stray_braces_are_not_an_empty_answer(answer):
    assert not judged(Notice, answer).usable and judged(Notice, "```json\n{}\n```").usable


def test_blanks_beside_an_excuse_and_an_echo_that_has_every_field_are_invalid():
    class Titled(BaseModel):
        title: str | None

    assert not judged(Titled, {"title": None, "error": "I cannot read it"}).usable
    assert not judged(Titled, Titled.model_json_schema()).usable
    assert not judged(list[Notice], {"items": [], "error": "I cannot read it"}).usable


@pytest.mark.parametrize("typed", [True, False])
def test_it_holds_at_any_depth(typed):
    class Report(BaseModel):
        first: Notice | None
        rest: list[Notice]
        by_day: dict[str, Notice]

    wrong = {"Port": "Alder"}
    answer = {"first": wrong, "rest": [{"port": "Elm"}, wrong], "by_day": {"mon": wrong}}

    errors = judged(Report if typed else Report.model_json_schema(), answer).errors

    assert [error.path for error in errors] == ["first", "rest[1]", "by_day.mon"]


def test_a_union_does_not_fall_to_its_member_that_wants_nothing():
    assert not judged(Cat | Notice, {"kind": "cat", "lives": "many"}).usable
    assert judged(Cat | Notice, {"kind": "cat"}).typed_output == Cat(kind="cat")


def test_keys_that_a_model_reads_by_its_own_means_are_known():
    class Spelt(Notice):
        model_config = ConfigDict(populate_by_name=True)
        port: str | None = Field(None, validation_alias=AliasChoices("harbour", "dock"))

    class Renamed(BaseModel):
        port: str = ""

        @model_validator(mode="before")
        @classmethod
        def lower(cls, given):
            return {key.lower(): value for key, value in given.items()}

    class Shouted(BaseModel, alias_generator=str.upper):
        notice: PlainNotice

    class Open(Notice, extra="allow"): ...

    assert [judged(Spelt, {key: "Elm"}).typed_output.port for key in ("dock", "port")] == [
        "Elm"
    ] * 2
    assert judged(Renamed, {"Port": "Elm"}).typed_output.port == "Elm"
    assert judged(Shouted, {"NOTICE": {"PORT": "Elm"}}).typed_output.notice.port == "Elm"
    assert judged(Open, {"port": "Elm", "tide": "low"}).usable
    assert not judged(Open, {"error": "no"}).usable
    assert not judged(Open, {"Port": "Elm", "berths": 2}).usable


@pytest.mark.parametrize(
    ("shape", "answer", "parsed"),
    [
        (list[Notice], '{"items": [{"port": "Elm"}]}', [Notice(port="Elm")]),
        (list[Notice], '[{"port": "Elm"}, {}]', [Notice(port="Elm"), Notice()]),
        (list[Notice], "Here:\n```json\n[]\n```", []),
        (RootModel[list[int]], "[1]", RootModel[list[int]]([1])),
        (Cat | Dog, '{"answer": {"kind": "dog"}}', Dog(kind="dog")),
        (Cat | Dog, 'It is {"kind": "dog"}.', Dog(kind="dog")),
        (Cat | None, "null", None),
        (Literal["yes", "no"], '"no"', "no"),
        (dict[str, int], '{"a": 1}', {"a": 1}),
        (PlainNotice, '{"berths": 3}', PlainNotice(berths=3)),
    ],
)
def test_any_type_is_a_contract(shape, answer, parsed):
    outcome = judged(shape, answer)

    assert (outcome.status, outcome.typed_output) == ("valid", parsed)
    assert output_format(Contract.from_structure(shape)).schema["type"] == "object"


@pytest.mark.parametrize("answer", ['{"errors": []}', "See [1].", "[1, 2", '{"items": ["1"]}'])
def test_what_only_looks_like_a_list_is_invalid(answer):
    assert not judged(list[int], answer).usable


def test_under_strict_mode_a_null_stands_for_an_absent_key():
    pets = list[Annotated[Cat | Dog, Field(discriminator="kind")]]
    answer = {"items": [{"kind": "cat", "lives": None}, {"kind": "dog", "lives": None}]}

    wanted = make_strict(output_format(Contract.from_structure(pets)))

    assert wanted.strict and wanted.schema["$defs"]["Cat"]["required"] == ["kind", "lives"]
    validate(answer, wanted.schema)
    assert [pet.lives for pet in judged(pets, answer).typed_output] == [9, None]
