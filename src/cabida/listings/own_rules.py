"""The changes that the Rules page makes to a contract's text. Comments and the rest stay."""

import re
from collections.abc import Mapping
from datetime import date

from cabida.config.contract_files import SHIPPED, load_contract, read_contract_text
from cabida.contracts import Contract
from cabida.contracts.document import split
from cabida.contracts.terms import Rule
from cabida.contracts.text_edits import set_values
from cabida.core.errors import ConfigError, InvalidRequest
from cabida.listings.details import Details
from cabida.listings.editing import Conflict, mark_of
from cabida.listings.fields import in_words
from cabida.listings.ownership import FIRST
from cabida.store.records import label

_ORIGIN = SHIPPED / f"{FIRST}.md"
_OLD_STOP_RULE = "The work is, or even looks like, that of a living artist."


def with_own_words(text: str, contract: Contract, typed: Mapping[str, str], today: date) -> str:
    """Set blocks and constants by name. `was:NAME` is the mark of what the form began with."""
    terms = contract.terms
    places = {b.name: (("blocks", b.name, "text"), b.text) for b in terms.blocks}
    for name, (address, held) in (
        places | {each.name: (each.address, each.value) for each in terms.constants}
    ).items():
        value = typed.get(name, held).replace("\r\n", "\n").strip("\n")
        was = typed.get(f"was:{name}", mark_of(held))
        if value == held or mark_of(value) == was:
            continue
        if was != mark_of(held):
            raise Conflict(
                f"{in_words(name)} has been changed elsewhere, to “{held}”. "
                "Yours is below, and is not saved. Save again to replace it."
            )
        if name in places and not value.strip():
            raise InvalidRequest(f"The text for {name} is blank.")
        text = set_values(text, address[:-1], {str(address[-1]): label(value, len(value))})
    changed = Details.of(Contract.parse(text, name=contract.name), "", {}, {})
    for finding in changed.findings(today):
        if finding.severity == "error" and finding.field in typed:
            raise InvalidRequest(f"{in_words(finding.field)}: {finding.message}")
    return text


def can_gain_constants(contract: Contract) -> bool:
    """A copy of the Etsy contract, under whatever name, from before it had them."""
    names = {each.name for each in contract.terms.fields}
    return not contract.terms.constants and names >= {"title", "tags", "description"}


def with_constants(text: str, contract: Contract) -> str:
    """Bring such a copy up to date. What its owner has changed in it stays."""
    if not can_gain_constants(contract):
        return text
    shipped = load_contract(_ORIGIN).terms
    if _OLD_STOP_RULE in contract.terms.stop_rules:
        text = text.replace(f"- {_OLD_STOP_RULE}", f"- {shipped.stop_rules[-1]}")
    section = re.findall(r"(?ms)^# No model writes.*?(?=^sources:)", read_contract_text(_ORIGIN))[0]
    sources = {each.name for each in contract.terms.sources}
    if "api" not in sources:
        section = section.replace(", source: api", "")
    text = set_values(text, (), {"contract_format": 2})
    end, newline = len(split(text).yaml), "\r\n" if "\r\n" in text else "\n"
    text = text[:end] + f"\n{section}".replace("\n", newline) + text[end:]
    upgraded = Contract.parse(text, name=contract.name).terms
    if [each.name for each in upgraded.fields] != [each.name for each in contract.terms.fields]:
        raise ConfigError("A field here has the name of a setting. Put the fields under `fields:`.")
    return _with_platform_limits(text, upgraded.rules) if "help" in sources else text


def _with_platform_limits(text: str, rules: tuple[Rule, ...]) -> str:
    """An audit needs Etsy's own limit on tags beside the house rule, and must let HTML pass."""
    named = {(each.path, each.name): each for each in rules}
    html, count = named.get(("description", "allow_html")), named.get(("tags", "count"))
    if html and html.source and html.source.name == "html-guide":
        text = set_values(text, html.address, {"house_rule": True})
    if count and count.limit <= 13 and ("tags", "max_items") not in named:
        text = set_values(text, count.address[:-1], {"max_items": {"limit": 13, "source": "help"}})
    return text
