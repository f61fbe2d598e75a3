"""Changes single values in a contract's text, leaving comments and every other byte alone."""

from collections.abc import Mapping
from typing import Any

from ruamel.yaml.nodes import MappingNode

from cabida.contracts.document import split_document
from cabida.contracts.nodes import ContractError, line_number, read_json
from cabida.core.errors import ConfigError
from cabida.yamltext.editor import Address, UnsafeEdit, YamlEditor


def set_values(
    text: str, address: Address, values: Mapping[str, Any], *, compact: bool = True
) -> str:
    """Set keys of the mapping at an address. A rule's short form becomes long where it must."""
    parts = split_document(text)
    editor = YamlEditor(parts.yaml, shared=True, compact=compact)
    for key, value in values.items():
        node = editor.node_at(address)
        try:
            if isinstance(node, MappingNode):
                editor.set((*address, key), value)
            elif key == "limit":
                editor.replace(node, value)
            else:
                editor.replace(node, {"limit": read_json(node), key: value})
        except (UnsafeEdit, ContractError):
            problem = f"Line {line_number(node)} is in a form that must be edited by hand."
            raise ConfigError(problem) from None
    return text[: parts.start] + editor.text[parts.start :] + text[len(parts.yaml) :]
