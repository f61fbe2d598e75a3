"""Holds a contract against its sources: `propose` writes nothing, `apply_proposal` does."""

from cabida.reverify.apply import apply_proposal, require_applicable
from cabida.reverify.proposal import Proposal, Review, SourceReport, proposal_path
from cabida.reverify.review import propose

__all__ = [
    "Proposal",
    "Review",
    "SourceReport",
    "apply_proposal",
    "proposal_path",
    "propose",
    "require_applicable",
]
