"""The contract as it stands for one piece: its profile, and the line for work made with AI."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache

from cabida.contracts import Contract, Finding
from cabida.contracts.outcome import quote
from cabida.contracts.terms import LiteralBlock
from cabida.contracts.text import fold_text
from cabida.core.errors import suggest

PROFILE = "profile"
SET = "set"
LANGUAGE = "language"
PRODUCT = "product"
DIGITAL = "digital"
MADE_WITH_AI = "made_with_ai"
AI_LINE = "ai_line"
_YES = ("yes", "y", "true", "1", "x", "✓", "ja", "wahr", "oui", "vrai", "sí", "si", "verdadero")
_NO = ("", "no", "n", "false", "0", "-", "nein", "falsch", "non", "faux", "falso")
_UPDATE = "To add it, compare your rules with the shipped ones on the Rules page."


def is_yes(text: str) -> bool:
    return fold_text(text) in _YES


def find_profile(contract: Contract, name: str) -> str | None:
    """Find a profile, whatever its case."""
    wanted = fold_text(name)
    return next((known for known in contract.terms.profiles if fold_text(known) == wanted), None)


def read_constant(contract: Contract, own: Mapping[str, str], name: str) -> str:
    """Give a piece's own value, or else the contract's."""
    shared = (constant.value for constant in contract.terms.constants if constant.name == name)
    return own.get(name, next(shared, "")).strip()


def specialise(contract: Contract, own: Mapping[str, str]) -> Contract:
    """Give the contract for a piece with these facts and details."""
    if profile := find_profile(contract, own.get(PROFILE, "")):
        contract = _with_profile(contract, profile)
    if is_yes(read_constant(contract, own, MADE_WITH_AI)):
        contract = _with_line(contract, read_constant(contract, own, AI_LINE))
    return contract


def recognise_product(contract: Contract, output: object) -> Contract:
    """Give the contract for a finished listing: that of the profile whose blocks it carries."""
    profiles = (_with_profile(contract, name) for name in contract.terms.profiles)
    fields = output if isinstance(output, dict) else {}

    def carries(block: LiteralBlock) -> bool:
        return block.text in str(fields.get(block.field)).replace("\r\n", "\n")

    matching = (each for each in (contract, *profiles) if all(map(carries, each.terms.blocks)))
    return next(matching, contract)


def check_product(contract: Contract, own: Mapping[str, str]) -> Iterator[Finding]:
    """Report what would give a piece the wrong block, or leave its line out."""
    profiles = contract.terms.profiles
    if (name := own.get(PROFILE, "")) and not find_profile(contract, name):
        known = f"The profiles are {', '.join(profiles)}." if profiles else _UPDATE
        message = f"There is no profile {quote(name)}.{suggest(name, profiles)} {known}"
        yield Finding(path=PROFILE, rule="choices", message=message)
    for switch in (MADE_WITH_AI, DIGITAL):
        if fold_text(text := read_constant(contract, own, switch)) not in (*_YES, *_NO):
            yield Finding(path=switch, rule="choices", message=f"{quote(text)} is not yes or no.")
    has_line = contract.terms.blocks and read_constant(contract, own, AI_LINE)
    if is_yes(read_constant(contract, own, MADE_WITH_AI)) and not has_line:
        message = f"The rules have no {AI_LINE} that declares work made with AI. {_UPDATE}"
        yield Finding(path=MADE_WITH_AI, rule="no_value", message=message)


@lru_cache(maxsize=256)
def _with_profile(contract: Contract, name: str) -> Contract:
    return replace(contract, terms=contract.terms.for_profile(name))


def _with_line(contract: Contract, line: str) -> Contract:
    """Add a line to the first block, where neither a model nor an edit can drop it unnoticed."""
    if not (line and contract.terms.blocks):
        return contract
    first, *rest = contract.terms.blocks
    blocks = replace(first, text=f"{first.text}\n\n{line}"), *rest
    return replace(contract, terms=replace(contract.terms, blocks=blocks))
