import hashlib
import io
import subprocess
import sys
import urllib.request
from importlib import metadata

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiktoken import Encoding
from tiktoken_ext import openai_public

from cabida.assets import tiktoken_vocabulary
from cabida.assets.tiktoken_vocabulary import load_encoding
from tests.counting.hosted.samples import SAMPLES

CL100K_CACHE_KEY = "9b5ad71b2ce5302211f9c61530b329a4922fc6a4"


def published(name):
    return next(tiktoken_vocabulary._copies(name))


@pytest.fixture
def genuine(vocabulary):
    vocabulary("cl100k_base")
    return published("cl100k_base")


@pytest.fixture
def downloads(genuine, monkeypatch, tmp_path):
    """A process without the extra and with an empty cache. Each download pops this list."""
    replies = []

    def not_installed(name):
        raise metadata.PackageNotFoundError(name)

    def reply(url, timeout):
        if isinstance(answer := replies.pop(), Exception):
            raise answer
        return io.BytesIO(answer)

    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(metadata, "files", not_installed)
    monkeypatch.setattr(urllib.request, "urlopen", reply)
    return replies


@pytest.fixture(scope="module", params=["o200k_base", "cl100k_base"])
def tiktokens_own(request, vocabulary):
    """What tiktoken builds, when our copy of the file stands in for its download."""
    name = request.param
    vocabulary(name)

    def read(url, expected_hash):
        assert url == tiktoken_vocabulary._ADDRESS.format(name)
        assert hashlib.sha256(published(name)).hexdigest() == expected_hash
        return published(name)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tiktoken.load.read_file_cached", read)
        return Encoding(**openai_public.ENCODING_CONSTRUCTORS[name]())


def test_long_texts_are_encoded_as_tiktoken_encodes_them(vocabulary, tiktokens_own):
    ours = vocabulary(tiktokens_own.name)

    assert ours.eot_token == tiktokens_own.eot_token
    for text in SAMPLES.values():
        assert ours.encode_ordinary(text) == tiktokens_own.encode_ordinary(text)


pieces = st.sampled_from([*" \n\r\t/.aAǅ1東\u0301", "  ", "'s", "'LL", "'Re", "'d", "1234", "Ab"])


@given(st.lists(st.lists(pieces, max_size=10).map("".join), min_size=30, max_size=30))
def test_words_are_split_where_tiktoken_splits_them(vocabulary, tiktokens_own, texts):
    for text in texts:
        ours = vocabulary(tiktokens_own.name).encode_ordinary(text)
        assert ours == tiktokens_own.encode_ordinary(text)


def test_the_extra_is_read_without_importing_its_native_module(genuine):
    script = (
        "import sys; from cabida.assets.tiktoken_vocabulary import load_encoding as load\n"
        "print(load('cl100k_base', download=False).encode('hello world'))\n"
        "print('bpe_openai' in sys.modules)"
    )

    printed = subprocess.check_output([sys.executable, "-c", script], text=True)

    assert printed.splitlines() == ["[15339, 1917]", "False"]


def test_nothing_at_hand_is_none_and_asks_no_network(downloads, genuine):
    downloads.append(genuine)

    assert load_encoding("cl100k_base", download=False) is None
    assert load_encoding("no_such_base", download=True) is None
    assert len(downloads) == 1


@pytest.mark.parametrize("file", [CL100K_CACHE_KEY, "any other name"])
def test_tiktokens_cache_is_used_only_when_its_hash_is_right(downloads, genuine, tmp_path, file):
    for damaged in (genuine[:-20], genuine[::-1]):
        (tmp_path / file).write_bytes(damaged)
        assert load_encoding("cl100k_base", download=False) is None

    (tmp_path / file).write_bytes(genuine)
    assert load_encoding("cl100k_base", download=False).name == "cl100k_base"


def test_a_download_is_kept_in_tiktokens_cache(downloads, genuine, tmp_path):
    downloads.append(genuine)

    assert load_encoding("cl100k_base", download=True).name == "cl100k_base"

    assert load_encoding("cl100k_base", download=False).name == "cl100k_base"
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [genuine]


@pytest.mark.parametrize("reply", [b"<html>Sign in</html>", TimeoutError()])
def test_a_bad_download_is_dropped(downloads, tmp_path, reply):
    downloads.append(reply)

    assert load_encoding("cl100k_base", download=True) is None
    assert downloads == list(tmp_path.iterdir()) == []
