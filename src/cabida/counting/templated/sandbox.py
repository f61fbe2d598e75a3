"""Run a chat template, which is a stranger's program, within limits on its work and its output.

Twenty thousand messages and a million tokens fit on ordinary templates. Those of Gemma 4, gpt-oss
and Command R7B rescan the history for each message or call, and reach the limit within thousands.
"""

import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import reduce, wraps
from operator import add
from typing import Any, NoReturn

from jinja2 import TemplateSyntaxError, Undefined, nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from cabida.core.errors import CabidaError, ConfigError, LimitExceeded, TemplateRefused

MAX_STEPS = 10_000_000
"""A step is one turn of a loop, or 256 characters handled. A call or a filter is four."""
MAX_CHARACTERS = 64_000_000
_CALL_STEPS = 4
_ITEM_SIZE = 16
_MAX_INTEGER_BITS = 4096
_DICT_ATTRIBUTES = frozenset(dir(dict))
_LOOP_ATTRIBUTES = frozenset({"first", "last", "index", "index0", "length", "previtem", "nextitem"})
_TEXT_METHODS = frozenset({"startswith", "endswith", "split", "strip", "lstrip", "rstrip"})
_PADDING = frozenset(
    {"center", "ljust", "rjust", "zfill", "expandtabs", "indent", "batch", "slice", "to_bytes"}
)

_GROWING = _PADDING | {"replace", "join", "format"}
_WIDTH = re.compile(r"[%:][^\d\s]{0,3}(\d{1,18})")
_MISSING = Undefined()


class _Meter(threading.local):
    steps = MAX_STEPS


_meter = _Meter()


def _spend(steps: int) -> None:
    _meter.steps = left = _meter.steps - steps
    if left < 0:
        raise LimitExceeded(
            f"The chat template took more than {MAX_STEPS:,} steps, which is the limit. "
            "Shorten the conversation, or check the template for a runaway loop."
        )


def check_size(characters: int) -> None:
    if characters > MAX_CHARACTERS:
        raise LimitExceeded(
            f"The chat template made more than {MAX_CHARACTERS:,} characters, which is the limit."
        )


def meter_size(value: Any) -> Any:
    kind = type(value)
    if kind is str:
        if len(value) > 4096:
            check_size(len(value))
            _spend(len(value) >> 8)
    elif kind is list or kind is tuple:
        check_size(len(value) * _ITEM_SIZE)
        _spend(len(value) >> 4)
    return value


def _summed(*terms: Any) -> Any:
    """`a + b + c` in one step, which copies a long message once."""
    for term in terms:
        if type(term) is not str:
            return meter_size(reduce(add, terms))
    return meter_size("".join(terms))


def _looped(values: Any) -> Any:
    if not hasattr(values, "__len__"):
        values = list(values)
    _spend(len(values))
    return values


def _check_growth(name: str, subject: Any, arguments: Iterable[Any]) -> None:
    """Refuse, before it runs, a call whose result could dwarf its arguments."""
    given = list(arguments)
    if name in _PADDING:
        widths = [len(value) if type(value) is str else value for value in given]
        places = 1 + (subject.count("\n") + subject.count("\t") if type(subject) is str else 64)
        check_size(places * max((width for width in widths if type(width) is int), default=0))
    elif name == "replace" and len(given) > 1:
        check_size(str(subject).count(str(given[0])) * len(str(given[1])))
    elif name == "join" and given:
        glue, items = (subject, given[0]) if type(subject) is str else (given[0], subject)
        check_size(sum(len(glue) + (len(item) if type(item) is str else 1) for item in items))
    elif name == "format":
        _check_widths(subject, given)


def _check_widths(pattern: Any, given: Iterable[Any]) -> None:
    text = str(pattern)
    check_size(max(map(int, _WIDTH.findall(text)), default=0))
    if "*" in text or ":{" in text:
        check_size(max((value for value in given if type(value) is int), default=0))


def _meter_filter(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    first = 1 if hasattr(function, "jinja_pass_arg") else 0
    grows = name in _GROWING

    @wraps(function)
    def run(*arguments: Any, **named: Any) -> Any:
        subject = arguments[first]
        _spend(_CALL_STEPS + (len(subject) >> 8 if type(subject) is str else 0))
        if grows:
            if isinstance(subject, Iterator):
                subject = list(subject)
                arguments = (*arguments[:first], subject, *arguments[first + 1 :])
            _check_growth(name, subject, (*arguments[first + 1 :], *named.values()))
        return function(*arguments, **named)

    return run


def _refuse(message: object) -> NoReturn:
    raise TemplateRefused(f"The model's chat template refuses this conversation: {message}")


class _Generation(Extension):
    """`{% generation %}` marks the assistant's text for training, and prints its body."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def apply_filter(name: str, node: nodes.Expr, *arguments: nodes.Expr) -> nodes.Filter:
    """Pass an expression through one of our own filters."""
    return nodes.Filter(node, name, list(arguments), [], None, None, lineno=node.lineno)


class _Metering(NodeTransformer):
    """Charge for each loop and each built string, at far less cost than hooking every operator."""

    def visit_For(self, node: nodes.For) -> nodes.Node:
        self.generic_visit(node)
        node.iter = apply_filter("_looped", node.iter)  # type: ignore[arg-type]
        return node

    def visit_Add(self, node: nodes.Add) -> nodes.Node:
        left: nodes.Expr = node
        terms: list[nodes.Expr] = []
        while isinstance(left, nodes.Add):
            terms.insert(0, self.visit(left.right))
            left = left.left
        return apply_filter("_summed", self.visit(left), *terms)

    def visit_Concat(self, node: nodes.Concat) -> nodes.Node:
        self.generic_visit(node)
        return apply_filter("_sized", node)

    def visit_Getitem(self, node: nodes.Getitem) -> nodes.Node:
        self.generic_visit(node)
        return apply_filter("_sized", node) if isinstance(node.arg, nodes.Slice) else node

    def visit_Operand(self, node: nodes.Operand) -> nodes.Node:
        self.generic_visit(node)
        if node.op in ("in", "notin") and not isinstance(node.expr, nodes.Literal):
            node.expr = apply_filter("_sized", node.expr)
        return node


class Sandbox(ImmutableSandboxedEnvironment):
    """Jinja as transformers sets it up, metered, with short cuts for plain JSON values."""

    intercepted_binops = frozenset({"*", "**", "%"})

    def __init__(self, filters: Mapping[str, Callable[..., Any]]) -> None:
        super().__init__(
            trim_blocks=True,
            lstrip_blocks=True,
            optimized=False,
            extensions=["jinja2.ext.loopcontrols", _Generation],
        )
        del self.globals["lipsum"]
        self.globals["raise_exception"] = _refuse
        for name, function in {**self.filters, **filters}.items():
            cheap = name in ("length", "count", "default") or name.startswith("_")
            self.filters[name] = function if cheap else _meter_filter(name, function)
        self.filters.update(_sized=meter_size, _summed=_summed, _looped=_looped)

    def adapt(self, tree: nodes.Template) -> nodes.Template:
        """Rewrite a template for an engine whose Jinja differs from Python's."""
        return tree

    def getattr(self, obj: Any, attribute: str) -> Any:
        kind = type(obj)
        if kind is dict:
            if attribute not in _DICT_ATTRIBUTES:
                return (
                    obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
                )
        elif kind is LoopContext:
            if attribute in _LOOP_ATTRIBUTES:
                return getattr(obj, attribute)
        elif kind is str:
            if attribute in _TEXT_METHODS:
                return getattr(obj, attribute)
        elif kind is Namespace and attribute[0] != "_":
            return getattr(obj, attribute, _MISSING)
        return super().getattr(obj, attribute)

    def call(self, context: Context, function: Any, /, *arguments: Any, **named: Any) -> Any:
        function_name = getattr(function, "__name__", "")
        subject = getattr(getattr(function, "__wrapped__", function), "__self__", None)
        _spend(_CALL_STEPS + (len(subject) >> 8 if type(subject) is str else 0))
        if type(subject) is str and function_name in _TEXT_METHODS:
            # Jinja passes its variables along with a call inside a loop or block.
            named.pop("_loop_vars", None)
            named.pop("_block_vars", None)
            return function(*arguments, **named)
        if function_name in _GROWING:
            arguments = tuple(
                list(value) if isinstance(value, Iterator) else value for value in arguments
            )
            _check_growth(function_name, subject, arguments)
        return super().call(context, function, *arguments, **named)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if type(left) is int and type(right) is int:
            bits = left.bit_length() * right if operator == "**" else left.bit_length()
            if bits > _MAX_INTEGER_BITS:
                _spend(MAX_STEPS + 1)
        elif operator == "*":
            repeated, times = (left, right) if type(right) is int else (right, left)
            if isinstance(repeated, str | list | tuple) and type(times) is int:
                check_size(len(repeated) * times * (1 if isinstance(repeated, str) else _ITEM_SIZE))
        elif operator == "%":
            _check_widths(left, right if type(right) is tuple else (right,))
        return meter_size(self.binop_table[operator](left, right))

    @staticmethod
    def concat(pieces: Iterable[str]) -> str:
        kept = []
        size = 0
        for piece in pieces:
            kept.append(piece)
            size += len(piece)
            if size > MAX_CHARACTERS:
                check_size(size)
        _spend(size >> 8)
        return "".join(kept)


class ChatTemplate:
    """One compiled chat template."""

    def __init__(self, source: str, sandbox: Sandbox) -> None:
        self.source = source
        _meter.steps = MAX_STEPS
        try:
            self.tree = sandbox.parse(source)
            metered = _Metering().visit(sandbox.adapt(sandbox.parse(source)))
            self._compiled = sandbox.from_string(metered.set_environment(sandbox))
        except TemplateSyntaxError as error:
            raise ConfigError(
                f"The chat template does not compile: {error.message} (line {error.lineno})."
            ) from None
        except (RecursionError, SyntaxError) as error:
            raise ConfigError(f"The chat template does not compile: {error}.") from None
        self._globals = dict(self._compiled.globals)

    def render(self, variables: Mapping[str, Any]) -> str:
        _meter.steps = MAX_STEPS
        compiled = self._compiled
        context = Context(
            compiled.environment, {**self._globals, **variables}, None, compiled.blocks
        )
        try:
            return Sandbox.concat(compiled.root_render_func(context))
        except CabidaError:
            raise
        except RecursionError:
            raise LimitExceeded("The chat template recursed past Python's limit.") from None
        except Exception as error:  # A template can fail in any way that Python can.
            raise TemplateRefused(
                f"The model's chat template cannot render this conversation: {error}"
            ) from None
