"""The names that a piece goes by in a shop, made from its file's name on any system."""

import unicodedata
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping
from hashlib import sha256
from itertools import chain, count
from pathlib import PurePosixPath

import regex

# Shopify takes a handle of 255.
MAX_SLUG_CHARS = 200
_DIGEST_CHARS = 6
_WORD = regex.compile(r"[\p{L}\p{N}][\p{L}\p{N}\p{M}]*")


def split_path(file: str) -> tuple[str, ...]:
    """Split a path into its folders and its name without the extension."""
    # A Mac stores accents apart from their letters, and Windows leans its slashes the other way.
    path = PurePosixPath(unicodedata.normalize("NFC", file).replace("\\", "/"))
    return (*(part for part in path.parent.parts if part not in ("/", "..")), path.stem)


def slugify(text: str) -> str:
    """Join a text's words with hyphens. One with no letter or digit gives a digest."""
    words = _WORD.findall(unicodedata.normalize("NFKC", text).replace("×", "x").lower())
    return "-".join(words) or (text.strip() and _digest(text))


def shorten(name: str, limit: int, ending: str = "") -> str:
    """Cut a name to a limit, with a digest that keeps it distinct, and any short `ending`."""
    if len(name) <= limit:
        return name
    ending = ending if len(ending) <= limit // 2 else ""
    # The digest leaves the ending out, so that a piece's sizes share it.
    digest = _digest(name.removesuffix(ending))
    start = name[: max(0, limit - len(ending) - len(digest) - 1)].rstrip("-_ ")
    return f"{start}-{digest.upper() if name.isupper() else digest}{ending}"


def choose_stems(files: Iterable[str]) -> dict[str, str]:
    """Name each file with as few of its folders as set it apart from the others."""
    tails = {file: list(_list_tails(file)) for file in files}
    # Files that differ only in their extension count once, since no folder sets them apart.
    uses = Counter(slugify(tail) for each in set(map(tuple, tails.values())) for tail in each)
    return {
        file: next((tail for tail in each if uses[slugify(tail)] == 1), each[0])
        for file, each in tails.items()
    }


def find_free_names(
    file: str, stem: str, stems: Mapping[str, str], slugs: Container[str]
) -> tuple[str, str]:
    """Find a stem and a slug that are not taken: with one more folder, or else a number.

    `stems` has the file that holds each.
    """
    shared = set(_list_tails(stems.get(stem, "")))
    longer = [tail for tail in _list_tails(file) if len(tail) > len(stem) and tail not in shared]
    numbered = (f"{stem}-{number}" for number in count(2))
    stem = next(name for name in chain([stem], longer[:1], numbered) if name not in stems)
    return stem, find_free_slug(stem, slugs)


def find_free_slug(name: str, slugs: Container[str]) -> str:
    slug = shorten(slugify(name), MAX_SLUG_CHARS) or "piece"
    numbered = (f"{slug}-{number}" for number in count(2))
    return next(each for each in chain([slug], numbered) if each not in slugs)


def _list_tails(file: str) -> Iterator[str]:
    parts = split_path(file)
    return ("/".join(parts[start:]) for start in reversed(range(len(parts))))


def _digest(text: str) -> str:
    return sha256(text.encode(errors="surrogatepass")).hexdigest()[:_DIGEST_CHARS]
