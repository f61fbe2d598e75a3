"""Rules of the shape of the source and the tests that the import linter cannot hold."""

import ast
import re
import shutil
import subprocess
import sys

import pytest

from cabida.engines import ENGINES
from cabida.wire.codecs import CODECS
from tests.support.docs import blocks
from tests.support.gateway import ask, gateway_process
from tests.support.needs import ROOT

PACKAGE = ROOT / "src" / "cabida"
UNMIRRORED = ("e2e", "support", "tools")


def engine_names_in(source):
    strings = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant))
    return {node.value for node in strings} & set(ENGINES)


def test_no_engine_is_named_outside_its_package():
    outside = (file for file in PACKAGE.rglob("*.py") if file.parent.name != "engines")
    named = {file.name: engine_names_in(file.read_text(encoding="utf-8")) for file in outside}

    # There it is Qwen Code's own name for the Chat protocol.
    assert {file: names for file, names in named.items() if names} == {"qwen.py": {"openai"}}


@pytest.mark.parametrize("source", ['engine == "ollama"', 'QUIRKS = {"ollama": 1}'])
def test_a_name_would_be_found(source):
    assert engine_names_in(source) == {"ollama"}


def protocol_questions_in(source):
    """Find each place where a protocol's name is compared, matched or looked up."""

    def names_one(node):
        nodes = node.elts if isinstance(node, ast.Tuple | ast.List | ast.Set) else [node]
        return any(isinstance(n, ast.Constant) and n.value in CODECS for n in nodes)

    def is_about_a_protocol(node):
        return bool(re.search(r"(?i)api|protocol|codec|speaks", ast.unparse(node)))

    def asks(node):
        match node:
            case ast.Compare(left=left, comparators=others):
                # "messages" is also a field of a body, so alone it must be set against a protocol.
                sides = [left, *others]
                field = any(isinstance(n, ast.Constant) and n.value == "messages" for n in sides)
                return any(map(names_one, sides)) and (not field or is_about_a_protocol(node))
            case ast.MatchValue(value=value):
                return names_one(value)
            case ast.Dict(keys=keys):
                return sum(map(names_one, keys)) > 1
            case ast.Subscript(value=value, slice=key) if ast.unparse(value) != "Literal":
                return names_one(key) and (
                    getattr(key, "value", 0) != "messages" or is_about_a_protocol(value)
                )
            case ast.ImportFrom(module=module):
                return bool(re.match(rf"cabida\.wire\.({'|'.join(CODECS)})\b", module or ""))
        return False

    return [ast.unparse(node) for node in ast.walk(ast.parse(source)) if asks(node)]


def test_only_wire_and_engines_ask_which_protocol_it_is():
    found = {
        file.relative_to(PACKAGE).as_posix(): questions
        for file in PACKAGE.rglob("*.py")
        if file.relative_to(PACKAGE).parts[0] not in ("wire", "engines")
        and (questions := protocol_questions_in(file.read_text(encoding="utf-8")))
    }

    assert found == {}


@pytest.mark.parametrize(
    "source",
    [
        'request.api == "messages"',
        'kind != "chat"',
        'name in ("chat", "responses")',
        '"responses" in hosted',
        'match api:\n    case "responses": pass',
        'HEADERS = {"chat": 1, "messages": 2}',
        'CODECS["messages"]',
        "from cabida.wire.chat.edits import retarget",
    ],
)
def test_a_question_about_the_protocol_would_be_found(source):
    assert protocol_questions_in(source)


def seller_words_in(source):
    return re.findall(r"(?i)etsy|cabida[./]listings|import.*\blistings\b", source)


def test_only_the_hook_names_listings_and_nothing_else_knows_etsy():
    code = (file for file in PACKAGE.rglob("*") if file.suffix in (".py", ".html", ".js", ".css"))
    found = {
        file.relative_to(PACKAGE).as_posix(): words
        for file in code
        if not file.is_relative_to(PACKAGE / "listings")
        and (words := seller_words_in(file.read_text(encoding="utf-8")))
    }

    assert found == {"extension.py": ["cabida.listings"]}


@pytest.mark.parametrize(
    "source",
    ["<p>As on Etsy</p>", "from cabida import files, listings", 'load("cabida.listings.worker")'],
)
def test_a_word_of_the_sellers_would_be_found(source):
    assert seller_words_in(source)


def test_the_command_line_starts_with_only_the_names_of_the_sellers_commands():
    script = (
        "import sys, cabida.cli.main; print(*sorted(m for m in sys.modules if 'listings' in m))"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True)

    assert loaded.split() == ["cabida.listings", "cabida.listings.commands"]


@pytest.mark.slow
def test_the_documented_provider_needs_only_its_file(tmp_path, upstream):
    shutil.copytree(PACKAGE, tmp_path / "cabida")
    (source,) = blocks(ROOT / "docs" / "architecture.md", "python")
    (tmp_path / "cabida" / "engines" / "acme.py").write_text(source)
    acme = {"engine": "acme", "base_url": upstream.url}

    with gateway_process(tmp_path, deployments={"d": acme}) as served:
        reply = served.chat(ask(store=True))

    assert reply.headers["x-cabida-changes"] == "left out the setting store"
    assert "store" not in upstream.calls[0].body


def python_files(root, pattern):
    return sorted(file.relative_to(root) for file in root.glob(pattern))


def imported_names(file, root):
    """Each name as a tuple of its parts, with imports inside functions included."""
    for node in ast.walk(ast.parse((root / file).read_bytes())):
        if isinstance(node, ast.Import):
            yield from (tuple(alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = file.parts[: -node.level] if node.level else ()
            module = node.module.split(".") if node.module else ()
            yield from ((*package, *module, alias.name) for alias in node.names)


def may_import(file, name):
    if name[0] == "tests":
        return name[:2] == ("tests", "support")
    if name[0] == "tools":
        return file.parts[0] != "tests" or file.parts[1] == "tools"
    return name[0] != "benchmarks" or file.parts[0] == "benchmarks"


def forbidden_imports(root):
    return [
        (file.as_posix(), ".".join(name))
        for folder in ("tests", "tools", "benchmarks")
        for file in python_files(root, f"{folder}/**/*.py")
        for name in imported_names(file, root)
        if not may_import(file, name)
    ]


def is_in_place(file, package):
    """`file` is relative to tests/."""
    is_test = file.name.startswith("test_")
    if file.parts[0] == "support":
        return not is_test
    if not is_test and file.name != "conftest.py":
        return file.as_posix() == "__init__.py"
    return file.parts[0] in UNMIRRORED or (package / file.parent / "__init__.py").exists()


def misplaced_files(root):
    files = python_files(root / "tests", "**/*.py")
    return [file.as_posix() for file in files if not is_in_place(file, root / "src" / "cabida")]


def write_file(path, source=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(source)


def test_code_is_shared_only_through_support():
    assert forbidden_imports(ROOT) == []


@pytest.mark.parametrize(
    ("file", "source", "name"),
    [
        ("tests/wire/test_a.py", "from tests.wire.test_b import X", "tests.wire.test_b.X"),
        ("tests/wire/test_a.py", "from . import test_b", "tests.wire.test_b"),
        ("tests/wire/test_a.py", "def f():\n    import tests.conftest", "tests.conftest"),
        ("tests/wire/test_a.py", "from tools import refit", "tools.refit"),
        ("tests/support/a.py", "from benchmarks import load", "benchmarks.load"),
        ("tools/a.py", "from tests.wire import test_b", "tests.wire.test_b"),
    ],
)
def test_a_forbidden_import_would_be_found(tmp_path, file, source, name):
    write_file(tmp_path / file, f"from tests.support import gateway\n{source}")

    assert forbidden_imports(tmp_path) == [(file, name)]


def test_the_tests_mirror_the_source_and_their_helpers_are_in_support():
    assert misplaced_files(ROOT) == []


@pytest.mark.parametrize(
    "file", ["production/test_a.py", "wire/old/test_a.py", "wire/samples.py", "support/test_a.py"]
)
def test_a_misplaced_file_would_be_found(tmp_path, file):
    write_file(tmp_path / "src/cabida/wire/__init__.py")
    write_file(tmp_path / "tests/wire/test_b.py")
    write_file(tmp_path / "tests" / file)

    assert misplaced_files(tmp_path) == [file]
