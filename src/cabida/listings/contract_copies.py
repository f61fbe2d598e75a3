"""The user's own copy of a shipped contract: made once, and found again by the same name."""

from collections.abc import Callable, Iterator
from pathlib import Path
from threading import Lock

from cabida.config.contract_files import (
    copy_contract,
    find_contract,
    is_shipped,
    read_contract_text,
    shipped_contracts,
)
from cabida.config.key_edits import prepare_naming, replace_file
from cabida.config.loader import load_config
from cabida.config.schema import Config
from cabida.contracts import Contract
from cabida.core.errors import ConfigError

DEFAULT_CONTRACT = "etsy"
_REWRITING = Lock()


def contract_names(config: Config) -> list[str]:
    """List the contracts for the pages: the user's own first, then the shipped ones."""
    shipped = sorted(shipped_contracts(), key=lambda name: name != DEFAULT_CONTRACT)
    return list(dict.fromkeys([*config.contracts, *shipped]))


def config_file(config: Config) -> Path:
    return config.path or Path("cabida.yaml").absolute()


def copy_path(config: Config, name: str) -> Path:
    return config_file(config).parent / "rules" / f"{name}.md"


def load_named_contract(config: Config, name: str) -> Contract:
    """A configured or shipped contract, never a path."""
    # Another worker may have made the copy since this one read its configuration.
    unnamed = name in shipped_contracts() and name not in config.contracts
    if unnamed and copy_path(config, name).exists():
        config = load_config(config.path)
    return find_contract(name, config, trusted=False)


def find_stored_name(config: Config, contract: Contract, given: str) -> tuple[str, bool]:
    """Find the name that a contract's drafts are stored under, and whether the pages list it."""
    path = Path(contract.path or "").resolve()
    named = [name for name, source in config.contracts.items() if Path(source).resolve() == path]
    if given in config.contracts or named:
        return given if given in config.contracts else named[0], True
    return contract.name, is_shipped(contract)


def find_unused_copy(contract: Contract) -> Iterator[str]:
    """Point out a copy in the working folder, if the shipped contract is used in its place."""
    copy = Path(f"{contract.name}.md")
    if is_shipped(contract) and copy.is_file():
        yield (
            f"the shipped {contract.name} rules are used, and not {copy}. To use yours, "
            f"add `{contract.name}: {copy}` under `contracts:` in cabida.yaml."
        )


def rewrite(config: Config, name: str, change: Callable[[str, Contract], str]) -> None:
    """Change the text of the user's own file. The first time, make it and name it in the config."""
    contract = load_named_contract(config, name)
    path = Path(contract.path or "")
    with _REWRITING:
        before = read_contract_text(path)
        content = change(before, Contract.parse(before, name=name, path=str(path)))
        Contract.parse(content, name=name)
        if is_shipped(contract):
            _copy(config, name, contract.name, content)
        else:
            replace_file(path, content.encode())


def _copy(config: Config, name: str, shipped: str, content: str) -> None:
    target = copy_path(config, name)
    relative = f"rules/{name}.md"
    edit = prepare_naming(config, name, target)
    if target.exists():
        raise ConfigError(
            f"{target} already exists, and was left as it is. To use it, add `{name}: {relative}` "
            f"under `contracts:` in {edit.path}.",
            status=409,
        )
    copy_contract(shipped, target)
    try:
        replace_file(target, content.encode())
        edit.write()
    except ConfigError:
        target.unlink()
        raise
