"""Write docs/reference/ from the code: `python -m tools.reference`.

Descriptions come from help texts and docstrings. Where a page quotes a module, it takes all of the
module's docstring but the first paragraph. A public name with no description is an error.
"""

import ast
import inspect
import json
import re
from enum import EnumType
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from typing import Literal, get_args, get_origin

import typer
from pydantic import BaseModel

import cabida
from cabida.cli import COMMANDS, EXTENSION
from cabida.config.schema import Config
from cabida.contracts.meanings import MEANINGS, UNIT_MEANINGS
from cabida.contracts.rulebook import KINDS
from cabida.contracts.text import UNITS
from cabida.engines import ENGINES
from cabida.server import metrics

FOLDER = Path(__file__).parents[1] / "docs" / "reference"
NOTICE = "<!-- Written by `python -m tools.reference`. Edit the code, and run that again. -->"
INTERNAL = {
    "Contract": "path terms structure constrains_text declared_names honours_stops build_outcome "
    "build_stop",
    "Finding": "of_tool_rules",
    "Outcome": "rules_file of_calls failed_calls passed_on typed_output breaks_rules",
    "Usage": "charges tells_of_cache",
    "Verdict": "expected_nanos",
}
"""Members of public classes that only cabida's own packages use."""
FUNCTIONS = ast.FunctionDef | ast.AsyncFunctionDef


class Undescribed(Exception):
    pass


def described(name, text):
    if not text:
        raise Undescribed(f"{name} has no description")
    return inspect.cleandoc(text)


def quote_module(name):
    return described(name, import_module(f"cabida.{name}").__doc__.partition("\n\n")[2])


def table(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    cells = ([" ".join(cell.split()).replace("|", "/") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def code(names):
    return ", ".join(f"`{name}`" for name in names)


def definition(thing):
    return ast.parse(inspect.getsource(thing)).body[0]


def attribute_docs(node):
    """The docstring under each annotated attribute of a class, or None."""
    return {
        this.target.id: following.value.value if isinstance(following, ast.Expr) else None
        for this, following in pairwise([*node.body, None])
        if isinstance(this, ast.AnnAssign)
    }


def command_sections(name, command, depth=2):
    options = [param for param in command.params if "completion" not in param.name]
    subcommands = getattr(command, "commands", {})
    yield f"{'#' * depth} {name}"
    yield described(name, command.help)
    rows, usage = [], [name]
    for param in options:
        meaning = described(f"{name} {param.opts[0]}", param.help)
        meaning += name_choices(param.type_descriptor.annotation)
        if param.default not in (None, False, "", [], ()):
            meaning += f" Default: `{param.default}`."
        if param.opts[0].startswith("-"):
            value = "" if param.is_flag else f" {param.metavar or 'VALUE'}"
            rows.append([code(each + value for each in param.opts + param.secondary_opts), meaning])
        else:
            shown = re.sub(r"[\[\]]", "", param.metavar or param.name.upper())
            usage.append(shown if param.required else f"[{shown}]")
            rows.append([f"`{shown}`", meaning])
    if rows:
        yield f"```text\n{' '.join([name, '[OPTIONS]', *usage[1:]])}\n```"
        yield table(["Argument or option", "Meaning"], rows)
    for word, subcommand in subcommands.items():
        yield from command_sections(f"{name} {word}", subcommand, depth + 1)


def commands_page():
    yield "# Commands"
    yield "`cabida --version` shows the version, and `-h` or `--help` describes any command."
    yield quote_module("cli.main")
    for name in COMMANDS:
        package = EXTENSION.__name__ if name in EXTENSION.COMMANDS else "cabida.cli"
        module = import_module(f"{package}.{name}")
        yield from command_sections(f"cabida {name}", typer.main.get_command(module.app))
        yield (module.__doc__ or "").partition("\n\n")[2].strip()


def leaves(annotation):
    """The plain types and literals in an annotation, each with whether it is a mapping's value."""
    if get_origin(annotation) is Literal or not get_args(annotation):
        yield annotation, False
    else:
        for argument in get_args(annotation):
            for leaf, named in leaves(argument):
                yield leaf, named or get_origin(annotation) is dict


def name_choices(annotation):
    """A sentence, after a space, that lists the only values allowed. Empty if any will do."""
    words = []
    for leaf, _ in leaves(annotation):
        if get_origin(leaf) is Literal:
            words += get_args(leaf)
        elif isinstance(leaf, EnumType):
            words += [member.value for member in leaf]
        elif leaf is not type(None):
            return ""
    return f" One of {code(words)}." if len(words) > 1 else ""


def show_default(value):
    if isinstance(value, int) and value and value % 2**20 == 0:
        return f"{value // 2**20} MiB"
    return value if isinstance(value, str) else json.dumps(value)


def key_sections(section, path="", seen=None):
    seen = {} if seen is None else seen
    title = seen[section] = path.rstrip(".") or "Top level"
    bases = [base for base in reversed(section.__mro__) if issubclass(base, BaseModel)][1:]
    docs = {}
    for base in bases:
        docs |= attribute_docs(definition(base))
    yield f"## {title}"
    yield described(title, section.__doc__)
    inner = []
    for key, field in section.model_fields.items():
        meaning = described(path + key, docs[key])
        meaning += name_choices(field.annotation)
        facts = ["Required."] if field.is_required() else []
        is_plain = isinstance(field.default, str | int | float | tuple) and field.default != ()
        if is_plain and "By default" not in " ".join(meaning.split()):
            facts.append(f"Default: `{show_default(field.default)}`.")
        for leaf, named in leaves(field.annotation):
            if inspect.isclass(leaf) and issubclass(leaf, BaseModel):
                if leaf not in seen:
                    inner.append((leaf, f"{path}{key}.{'NAME.' if named else ''}"))
                    seen[leaf] = inner[-1][1].rstrip(".")
                facts.append(f"See [its keys](#{seen[leaf].replace('.', '').lower()}).")
        # A limit is known by its whole name, since that is how refusals give it.
        shown = path + key if path in ("limits.", "drafts.") else key
        yield f"**`{shown}`**: {' '.join([meaning, *facts])}"
    for leaf, inner_path in inner:
        yield from key_sections(leaf, inner_path, seen)


def configuration_page():
    yield "# Configuration keys"
    yield "Every key of `cabida.yaml`. [Configuration](../configuration.md) introduces the file."
    yield from key_sections(Config)
    yield from ("## How values are read", quote_module("config.values"))


def engines_page():
    yield "# Engines and providers"
    rows = [
        [f"`{name}`", *(f"`{each}`" if each else "" for each in (engine.base_url, engine.key_env))]
        for name, engine in sorted(ENGINES.items())
    ]
    yield table(["`engine`", "Default address", "Key variable"], rows)
    yield quote_module("engines")


def rules_page():
    yield "# Rules"
    yield "All that a [contract](../contracts.md) can say."
    yield "## The file"
    yield quote_module("contracts.parser")
    yield "## Every rule"
    groups = {name: [] for name in MEANINGS}
    for name in KINDS:
        group = re.sub(rf"^(m..(_joined)?)_({'|'.join(UNITS)})$", r"\1_UNIT", name)
        described(f"The rule {name}", MEANINGS.get(group))
        groups[group].append(name)
    yield "A rule on length ends in its [unit](#units)."
    yield table(["Rule", "Meaning"], [[code(groups[name]), MEANINGS[name]] for name in MEANINGS])
    yield "## Units"
    samples = ("e\u0301", "猫", "👨\u200d👩\u200d👧")
    rows = [
        [f"`{name}`", described(name, UNIT_MEANINGS.get(name))]
        + [str(unit.measure(sample)) for sample in samples]
        for name, unit in UNITS.items()
    ]
    yield table(["Unit", "Counts", "`e` and an accent", *samples[1:]], rows)
    yield from ("## Rules that name another field", quote_module("contracts.relations"))
    yield from ("## Tool rules", quote_module("contracts.calls"))
    yield from ("## Constants and patterns", quote_module("contracts.constants"))


def signature(name, node):
    """A function's arguments and result, without the arguments' types, which an editor shows."""
    for argument in ast.walk(node.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    arguments = re.sub(r"^(self|cls)(, )?", "", ast.unparse(node.args))
    result = f" -> {ast.unparse(node.returns)}" if node.name != "__init__" else ""
    return (
        f"{'async ' if isinstance(node, ast.AsyncFunctionDef) else ''}{name}({arguments}){result}"
    )


def name_sections(name, thing):
    node = definition(thing)
    yield f"## {name}"
    if isinstance(node, FUNCTIONS):
        yield f"`{signature(name, node)}`"
        yield described(name, ast.get_docstring(node))
        return
    # Of a function's overloads, the last is the one that runs.
    methods = {each.name: each for each in node.body if isinstance(each, FUNCTIONS)}
    if name.endswith("Cabida"):
        yield f"`{signature(name, methods['__init__'])}`"
    yield described(name, ast.get_docstring(node))
    members = {key: (key, text) for key, text in attribute_docs(node).items()}
    for key, method in methods.items():
        is_property = "property" in map(ast.unparse, method.decorator_list)
        members[key] = (key if is_property else signature(key, method), ast.get_docstring(method))
    for key, (shown, text) in members.items():
        if not key.startswith("_") and key not in INTERNAL.get(name, "").split():
            yield f"**`{shown}`**: {described(f'{name}.{key}', text)}"


def python_page():
    yield "# Python API"
    yield "These names and `cabida.__version__` are public. All modules but `testing` are private."
    first = ["Cabida", "SyncCabida", "Result", "Verdict"]
    for name in dict.fromkeys(first + cabida.__all__):
        if name != "testing":
            yield from name_sections(name, getattr(cabida, name))
    for name in cabida.testing.__all__:
        yield from name_sections(f"testing.{name}", getattr(cabida.testing, name))


def gateway_page():
    yield "# HTTP, metrics and traces"
    yield from ("## Routes", quote_module("server.api"))
    yield from ("## Console pages", quote_module("server.console"))
    yield from ("## Request headers", quote_module("handlers.model_calls"))
    yield from ("## Reply headers", quote_module("pipeline.headers"))
    yield from ("## Metrics", quote_module("server.metrics"))
    found = [
        *((f"{name}_total", labels, text) for name, (text, labels) in metrics._COUNTERS.items()),
        *((name, "deployment", f"Histogram. {h[0]}") for name, h in metrics._HISTOGRAMS.items()),
        *((name, "", text) for name, text in metrics._GAUGES.items()),
        *((f"budget_{n}", "kind name period", text) for n, text in metrics._BUDGET_GAUGES.items()),
    ]
    rows = [[f"`cabida_{name}`", code(labels.split()), text] for name, labels, text in found]
    yield table(["Metric", "Labels", "Meaning"], rows)
    yield from ("## Traces", quote_module("server.tracing"))


def pages():
    """The text of each page, by its file's name."""
    writers = (
        commands_page,
        configuration_page,
        engines_page,
        python_page,
        rules_page,
        gateway_page,
    )
    return {
        writer.__name__.replace("_page", ".md"): "\n\n".join(filter(None, [NOTICE, *writer()]))
        + "\n"
        for writer in writers
    }


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for file_name, page in pages().items():
        (FOLDER / file_name).write_text(page, encoding="utf-8")
