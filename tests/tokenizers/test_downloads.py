"""How a vocabulary is found and downloaded, with a publisher on loopback."""

import hashlib
import sys
import tempfile
import threading
import time
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from cabida.cli.doctor_checks import run_checks
from cabida.tokenizers import published, vocabularies
from tests.support.counting.vocabulary_cache import at_hand
from tests.support.requests import assistant, user
from tests.support.upstream import completion

BYTES = b"".join(b64encode(bytes([n])) + b" %d\n" % n for n in range(256))
"""A vocabulary with a token for each byte."""
MODEL = {"model": "llama-3.3-70b", "served_context_window": 100_000}
HELLO = [user("Hello there")]


@pytest.fixture
def publisher(monkeypatch, tmp_path):
    class Publisher(BaseHTTPRequestHandler):
        body, status, asked, go = BYTES, 200, 0, threading.Event()
        cache = at_hand(monkeypatch, tmp_path)

        def do_GET(self):
            Publisher.asked += 1
            self.go.wait(30)
            self.send_response(self.status)
            self.end_headers()
            self.wfile.write(self.body)

    Publisher.go.set()
    with ThreadingHTTPServer(("127.0.0.1", 0), Publisher) as server:
        address = f"http://127.0.0.1:{server.server_port}/file"
        file = published.VocabularyFile(
            "tiktoken", address, len(BYTES), hashlib.sha256(BYTES).hexdigest()
        )
        monkeypatch.setattr(published, "FILES", {"llama3": (file,)})
        monkeypatch.delenv("CABIDA_DOWNLOAD_VOCABULARIES")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield Publisher
        Publisher.go.set()
        server.shutdown()


@pytest.fixture
def gate(library, upstream, publisher):
    return library(deployments={"d": MODEL | {"base_url": upstream.url}})


def comes_to_be_used(gate):
    return any(gate.count(HELLO).method == "vocabulary" or time.sleep(0.02) for _ in range(500))


def test_it_is_downloaded_once_and_kept(gate, publisher):
    found = gate.count(HELLO)

    assert (found.method, found.components["instruction"], found.exact) == ("vocabulary", 11, False)
    assert [path.read_bytes() for path in publisher.cache.iterdir()] == [BYTES]
    assert vocabularies.load_copy("llama3")("abc") == (3, 3)
    assert publisher.asked == 1


def test_a_slow_download_goes_on_behind_the_requests(gate, publisher, monkeypatch):
    monkeypatch.setattr(vocabularies, "PATIENCE_SECONDS", 0.05)
    publisher.go.clear()

    meanwhile = gate.count(HELLO)
    publisher.go.set()

    assert meanwhile.method == "estimate"
    assert "The llama3 vocabulary is not at hand" in meanwhile.warnings[0]
    assert comes_to_be_used(gate) and publisher.asked == 1


@pytest.mark.parametrize(
    ("status", "body"),
    [(404, b""), (200, b"<html>Sign in</html>"), (200, BYTES[::-1]), (200, BYTES + b"\n")],
    ids=["absent", "portal", "altered", "longer"],
)
def test_a_bad_download_is_dropped_and_tried_again_later(
    gate, publisher, monkeypatch, status, body
):
    publisher.status, publisher.body = status, body

    assert [gate.count(HELLO).method for _ in range(3)] == ["estimate"] * 3
    assert (publisher.asked, list(publisher.cache.iterdir())) == (1, [])

    publisher.status, publisher.body = 200, BYTES
    monkeypatch.setattr(vocabularies, "RETRY_SECONDS", 0)
    assert comes_to_be_used(gate)


def test_a_download_has_a_deadline(publisher, monkeypatch):
    monkeypatch.setattr(published, "DOWNLOAD_SECONDS", -1)

    with pytest.raises(published.NotDownloaded, match="it took more than"):
        published.download("llama3")


def test_counting_offline_downloads_nothing_and_does_not_settle_the_matter(gate, publisher):
    assert (gate.count(HELLO, offline=True).method, publisher.asked) == ("estimate", 0)
    assert comes_to_be_used(gate)


def test_downloads_can_be_forbidden(gate, publisher, monkeypatch):
    monkeypatch.setenv("CABIDA_DOWNLOAD_VOCABULARIES", "0")

    assert (gate.count(HELLO).method, publisher.asked) == ("estimate", 0)


@pytest.mark.parametrize(
    "place", ["vocabularies", "vertexai_tokenizer_model", "hub/models--a--b/blobs"]
)
def test_a_copy_is_known_by_its_hash_alone(publisher, tmp_path, monkeypatch, place):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    (tmp_path / place).mkdir(parents=True, exist_ok=True)
    for damaged in (BYTES[:-20], BYTES[::-1]):
        (tmp_path / place / "any name").write_bytes(damaged)
        assert published.find_copy("llama3") is None

    (tmp_path / place / "any name").write_bytes(BYTES)
    assert published.find_copy("llama3")[1] == BYTES


def test_a_turn_that_was_estimated_anchors_no_count_by_the_vocabulary(
    gate, publisher, upstream, monkeypatch
):
    publisher.status, text = 503, "Hello there. " * 500
    upstream.will(completion(prompt_tokens=1_600))
    gate.run([user(text)])
    publisher.status = 200
    monkeypatch.setattr(vocabularies, "RETRY_SECONDS", 0)
    assert comes_to_be_used(gate)

    verdict = gate.run([user(text), assistant("Hello."), user("And then?")]).verdict

    assert verdict.method == "vocabulary" and verdict.upper_bound > len(text)


def checks_of(gate):
    async def gather():
        return [check async for check in run_checks(await gate._cabida._ready())]

    return gate._thread.wait(gather())


def test_doctor_waits_for_a_slow_download(gate, publisher, monkeypatch):
    monkeypatch.setattr(vocabularies, "PATIENCE_SECONDS", 0)

    assert any("(vocabulary)" in check.message for check in checks_of(gate))


def test_doctor_says_why_there_is_none_and_what_to_do(gate, publisher):
    publisher.status = 403

    (check,) = (each for each in checks_of(gate) if "llama3" in each.message)

    assert check.status == "warning" and "HTTP Error 403" in check.message
    assert f"{published.FILES['llama3'][0].address} in {publisher.cache}" in check.fix


def test_doctor_says_what_a_newer_python_gains_for_claude(library, upstream):
    gate = library(deployments={"d": {"base_url": upstream.url, "model": "claude-opus-4-5"}})

    fixes = [each.fix for each in checks_of(gate) if "a third of its window" in each.message]

    assert fixes == ["Install cabida on Python 3.12 or later."] * (sys.version_info < (3, 12))


def test_every_download_is_pinned_and_kept_in_the_users_cache(monkeypatch, tmp_path):
    monkeypatch.delenv("TIKTOKEN_CACHE_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    assert published.cache_folder() == tmp_path / "cabida" / "vocabularies"
    assert [name for name, files in published.FILES.items() if "/main/" in files[0].address] == []
