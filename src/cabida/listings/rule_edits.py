"""The changes that the Rules page makes to a contract's text. Comments and the rest stay."""

from collections.abc import Mapping
from datetime import date

from cabida.contracts import Contract
from cabida.contracts.text_edits import set_values
from cabida.core.errors import InvalidRequest
from cabida.listings.details import PieceDetails
from cabida.listings.edits import EditConflict, fingerprint
from cabida.listings.fields import to_label
from cabida.store.records import label


def set_own_text(text: str, contract: Contract, typed: Mapping[str, str], today: date) -> str:
    """Set blocks and constants from a form. `was:NAME` fingerprints the value that it showed."""
    terms = contract.terms
    places = {b.name: (("blocks", b.name, "text"), b.text) for b in terms.blocks}
    for name, (address, held) in (
        places | {constant.name: (constant.address, constant.value) for constant in terms.constants}
    ).items():
        value = typed.get(name, held).replace("\r\n", "\n").strip("\n")
        was = typed.get(f"was:{name}", fingerprint(held))
        if value == held or fingerprint(value) == was:
            continue
        if was != fingerprint(held):
            raise EditConflict(
                f"{to_label(name)} has been changed elsewhere, to “{held}”. "
                "Yours is below, and is not saved. Save again to replace it."
            )
        if name in places and not value.strip():
            raise InvalidRequest(f"The text for {name} is blank.")
        text = set_values(text, address[:-1], {str(address[-1]): label(value, len(value))})
    changed = PieceDetails.of(Contract.parse(text, name=contract.name), "", {}, {})
    for finding in changed.findings(today):
        if finding.severity == "error" and finding.field in typed:
            raise InvalidRequest(f"{to_label(finding.field)}: {finding.message}")
    return text
