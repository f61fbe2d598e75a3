"""Where llama.cpp's own Jinja interpreter differs from Python's."""

import re
from functools import reduce
from typing import Any

from jinja2 import ChainableUndefined, Undefined, nodes
from jinja2.exceptions import SecurityError
from jinja2.visitor import NodeTransformer

from cabida.counting.templated import engine
from cabida.counting.templated.sandbox import Sandbox, apply_filter, meter_size

_SPACES = " \t\n\r\v\f"
_DEFAULT_ARGUMENTS = {"strip": _SPACES, "lstrip": _SPACES, "rstrip": _SPACES, "split": " "}
_CASES = ("upper", "lower", "capitalize")
_MAYBE_FLOAT = re.compile(r"[.e][-+0-9](?<=[0-9]..)")
_STRING_OR_FLOAT = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"|(-?\d++[.e][-+.e\d]++)')


def _to_json(value: Any, *arguments: Any, **options: Any) -> str:
    """JSON whose floats have six significant digits, as C++ streams print them."""
    text = engine.to_json(value, *arguments, **options)
    if type(value) is str or not _MAYBE_FLOAT.search(text):
        return text
    return _STRING_OR_FLOAT.sub(
        lambda found: f"{float(found[1]):g}" if found[1] else found[0], text
    )


def _as_text(value: Any) -> str:
    kind = type(value)
    if kind is float:
        digits = f"{value:f}".rstrip("0")
        return digits + "0" * digits.endswith(".")
    if kind is list:
        return f"[{', '.join(map(_as_item, value))}]"
    if kind is dict:
        pairs = (f"{_as_item(key)}: {_as_item(item)}" for key, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    return str(value)


def _as_item(value: Any) -> str:
    if type(value) is not str:
        return _as_text(value)
    return _to_json(value) if "'" in value else f"'{value}'"


def _joinable(value: Any) -> str:
    return "" if value is None else _as_text(value)


def _printed(value: Any) -> str:
    """What `{{ }}` makes of a value: a list's items run together, and objects vanish."""
    kind = type(value)
    if kind is list:
        return "".join(map(_printed, value))
    return value if kind is str else "" if kind is dict else _joinable(value)


def _sum(*terms: Any) -> Any:
    try:
        return meter_size("".join(terms))
    except TypeError:
        return meter_size(reduce(_add, terms))


def _add(left: Any, right: Any) -> Any:
    """Add two values. llama.cpp lets anything be added to a string."""
    if isinstance(left, str) or isinstance(right, str):
        return _joinable(left) + _joinable(right)
    return left + right


def _trim(value: Any, characters: str | None = None) -> str:
    return _as_text(value).strip(characters or _SPACES)


def _join(values: Any, glue: str = "", attribute: str | None = None) -> str:
    return glue.join(_as_text(value if attribute is None else value[attribute]) for value in values)


def _string(value: Any) -> str:
    return _to_json(value) if type(value) is float else _as_text(value)


def _default(value: Any, default_value: Any = "", boolean: bool = False) -> Any:
    absent = value is None or isinstance(value, Undefined) or (boolean and not value)
    return default_value if absent else value


def _dictsort(
    value: Any, case_sensitive: bool = True, by: str = "key", reverse: bool = False
) -> Any:
    """Sort a mapping with capitals first, whatever the template asks for."""
    return sorted(value.items(), key=lambda pair: pair[by == "value"], reverse=reverse)


def _recased(value: Any, method: str) -> str:
    """Change the case of ASCII letters only."""
    recased: bytes = getattr(str(value).encode(), method)()
    return recased.decode()


def _is_sequence(value: Any) -> bool:
    return isinstance(value, str | list | tuple | Undefined)


class _Absent(ChainableUndefined):
    """A missing value, whose members are missing and whose methods give nothing."""

    __slots__ = ()
    unsafe_callable = alters_data = False

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        if self._undefined_exception is SecurityError:
            self._fail_with_undefined_error()
        return self


def _is_text(node: nodes.Node) -> bool:
    if isinstance(node, nodes.Filter) and node.name == "_sum" and node.node:
        return any(map(_is_text, (node.node, *node.args)))
    return isinstance(node, nodes.TemplateData) or (
        isinstance(node, nodes.Const) and isinstance(node.value, str)
    )


class _Rewriter(NodeTransformer):
    def visit_Add(self, node: nodes.Add) -> nodes.Node:
        self.generic_visit(node)
        if isinstance(node.left, nodes.Filter) and node.left.name == "_sum":
            node.left.args.append(node.right)
            return node.left
        return apply_filter("_sum", node.left, node.right)

    def visit_Concat(self, node: nodes.Concat) -> nodes.Node:
        self.generic_visit(node)
        return apply_filter("_sum", nodes.Const("", lineno=node.lineno), *node.nodes)

    def visit_Output(self, node: nodes.Output) -> nodes.Node:
        self.generic_visit(node)
        node.nodes = [
            child if _is_text(child) else apply_filter("_printed", child) for child in node.nodes
        ]
        return node

    def visit_Filter(self, node: nodes.Filter) -> nodes.Node:
        self.generic_visit(node)
        if node.name in _CASES:
            node.args = [nodes.Const(node.name)]
            node.name = "recased"
        return node

    def visit_Call(self, node: nodes.Call) -> nodes.Node:
        self.generic_visit(node)
        if isinstance(method := node.node, nodes.Getattr) and not (node.args or node.kwargs):
            if method.attr in _CASES:
                return apply_filter("recased", method.node, nodes.Const(method.attr))
            if method.attr in _DEFAULT_ARGUMENTS:
                node.args = [nodes.Const(_DEFAULT_ARGUMENTS[method.attr])]
        return node


class LlamaSandbox(Sandbox):
    def __init__(self) -> None:
        super().__init__(
            {
                "default": _default,
                "dictsort": _dictsort,
                "join": _join,
                "recased": _recased,
                "safe": _string,
                "string": _string,
                "tojson": _to_json,
                "trim": _trim,
                "_printed": _printed,
                "_sum": _sum,
            }
        )
        self.undefined = _Absent
        self.tests.update(
            iterable=_is_sequence,
            sequence=_is_sequence,
            number=lambda value: type(value) in (int, float),
        )

    def adapt(self, tree: nodes.Template) -> nodes.Template:
        adapted: nodes.Template = _Rewriter().visit(tree)
        return adapted
