import subprocess
import sys

import pytest

from cabida.assets import tiktoken_vocabulary
from cabida.assets.tiktoken_vocabulary import load_encoding

CL100K_CACHE_KEY = "9b5ad71b2ce5302211f9c61530b329a4922fc6a4"


@pytest.fixture
def genuine(vocabulary):
    vocabulary("cl100k_base")
    return tiktoken_vocabulary._from_offline_extra("cl100k_base.tiktoken")


@pytest.fixture
def downloads(genuine, monkeypatch, tmp_path):
    """A process without the extra and with an empty cache. Each download pops this list."""
    replies = []
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(tiktoken_vocabulary, "find_spec", lambda name: None)
    monkeypatch.setattr(tiktoken_vocabulary, "_download", lambda url: replies.pop())
    monkeypatch.setattr(tiktoken_vocabulary, "_loaded", {})
    monkeypatch.setattr(tiktoken_vocabulary, "_failed_downloads", set())
    return replies


def test_the_extra_is_read_without_importing_its_native_module(genuine):
    script = (
        "import sys; from cabida.assets.tiktoken_vocabulary import load_encoding as load\n"
        "print(load('cl100k_base', download=False).encode('hello world'))\n"
        "print('bpe_openai' in sys.modules)"
    )

    printed = subprocess.check_output([sys.executable, "-c", script], text=True)

    assert printed.splitlines() == ["[15339, 1917]", "False"]


def test_nothing_at_hand_is_none(downloads):
    assert load_encoding("cl100k_base", download=False) is None
    assert load_encoding("no_such_base", download=True) is None


def test_tiktokens_cache_is_used_only_when_its_hash_is_right(downloads, genuine, tmp_path):
    (tmp_path / CL100K_CACHE_KEY).write_bytes(genuine[:-20])
    assert load_encoding("cl100k_base", download=False) is None

    (tmp_path / CL100K_CACHE_KEY).write_bytes(genuine)
    assert load_encoding("cl100k_base", download=False).name == "cl100k_base"


def test_a_download_is_kept_in_tiktokens_cache(downloads, genuine, tmp_path):
    downloads.append(genuine)

    encoding = load_encoding("cl100k_base", download=True)

    assert encoding is load_encoding("cl100k_base", download=False) is not None
    assert (tmp_path / CL100K_CACHE_KEY).read_bytes() == genuine


def test_a_bad_download_is_dropped_and_not_tried_again(downloads, genuine, tmp_path):
    downloads.extend([genuine, b"<html>Sign in</html>"])

    assert [load_encoding("cl100k_base", download=True) for _ in range(2)] == [None, None]
    assert list(tmp_path.iterdir()) == []
