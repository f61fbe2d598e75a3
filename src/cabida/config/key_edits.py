"""Change keys in `cabida.yaml`, leaving its comments, line endings and other lines alone."""

import difflib
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import uuid4

from cabida.config.loader import load_config, parse_text
from cabida.config.schema import Config
from cabida.core.errors import ConfigError
from cabida.yamltext.editor import UnsafeEdit, YamlEditor, format_flow

Keys = tuple[str, ...]


@dataclass(frozen=True)
class ConfigEdit:
    """A change that is known to give a valid configuration, and is not yet written."""

    path: Path
    before: str
    after: str
    config: Config

    @property
    def diff(self) -> str:
        sides = self.before.splitlines(), self.after.splitlines()
        name = self.path.name
        return "\n".join(difflib.unified_diff(*sides, name, name, n=2, lineterm=""))

    def write(self) -> None:
        if _read_file(self.path) != self.before:
            raise ConfigError(f"{self.path} has changed meanwhile, and was left as it is.")
        replace_file(self.path, self.after.encode())


def prepare_edit(path: Path, changes: Mapping[Keys, Any]) -> ConfigEdit:
    """Prepare to set keys, such as `("contracts", "mine")`, making any missing section or file."""
    if path.exists():
        load_config(path)
    before = _read_file(path)
    editor = YamlEditor(before)
    for keys, value in changes.items():
        try:
            editor.set(keys, value)
        except UnsafeEdit:
            raise ConfigError(
                f"{path} was left as it is: setting {'.'.join(keys)} would change other keys too, "
                "as happens where a YAML anchor shares them. "
                f"Set it by hand to {format_flow(value)}"
            ) from None
    return ConfigEdit(path, before, editor.text, parse_text(editor.text, path))


def prepare_naming(config: Config, name: str, contract: Path) -> ConfigEdit:
    """Prepare to list a contract's file under `contracts:`, making cabida.yaml if there is none."""
    path = config.path or Path("cabida.yaml").absolute()
    file = contract.absolute()
    near = file.is_relative_to(path.absolute().parent)
    place = file.relative_to(path.absolute().parent) if near else file
    changes: dict[Keys, str] = {("contracts", name): place.as_posix()}
    if not path.exists() and config.ledger != f"sqlite:///{path.with_name('cabida.db')}":
        # A first file would otherwise move the ledger, and leave what it holds behind.
        changes["ledger",] = config.ledger
    return prepare_edit(path, changes)


def replace_file(path: Path, content: bytes) -> None:
    """Replace a file in one step, so that no reader ever sees half of it."""
    target = path.resolve()
    draft = target.with_name(f".{target.name}.{uuid4().hex}")
    try:
        draft.touch()
        if target.exists():
            shutil.copymode(target, draft)
        draft.write_bytes(content)
        draft.replace(target)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise ConfigError(f"Cannot write {target}: {error.strerror}.") from None


def _read_file(path: Path) -> str:
    return path.read_bytes().decode(errors="surrogateescape") if path.exists() else ""
