"""Finds the fields that rules name, so that a misspelt one is an error and not a silent pass."""

from collections.abc import Collection, Sequence

from cabida.contracts.nodes import ContractError
from cabida.contracts.relations import split_path
from cabida.contracts.rulebook import KINDS
from cabida.contracts.terms import Field, Rule
from cabida.core.errors import suggest


def refuse_unknown_names(
    fields: Sequence[Field], in_schema: Collection[str] | None, outer: Sequence[Field] = ()
) -> None:
    """Raise ContractError if a rule refers to a field that does not exist.

    `in_schema` has the names in the structure, and is None while one may yet be given.
    """
    visible = (*fields, *outer)
    for field in fields:
        while True:
            for rule in field.rules:
                refers_to = KINDS[rule.kind].refers_to
                for name in refers_to(rule) if refers_to else ():
                    _check_reference(rule, name, visible, in_schema)
            if field.items is None:
                break
            field = field.items
        refuse_unknown_names(field.fields, in_schema, visible)


def _check_reference(
    rule: Rule, name: str, fields: Sequence[Field], in_schema: Collection[str] | None
) -> None:
    found: Field | None = None
    for step in split_path(name):
        if found and not found.fields and found.type in (None, "object"):
            if in_schema is not None and step not in in_schema:
                raise _unknown_field_error(rule, name, suggest(step, in_schema))
            continue
        found = next((field for field in fields if field.name == step), None)
        if found is None:
            hint = suggest(step, (field.name for field in fields))
            raise _unknown_field_error(rule, name, hint or " List it, even if it has no rules.")
        while found.items:
            found = found.items
        fields = found.fields
    wanted = KINDS[rule.kind].applies_to
    kind = found and ("number" if found.type == "integer" else found.type)
    if found and found.path == rule.path:
        raise ContractError(rule.line, f"{rule.name}: {name} cannot be compared with itself.")
    if found and (found.fields or (wanted and kind not in (wanted, None, "object"))):
        raise ContractError(
            rule.line, f"{rule.name}: {name} has the type {kind}, so it cannot be compared."
        )


def _unknown_field_error(rule: Rule, name: str, hint: str) -> ContractError:
    return ContractError(rule.line, f"{rule.name}: {name!r} is not a field of this contract.{hint}")
