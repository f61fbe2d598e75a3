"""The manual's examples run, its links lead somewhere, and it stays short."""

import json
import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack

import pytest
from mkdocs.commands.build import build
from mkdocs.config import load_config as load_site
from mkdocs.exceptions import Abort
from ruamel.yaml import YAML

from cabida import Contract
from cabida.config.loader import load_config, parse_config
from cabida.config.schema import Config
from tests.support.docs import MANUAL, PAGES, REFERENCE, blocks
from tests.support.gateway import CABIDA, cli
from tests.support.needs import ROOT
from tests.support.processes import answers, free_port, running
from tests.support.programs import llama_server
from tests.support.upstream import chat_stream, completion

MAX_WORDS = 22_000
DOCS = ROOT / "docs"
MODEL, GATEWAY = "http://127.0.0.1:8080", "http://127.0.0.1:4141"


def each_of(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


def read(page):
    return page.read_text(encoding="utf-8")


def answer(seen):
    invoice = {"supplier": "Acme", "due": "2027-01-31", "total": "120.50"}
    text = json.dumps(invoice) if "supplier" in json.dumps(seen.body) else "Done."
    return chat_stream(text) if seen.body.get("stream") else completion(text)


@pytest.mark.slow
@each_of([page for page in PAGES if blocks(page, "python")])
def test_python_examples_run(page, tmp_path, upstream):
    upstream.default = answer
    upstream.paths["/v1/models"] = {"data": [{"id": "m", "max_model_len": 2048}]}
    code = "\n".join(blocks(page, "python")).replace(MODEL, upstream.url.removesuffix("/v1"))

    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )

    assert done.returncode == 0, done.stderr


def follow(page, folder, model=MODEL):
    """Run a page's `sh` lines, each to the status that it states, and give what they print."""
    port, printed = free_port(), ""
    gateway = f"http://127.0.0.1:{port}"
    script = "".join(blocks(page, "sh")).replace(MODEL, model).replace(GATEWAY, gateway)
    with ExitStack() as servers:
        for line in script.splitlines():
            command, _, statuses = line.partition("# exits with")
            if command == "cabida serve":
                serve, ready = [*CABIDA, "serve", "--port", str(port)], answers(f"{gateway}/ready")
                servers.enter_context(running(serve, ready, cwd=folder, env=os.environ))
                continue
            if found := re.fullmatch(r"(?:echo '(.*)' \| )?cabida (.*)", command):
                done = cli(*shlex.split(found[2]), cwd=folder, input=found[1])
            else:
                done = subprocess.run(
                    command, shell=True, cwd=folder, capture_output=True, text=True
                )
            assert str(done.returncode) in (statuses.split() or ["0"]), (line, done.stderr)
            printed += done.stdout
    return printed


@pytest.mark.engine
def test_the_tutorial_can_be_followed(tmp_path):
    """Answers are capped, since a model this small may ramble to the end of its window."""
    with llama_server("--ctx-size", 2048, "--parallel", 1, "--temp", 0, "--predict", 30) as llama:
        printed = follow(DOCS / "tutorial.md", tmp_path, llama.url.removesuffix("/v1"))

    for shown in (*blocks(DOCS / "tutorial.md", "text"), "200 OK", "x-cabida-input-tokens: 34"):
        assert shown in printed


def test_the_teams_guide_can_be_followed(tmp_path):
    (tmp_path / "cabida.yaml").write_text(blocks(DOCS / "teams.md", "yaml")[0])

    assert "carol" in follow(DOCS / "teams.md", tmp_path)
    assert (tmp_path / "december.csv").exists()


@each_of([page for page in PAGES if blocks(page, "yaml")])
def test_configurations_and_contracts_load(page):
    for text in blocks(page, "yaml"):
        document = YAML().load(text)
        if set(document) <= set(Config.model_fields):
            assert parse_config(document, None)
        else:
            assert Contract.parse(text)


@each_of([*PAGES, *REFERENCE, ROOT / "CHANGELOG.md"])
def test_links_lead_somewhere_in_the_repository(page):
    broken = []
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", read(page)):
        name, _, anchor = target.partition("#")
        linked = page.parent / name if name else page
        headings = re.findall(r"^#+ (.*)", read(linked), re.M) if anchor and linked.exists() else []
        anchors = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
        if not linked.exists() or anchor not in ["", *anchors]:
            broken.append(target)

    assert broken == []


def test_the_pages_that_the_code_names_exist():
    patterns = ("src/**/*.py", "src/**/*.html", "examples/*.*", "deploy/*", "*.yaml", "Dockerfile")
    text = "".join(read(file) for pattern in patterns for file in ROOT.glob(pattern))
    named = set(re.findall(r"(?<![\w/])docs/[\w/-]+\.md", text))

    assert named and [name for name in named if not (ROOT / name).exists()] == []


def test_the_modules_that_the_architecture_names_exist():
    named = re.findall(r"`(?!src/)(\w+/[\w/]*(?:\.py|\.yaml)?)`", read(DOCS / "architecture.md"))

    assert [name for name in named if not (ROOT / "src/cabida" / name).exists()] == [
        "engines/acme.py"
    ]


def test_every_error_code_has_a_cure():
    source = "".join(map(read, ROOT.glob("src/**/*.py")))
    codes = set(re.findall(r'\bcode ?= ?"(\w+)"', source))
    codes |= set(re.findall(r'\(\d{3}, "(\w+)"\)', read(ROOT / "src/cabida/core/refusal.py")))
    # This one marks an attempt. Its caller gets `context_length_exceeded`.
    codes.remove("truncated")

    assert [code for code in codes if f"`{code}`" not in read(DOCS / "errors.md")] == []


def test_the_index_gives_every_page():
    names = [page.relative_to(DOCS).as_posix() for page in [*MANUAL, *REFERENCE]]

    assert [name for name in names if f"({name})" not in read(DOCS / "index.md")] == ["index.md"]


def test_the_manual_is_short():
    assert sum(len(read(page).split()) for page in [ROOT / "README.md", *MANUAL]) <= MAX_WORDS


@pytest.mark.slow
def test_the_site_builds(tmp_path):
    build(load_site(str(ROOT / "mkdocs.yml"), site_dir=str(tmp_path)))

    assert (tmp_path / "reference" / "commands" / "index.html").exists()


def test_the_site_refuses_a_broken_anchor(tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs" / "index.md").write_text("# Home\n\n[Away](#nowhere)\n")
    folders = {"docs_dir": str(tmp_path / "docs"), "site_dir": str(tmp_path / "site")}

    with pytest.raises(Abort, match="1 warnings"):
        build(load_site(str(ROOT / "mkdocs.yml"), nav=["index.md"], **folders))


def test_the_compose_file_sets_all_that_its_configuration_reads(monkeypatch):
    environment = YAML().load(ROOT / "compose.yaml")["services"]["cabida"]["environment"]
    for name, value in environment.items():
        monkeypatch.setenv(name, value)

    config = load_config(ROOT / "deploy/cabida.yaml")

    assert (config.ledger[:11], config.redis[:6]) == ("postgresql:", "redis:")
    assert config.keys["admin"].key_env in environment
