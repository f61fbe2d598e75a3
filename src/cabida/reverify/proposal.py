"""A proposed revision of a contract, and its saved form."""

from __future__ import annotations

from datetime import date
from difflib import unified_diff
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from cabida.config.contract_files import is_shipped, load_contract, read_contract_text
from cabida.config.key_edits import replace_file
from cabida.contracts import Contract
from cabida.core.conversation import Json
from cabida.core.errors import ConfigError
from cabida.files import read_text_file


class SourceReport(Struct, frozen=True, kw_only=True):
    name: str
    location: str
    problem: str | None = None
    excerpted: bool = False


class Review(Struct, frozen=True, kw_only=True):
    """What the sources say of one rule."""

    path: str
    rule: str
    verdict: Literal["confirmed", "changed", "unverified", "added", "kept"]
    """The last two come of comparing a copy with the shipped contract."""
    limit: Any
    proposed: Any = None
    """Goes into the contract only where the verdict is `changed`."""
    quotation: str | None = None
    """Only ever one that code found in the source."""
    source: str | None = None
    detail: str


class Proposal(Struct, frozen=True, kw_only=True):
    proposal_format: Literal[1] = 1
    contract: str
    made: date
    sources: tuple[SourceReport, ...]
    reviews: tuple[Review, ...]
    original: str
    revised: str

    @property
    def diff(self) -> str:
        """The diff of the two texts. It is never stored, so it is what would be written."""
        before, after = self.original.splitlines(), self.revised.splitlines()
        lines = unified_diff(
            before, after, self.contract, f"{self.contract} (proposed)", lineterm=""
        )
        return "".join(f"{line}\n" for line in lines)

    def to_json(self) -> Json:
        report: Json = msgspec.to_builtins(self)
        del report["original"], report["revised"]
        return report | {"diff": self.diff}

    def save(self, path: Path) -> None:
        """Write the proposal as JSON. It replaces an earlier proposal, but no other file."""
        if path.exists():
            self.load(path)
        try:
            path.write_bytes(msgspec.json.format(msgspec.json.encode(self)))
        except OSError as error:
            raise ConfigError(f"Cannot save the proposal as {path}: {error.strerror}.") from None

    @classmethod
    def load(cls, path: Path) -> Proposal:
        try:
            return msgspec.json.decode(read_text_file(path), type=cls)
        except OSError as error:
            raise ConfigError(
                f"Cannot read a proposal from {path}: {error.strerror}. "
                "`cabida rules reverify` makes one."
            ) from None
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise ConfigError(f"{path} is not a saved proposal: {error}.") from None

    def require_applicable(self, contract: Contract) -> None:
        """Raise ConfigError unless the contract is the user's file, and is as it was."""
        path = contract_file(contract)
        require_own(contract)
        if read_contract_text(path) != self.original:
            raise ConfigError(
                f"{path} has changed since this proposal was made, and was left as it is. "
                "Ask for a new one.",
                status=409,
                code="contract_changed",
            )
        Contract.parse(self.revised, name=f"The proposed {path.name}")

    def apply(self, contract: Contract) -> Contract:
        """Replace the contract's file in one step, so that no request ever reads half of it."""
        self.require_applicable(contract)
        replace_file(contract_file(contract), self.revised.encode())
        return load_contract(contract_file(contract))


def require_own(contract: Contract) -> None:
    if is_shipped(contract):
        raise ConfigError(
            "A shipped contract is never changed. First save your own copy, on the Rules page or "
            f"with: cabida rules copy {contract.name}",
            status=409,
        )


def contract_file(contract: Contract) -> Path:
    if contract.path is None:
        raise ConfigError(f"The {contract.name} contract is not a file, so it cannot be revised.")
    return Path(contract.path)


def proposal_path(contract: Contract) -> Path:
    """Where a proposal is saved unless the user says otherwise."""
    return Path(f"{contract_file(contract)}.proposal.json")
