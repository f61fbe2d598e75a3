"""Hosted models' vocabularies in the cache folder, as if they had been downloaded."""

from cabida import background
from cabida.cache import Cache
from cabida.tokenizers import vocabularies
from tests.support.counting.counters import vocabulary_file


def at_hand(monkeypatch, folder, *names):
    """For one test, these and no others, as in a new process."""
    cache = folder / "vocabularies"
    cache.mkdir()
    for name in names:
        (cache / name).symlink_to(vocabulary_file(name))
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(cache))
    monkeypatch.setattr(background, "_loads", Cache(128))
    monkeypatch.setattr(vocabularies, "_downloads", {})
    return cache
