import json

import pytest

from tests.support.contracts import TITLE
from tests.support.gateway import cli, write_config
from tests.support.listings.drafts import answer, png, seeing
from tests.support.upstream import failure

pytestmark = pytest.mark.slow


@pytest.fixture
def draft(upstream, tmp_path):
    upstream.default = answer()
    write_config(tmp_path, deployments={"v": seeing(upstream)})
    return lambda *arguments: cli("draft", "etsy", *arguments, cwd=tmp_path)


def test_a_folder_gives_a_line_a_piece_and_a_bad_file_stops_nothing(draft, upstream, tmp_path):
    art = tmp_path / "art"
    art.mkdir()
    files = {"a.png": png()[:2000], "B.PNG": png(), "._B.PNG": b"x", "Thumbs.db": b"x"}
    for name, content in files.items():
        (art / name).write_bytes(content)

    done = draft("art", "gone.tif", "--prompt", "Linocut", "--json", "--export", "out.json")

    pieces = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(each["file"], each["status"]) for each in pieces] == [
        ("art/a.png", "failed"),
        ("art/B.PNG", "valid"),
        ("gone.tif", "failed"),
    ]
    assert (done.returncode, pieces[1]["cost_usd"]) == (2, 0.003)
    assert "Linocut" in json.dumps(upstream.calls[0].body)
    assert json.loads((tmp_path / "out.json").read_text()) == pieces
    assert "already exists" in draft("art", "--export", "out.json").stderr


def test_a_prompt_alone_is_a_text_draft(draft, upstream):
    done = draft("--prompt", "A fox")

    assert done.returncode == 0
    assert f"title: {TITLE}" in done.stdout
    assert upstream.calls[0].body["messages"][-1]["content"] == "A fox"


@pytest.mark.parametrize(
    ("reply", "status", "said"),
    [
        (answer(tags=["one"]), 1, "review the rules in"),
        (answer(stop_reason="A logo\x1b[2J"), 1, "stopped: A logo\ufffd"),
        (failure(500), 3, "failed"),
    ],
)
def test_the_exit_status_tells_what_happened(draft, upstream, reply, status, said):
    upstream.default = reply
    done = draft("--prompt", "A fox")

    assert done.returncode == status
    assert said in done.stdout
