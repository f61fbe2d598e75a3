"""Writes a proposal that a person has confirmed."""

from cabida.config.contract_files import is_shipped, load_contract, read_contract_text
from cabida.config.key_edits import replace_file
from cabida.contracts import Contract
from cabida.core.errors import ConfigError
from cabida.reverify.proposal import Proposal, file_of


def require_applicable(proposal: Proposal, contract: Contract) -> None:
    path = file_of(contract)
    if is_shipped(contract):
        raise ConfigError(
            f"A shipped contract is never changed. First: cabida rules copy {contract.name}"
        )
    if read_contract_text(path) != proposal.original:
        raise ConfigError(
            f"{path} has changed since this proposal was made, and was left as it is. "
            "Re-verify it again.",
            status=409,
            code="contract_changed",
        )
    Contract.parse(proposal.revised, name=f"The proposed {path.name}")


def apply_proposal(proposal: Proposal, contract: Contract) -> Contract:
    """Replace the file in one step, so that no request ever reads half of it."""
    require_applicable(proposal, contract)
    replace_file(file_of(contract), proposal.revised.encode())
    return load_contract(file_of(contract))
