"""`check --audit`: listings that were written elsewhere, judged by what the platform refuses."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from cabida.cli._findings import say
from cabida.clock import today
from cabida.contracts import Contract, Outcome
from cabida.contracts.outcome import counted
from cabida.contracts.rulebook import KINDS
from cabida.contracts.terms import Field
from cabida.core.conversation import Json

_MOST_NAMED = 5
_IN_WORDS = {
    "required": "must not be blank",
    "repeated_title": "the same as an earlier listing's",
    "shared_tags": "nearly the same as an earlier listing's",
}


def audited(contract: Contract) -> Callable[[Any], Outcome]:
    """House rules and unconfirmed ones only warn. Blocks and absent fields are not asked for."""
    fields = tuple(map(_lenient, contract.terms.fields))
    lenient = replace(contract, terms=replace(contract.terms, fields=fields, blocks=()))
    ours = {each.name for each in fields if _is_ours_alone(each)}

    def judge(output: Any) -> Outcome:
        if not isinstance(output, dict):
            return lenient.check(output, today())
        # A blank cell is a list with nothing in it, which only a rule can refuse.
        lists: Json = {each.name: [] for each in fields if each.items and each.name in output}
        outcome = lenient.check(lists | {k: v for k, v in output.items() if v is not None}, today())
        if outcome.status == "stopped":
            return outcome
        findings = [
            replace(each, severity="warning")
            if each.rule == "required" and each.path in ours
            else each
            for each in (*outcome.errors, *outcome.warnings)
            if each.rule != "required" or each.field in output
        ]
        return lenient.build_outcome(today(), outcome.output, findings)

    return judge


def _lenient(field: Field) -> Field:
    rules = (
        replace(rule, severity="warning") if rule.house_rule or rule.grade == "U" else rule
        for rule in field.rules
    )
    return replace(
        field,
        rules=tuple(rules),
        items=field.items and _lenient(field.items),
        fields=tuple(map(_lenient, field.fields)),
    )


def _is_ours_alone(field: Field) -> bool:
    """We always write alt text, but a listing is taken without it."""
    return field.name == "alt_text" and not field.required


def print_summary(contract: Contract, outcomes: Sequence[tuple[str, Outcome]]) -> None:
    """Refusals first, and within each kind whatever touches the most listings."""
    said = {
        (rule.name, repr(rule.limit), rule.path.removesuffix("[]")): KINDS[rule.kind].say(rule)
        for rule in contract.terms.rules
    }
    places: defaultdict[tuple[bool, str], dict[str, None]] = defaultdict(dict)
    for label, outcome in outcomes:
        for each in (*outcome.errors, *outcome.warnings):
            words = said.get((each.rule, repr(each.limit), each.field))
            what = f"{each.field}: {words or _IN_WORDS.get(each.rule, each.rule)}"
            places[each.severity != "error", what][label] = None
    say()
    say(("What to mend first:" if places else "There is nothing to mend.", "bold"))
    ranked = sorted(places.items(), key=lambda item: (item[0][0], -len(item[1])))
    for number, ((advice, what), labels) in enumerate(ranked, 1):
        more = len(labels) - _MOST_NAMED
        where = ", ".join(list(labels)[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
        kind = ("advice ", "yellow") if advice else ("refused", "red")
        say(f"{number:>3}. ", kind, f" {what}. {counted(len(labels), 'listing')}: {where}")
