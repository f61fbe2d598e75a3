"""A field's value as the text that a person edits and pastes, and back again."""

import json
import re
from typing import Any

from cabida.contracts import Contract
from cabida.contracts.overview import list_fields
from cabida.contracts.terms import Field

# Lists that their destinations take as one line. An item of any other may hold a comma.
_ONE_LINE = ("tags", "keywords", "materials")
_SINGLE_LINE = ("title", "subtitle", "name", "alt_text")


def to_label(name: str) -> str:
    """A field's name or path, as a label."""
    words = name.replace("[]", ", each one").replace("_", " ")
    return re.sub(r"(?i)\b(sku|ai)\b", lambda found: found[0].upper(), words.capitalize())


def column_names(contract: Contract) -> list[str]:
    """The names of the fields that a model writes, and then of the constants."""
    return [field.name for field in list_fields(contract)] + [
        c.name for c in contract.terms.constants
    ]


def is_text_list(field: Field) -> bool:
    return field.type == "array" and (field.items is None or field.items.type in ("string", None))


def is_one_line(field: Field) -> bool:
    return is_text_list(field) and field.name.lower() in _ONE_LINE


def is_single_line(field: Field) -> bool:
    return field.name.lower() in _SINGLE_LINE


def to_text(field: Field, value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    if is_text_list(field) and isinstance(value, list) and all(isinstance(v, str) for v in value):
        return (", " if is_one_line(field) else "\n").join(value)
    return json.dumps(value, ensure_ascii=False)


def from_text(field: Field, text: str) -> Any:
    """Parse typed text as a field's value. What is not of its type stays text, to be reported."""
    if not text.strip() and field.required is False:
        return None
    if is_text_list(field):
        items = re.split(r"[,\n]" if is_one_line(field) else r"\n", text)
        return [item.strip() for item in items if item.strip()]
    if field.type in ("string", None):
        return text
    try:
        value = json.loads(text)
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError):
        return text
    return value
