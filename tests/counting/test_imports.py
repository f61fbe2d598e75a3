"""Who may import whom, with imports inside functions and for typing counted."""

import ast
from graphlib import TopologicalSorter

import pytest

from tests.support.needs import ROOT


def imported(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [("tests", {"benchmarks"}), ("tests/support", {"tools"}), ("tools", {"benchmarks"})],
)
def test_tests_and_benchmarks_share_code_only_through_support(folder, forbidden):
    files = list((ROOT / folder).rglob("*.py"))

    crossings = [
        (path.name, name)
        for path in files
        for name in imported(path)
        if name.partition(".")[0] in forbidden
    ]

    assert files
    assert crossings == []


def test_counting_and_tokenizers_have_no_import_circle():
    modules = {
        ".".join(path.relative_to(ROOT / "src").with_suffix("").parts).removesuffix(
            ".__init__"
        ): path
        for package in ("counting", "tokenizers")
        for path in (ROOT / "src" / "cabida" / package).rglob("*.py")
    }
    graph = {
        module: {name if name in modules else name.rpartition(".")[0] for name in imported(path)}
        for module, path in modules.items()
    }

    assert set(TopologicalSorter(graph).static_order()) > set(modules)
