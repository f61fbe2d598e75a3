"""Changes single values in a contract's text, leaving comments and every other byte alone."""

from collections.abc import Mapping
from typing import Any

from ruamel.yaml.nodes import MappingNode, SequenceNode

from cabida.contracts.document import split_document
from cabida.contracts.nodes import (
    ContractError,
    compose,
    is_null,
    line_number,
    read_entries,
    read_json,
    read_texts,
)
from cabida.core.errors import ConfigError
from cabida.yamltext.editor import Address, UnsafeEdit, YamlEditor, format_flow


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


def append_item(text: str, key: str, item: str) -> str:
    """Add a text to the end of a top-level list, which is made if there is none."""
    _, node = read_entries(compose(split_document(text).yaml)).get(key, (None, None))
    if not isinstance(node, SequenceNode) or node.flow_style:
        held = read_texts(node) if node and not is_null(node) else ()
        return set_values(text, (), {key: [*held, item]})
    last = node.value[-1].end_mark.index
    end = text.index("\n", last - 1) + 1 if "\n" in text[last - 1 :] else len(text)
    newline = "\r\n" if "\r\n" in text else "\n"
    line = f"{' ' * node.start_mark.column}- {format_flow(item)}{newline}"
    return text[:end] + newline * (text[end - 1] != "\n") + line + text[end:]
