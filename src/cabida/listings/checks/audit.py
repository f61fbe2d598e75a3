"""`check --audit`: listings that were written elsewhere, judged by what the platform refuses."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from datetime import date
from typing import Any

from cabida.cli.common import say
from cabida.contracts import Contract, Outcome
from cabida.contracts.outcome import pluralise
from cabida.contracts.rulebook import KINDS
from cabida.contracts.terms import Field
from cabida.core.conversation import Json

_MAX_NAMED = 5
_IN_WORDS = {
    "required": "must not be blank",
    "repeated_title": "the same as an earlier listing's",
    "shared_tags": "nearly the same as an earlier listing's",
}


class Audit:
    """A contract with no house rules and no blocks, in which unconfirmed rules only warn."""

    def __init__(self, contract: Contract) -> None:
        fields = tuple(map(_relax_rules, contract.terms.fields))
        self._contract = replace(contract, terms=replace(contract.terms, fields=fields, blocks=()))
        # We always write alt text, but a listing is taken without it.
        self._optional = {f.name for f in fields if f.name == "alt_text" and not f.required}

    def check(self, output: Any, today: date) -> Outcome:
        """Check one listing. A field that it does not have at all is not asked for."""
        contract = self._contract
        if not isinstance(output, dict):
            return contract.check(output, today)
        # A blank cell is a list with nothing in it, which only a rule can refuse.
        lists: Json = {f.name: [] for f in contract.terms.fields if f.items and f.name in output}
        outcome = contract.check(lists | {k: v for k, v in output.items() if v is not None}, today)
        if outcome.status == "stopped":
            return outcome
        findings = [
            replace(finding, severity="warning")
            if finding.rule == "required" and finding.path in self._optional
            else finding
            for finding in (*outcome.errors, *outcome.warnings)
            if finding.rule != "required" or finding.field in output
        ]
        return contract.build_outcome(today, outcome.output, findings)

    def print_summary(self, outcomes: Iterable[tuple[str, Outcome]]) -> None:
        """List what to mend: refusals first, then whatever touches the most listings."""
        phrases = {
            (rule.name, repr(rule.limit), rule.path.removesuffix("[]")): KINDS[rule.kind].say(rule)
            for rule in self._contract.terms.rules
        }
        places: defaultdict[tuple[bool, str], dict[str, None]] = defaultdict(dict)
        for label, outcome in outcomes:
            for finding in (*outcome.errors, *outcome.warnings):
                phrase = phrases.get((finding.rule, repr(finding.limit), finding.field))
                what = f"{finding.field}: {phrase or _IN_WORDS.get(finding.rule, finding.rule)}"
                places[finding.severity != "error", what][label] = None
        say()
        say("What to mend first:" if places else "There is nothing to mend.", style="bold")
        ranked = sorted(places.items(), key=lambda item: (item[0][0], -len(item[1])))
        for number, ((advice, what), labels) in enumerate(ranked, 1):
            more = len(labels) - _MAX_NAMED
            where = ", ".join(list(labels)[:_MAX_NAMED]) + (f" and {more} more" if more > 0 else "")
            kind = ("advice ", "yellow") if advice else ("refused", "red")
            say(f"{number:>3}. ", kind, f" {what}. {pluralise(len(labels), 'listing')}: {where}")


def _relax_rules(field: Field) -> Field:
    rules = (
        replace(rule, severity="warning") if rule.grade == "U" else rule
        for rule in field.rules
        if not rule.house_rule
    )
    return replace(
        field,
        rules=tuple(rules),
        items=field.items and _relax_rules(field.items),
        fields=tuple(map(_relax_rules, field.fields)),
    )
