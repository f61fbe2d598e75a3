"""The user's own copy of a shipped contract: made once, and found again by the same name."""

from collections.abc import Mapping
from pathlib import Path

from cabida.config.contract_files import (
    contract_for,
    copy_contract,
    is_shipped,
    read_contract_text,
    shipped_contracts,
)
from cabida.config.editing import prepare_edit, replace_file
from cabida.config.loading import load_config
from cabida.config.schema import Config
from cabida.contracts import Contract
from cabida.contracts.editing import set_values
from cabida.core.errors import ConfigError, InvalidRequest
from cabida.store.records import label

FIRST = "etsy"


def contract_names(config: Config) -> list[str]:
    """The user's own come first."""
    shipped = sorted(shipped_contracts(), key=lambda name: name != FIRST)
    return list(dict.fromkeys([*config.contracts, *shipped]))


def config_file(config: Config) -> Path:
    return config.path or Path("cabida.yaml").absolute()


def copy_path(config: Config, name: str) -> Path:
    return config_file(config).parent / "rules" / f"{name}.md"


def contract_named(config: Config, name: str) -> Contract:
    """A configured or shipped contract, never a path."""
    # Another worker may have made the copy since this one read its configuration.
    unnamed = name in shipped_contracts() and name not in config.contracts
    if unnamed and copy_path(config, name).exists():
        config = load_config(config.path)
    return contract_for(name, config, trusted=False)


def save_blocks(config: Config, name: str, blocks: Mapping[str, str]) -> None:
    """Put the user's texts in their own file. The first time, make it and name it in the config."""
    contract = contract_named(config, name)
    texts = {}
    for block in contract._terms.blocks:
        text = blocks.get(block.name, block.text).replace("\r\n", "\n").strip("\n")
        if not text.strip():
            raise InvalidRequest(f"The text for {block.name} is blank.")
        texts[block.name] = label(text, len(text))
    if is_shipped(contract):
        _copy(config, name, contract.name, texts)
        return
    path = Path(contract.path or "")
    content = read_contract_text(path)
    for block in contract._terms.blocks:
        if texts[block.name] != block.text:
            content = set_values(content, ("blocks", block.name), {"text": texts[block.name]})
    Contract.parse(content, name=name, path=str(path))
    replace_file(path, content.encode())


def _copy(config: Config, name: str, shipped: str, texts: Mapping[str, str]) -> None:
    target, relative = copy_path(config, name), f"rules/{name}.md"
    edit = prepare_edit(config_file(config), {("contracts", name): relative})
    if target.exists():
        raise ConfigError(
            f"{target} already exists, and was left as it is. To use it, add `{name}: {relative}` "
            f"under `contracts:` in {edit.path}.",
            status=409,
        )
    copy_contract(shipped, target, blocks=texts)
    try:
        edit.write()
    except ConfigError:
        target.unlink()
        raise
