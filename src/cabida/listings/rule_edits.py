"""The changes that the Rules page makes to a contract's text. Comments and the rest stay."""

import re
from collections.abc import Collection, Mapping
from datetime import date

from cabida.contracts import Contract
from cabida.contracts.text_edits import set_values
from cabida.core.errors import ConfigError, InvalidRequest
from cabida.listings.details import PieceDetails
from cabida.listings.edits import EditConflict, fingerprint
from cabida.listings.fields import to_label
from cabida.listings.products import PROFILE, find_profile, specialise
from cabida.reverify.confirmation import confirm, limit_text, rule_key
from cabida.store.records import label


def mark_text(text: str) -> str:
    """Fingerprint a box's text, which its form sends back as `was:NAME`."""
    return fingerprint(_tidy(text))


def drop_untouched(typed: Mapping[str, str]) -> dict[str, str]:
    """Keep what was changed in a form. The rest may be older than what another tab has saved."""
    return {key: text for key, text in typed.items() if mark_text(text) != typed.get(f"was:{key}")}


def set_own_text(
    text: str, contract: Contract, typed: Mapping[str, str], today: date, profile: str | None = None
) -> str:
    """Set blocks and constants from a form: the whole shop's, or those of one profile."""
    terms = contract.terms.for_profile(profile) if profile else contract.terms
    blocks = {block.name: (("blocks", block.name, "text"), block.text) for block in terms.blocks}
    places = blocks | {c.name: (c.address, c.value) for c in terms.constants}
    changes = _find_changes(
        typed, {name: (to_label(name), held) for name, (_, held) in places.items()}
    )
    for name, value in changes.items():
        if name in blocks and not value.strip():
            raise InvalidRequest(f"The text for {name} is blank.")
    if profile and changes and not terms.profiles[profile]:
        text = set_values(text, ("profiles",), {profile: changes}, compact=False)
    for name, value in changes.items():
        address = ("profiles", profile, name) if profile else places[name][0]
        text = set_values(text, address[:-1], {str(address[-1]): value})
    own = {PROFILE: profile or ""}
    changed = specialise(_parse_typed(text), own)
    for finding in PieceDetails(changed, own, {}).findings(today):
        if finding.severity == "error" and finding.field in typed:
            raise InvalidRequest(f"{to_label(finding.field)}: {finding.message}")
    return text


def add_profile(text: str, contract: Contract, name: str) -> str:
    if not re.fullmatch(r"\w[\w -]{0,39}", name):
        raise InvalidRequest("Name the profile in up to 40 letters, digits, spaces and hyphens.")
    if find_profile(contract, name):
        return text
    if contract.terms.profiles:
        text = set_values(text, ("profiles",), {name: {}}, compact=False)
    else:
        text = set_values(text, (), {"profiles": {name: {}}}, compact=False)
    _parse_typed(text)
    return text


def confirm_rules(text: str, contract: Contract, typed: Mapping[str, str], today: date) -> str:
    """Date today the rules that a form ticks or corrects."""
    held = {rule_key(r): (f"{r.path} {r.name}", limit_text(r)) for r in contract.terms.rules}
    # A tick vouches for the limit that was shown, so that one must not have changed either.
    ticked = [key for key in held if f"tick:{key}" in typed]
    return confirm(
        text, contract, dict.fromkeys(ticked) | _find_changes(typed, held, ticked), today
    )


def _find_changes(
    typed: Mapping[str, str], held: Mapping[str, tuple[str, str]], vouched: Collection[str] = ()
) -> dict[str, str]:
    """Find what a form changes. `held` has each box's label, and its value in the file now."""
    changed = drop_untouched(typed)
    changes = {}
    conflicts = []
    for key, (called, value) in held.items():
        if (
            key in typed
            and _tidy(typed[key]) != _tidy(value)
            and (key in changed or key in vouched)
        ):
            changes[key] = _tidy(typed[key])
            if typed.get(f"was:{key}") not in (None, mark_text(value)):
                conflicts.append(f"{called} has been changed elsewhere, to “{value}”.")
    if conflicts:
        raise EditConflict(
            f"{' '.join(conflicts)} Nothing is saved yet. Send it again to go ahead."
        )
    return changes


def _parse_typed(text: str) -> Contract:
    try:
        return Contract.parse(text)
    except ConfigError as error:
        raise InvalidRequest(f"Nothing was saved: {error.message.partition(': ')[2]}") from None


def _tidy(text: str) -> str:
    return label(text, len(text)).replace("\r\n", "\n").strip("\n")
