"""Contracts on disk: the user's own files, and those shipped with cabida."""

import errno
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

from cabida.config.schema import Config
from cabida.contracts import Contract
from cabida.contracts.contract import MAX_CONTRACT_CHARS
from cabida.contracts.text_edits import set_values
from cabida.core.errors import ConfigError, InvalidRequest, suggest
from cabida.files import read_file

SHIPPED = Path(__file__).parent.parent / "data" / "contracts"


def shipped_contracts() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.md"))


def is_shipped(contract: Contract) -> bool:
    return contract.path is not None and Path(contract.path).parent == SHIPPED


def load_contract(source: str | Path) -> Contract:
    """Load a file, or a shipped contract by name. Cheap enough to call for every request."""
    path = Path(source)
    if isinstance(source, str) and source in shipped_contracts() and not path.is_file():
        path = SHIPPED / f"{source}.md"
    # Keyed by content: a file's time and size can miss an edit such as 140 to 120.
    return _parse(read_contract_text(path), str(path))


def find_contract(
    named: Contract | str, config: Config, *, trusted: bool, discreet: bool = False
) -> Contract:
    """Load a contract by name. Only a `trusted` name, the operator's, may be a path.

    With `discreet`, the error for an unknown name lists none of the operator's contracts.
    """
    if not isinstance(named, str):
        return named
    known = [*config.contracts, *shipped_contracts()]
    if not trusted and named not in known:
        known = shipped_contracts() if discreet else known
        raise InvalidRequest(
            f"No contract is named {named[:100]!r}.{suggest(named, known)} "
            f"The contracts are {', '.join(dict.fromkeys(known))}.",
            code="contract_not_found",
        )
    return load_contract(config.contracts.get(named, named))


@lru_cache(maxsize=64)
def _parse(text: str, path: str) -> Contract:
    return Contract.parse(text, name=Path(path).stem, path=path)


def read_contract_text(path: Path) -> str:
    """The text exactly as stored, with any byte-order mark and its own line endings."""
    try:
        # No character takes over four bytes, so a file that fills this is past the limit.
        return read_file(path, 4 * MAX_CONTRACT_CHARS).decode()
    except FileNotFoundError:
        shipped = shipped_contracts()
        raise ConfigError(
            f"There is no contract {str(path)!r}.{suggest(str(path), shipped)} "
            f"Give a file, a configured name or one of {', '.join(shipped)}."
        ) from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}, line {line}: this is not UTF-8; save it as UTF-8.") from None
    except OSError as error:
        if error.errno == errno.EFBIG:
            raise ConfigError(f"{path} is longer than {MAX_CONTRACT_CHARS} characters.") from None
        raise ConfigError(f"Cannot read the contract {path}: {error.strerror}.") from None


def copy_contract(
    name: str, destination: str | Path, *, blocks: Mapping[str, str] | None = None
) -> Path:
    """Copy a shipped contract to a new file, or into a folder, with the user's own block texts."""
    shipped = shipped_contracts()
    if name not in shipped:
        raise ConfigError(
            f"No contract named {name!r} is shipped.{suggest(name, shipped)} "
            f"There are {', '.join(shipped)}."
        )
    origin = SHIPPED / f"{name}.md"
    target = Path(destination)
    if target.is_dir() or str(destination).endswith("/"):
        target /= origin.name
    text = read_contract_text(origin)
    known = [block.name for block in load_contract(origin).terms.blocks]
    for block, literal in (blocks or {}).items():
        if block not in known:
            raise ConfigError(f"The {name} contract has no block {block!r}.{suggest(block, known)}")
        if not literal.strip():
            raise ConfigError(f"The text for {block} is blank.")
        # Forms and editors add these; they are not part of what the user wrote.
        literal = literal.replace("\r\n", "\n").strip("\n")
        text = set_values(text, ("blocks", block), {"text": literal})
    Contract.parse(text, name=target.stem, path=str(target))
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("xb") as file:
            file.write(text.encode())
    except FileExistsError as error:
        raise ConfigError(f"{error.filename} already exists, and was left as it is.") from None
    except OSError as error:
        raise ConfigError(f"Cannot write {target}: {error.strerror}.") from None
    return target
