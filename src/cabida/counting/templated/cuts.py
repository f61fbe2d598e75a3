"""Where a text can be cut so that its pieces' counts add up to the count of the whole."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

from msgspec import Struct

from cabida.core.conversation import Json

_LETTER = "[A-Za-zÀ-ÖØ-öø-ɏα-ωА-яא-תء-غぁ-ゖァ-ヺ一-龥가-힣]"
_MAX_ANCHORS = 64
PIECE = 2**18
"""The most characters tokenized at once. A word takes some 50 times its size in memory."""
_WORD_END = re.compile(r'[^\W_](?=[ \n,"，。、])')
_AROUND = 256
_TRIES = 8
_LOCAL_STEPS = frozenset(
    {"Sequence", "NFC", "NFKC", "Prepend", "Replace", "ByteLevel", "Digits", "Split", "Metaspace"}
)


class AddedToken(Struct, frozen=True):
    content: str
    id: int = 0
    special: bool = False
    single_word: bool = False
    lstrip: bool = False
    rstrip: bool = False
    normalized: bool = False


def steps(component: Json | None) -> Iterator[Json]:
    """Flatten a normalizer, pre-tokenizer or post-processor into its steps."""
    if component:
        yield component
        for key in ("normalizers", "pretokenizers", "processors"):
            for child in component.get(key) or ():
                yield from steps(child)


def word_ends(
    pipeline: Sequence[Json], added: Sequence[AddedToken], spanning_text: str | None
) -> re.Pattern[str] | None:
    """Match a letter that no token can join to what follows it, if the tokenizer has any.

    `spanning_text` is the vocabulary, for a tokenizer that does not split words before merging.
    """
    if any(step.get("type") not in _LOCAL_STEPS for step in pipeline):
        return None
    if spanning_text is None:
        pattern = re.compile(f"{_LETTER}(?=[ \n，。、])")
    elif re.search(f"{_LETTER}[ ▁]", spanning_text):
        return None
    else:
        pattern = re.compile(f"{_LETTER}(?= )")
    for token in added:
        if token.single_word or pattern.search(token.content + " " * token.rstrip):
            return None
    return pattern


def pieces(text: str, adds_up: Callable[[str, str], bool]) -> Iterator[tuple[str, bool]]:
    """Cut a long text at word ends, and say of each piece whether it had to be cut elsewhere.

    `adds_up` is shown the text on both sides of a cut, and may refuse it.
    """
    start = 0
    while len(text) - start > PIECE:
        limit = start + PIECE
        found = (
            match.end()
            for back in (2 * _AROUND, PIECE - _AROUND)
            for match in islice(_WORD_END.finditer(text, limit - back, limit), _TRIES)
        )
        sound = (at for at in found if adds_up(text[at - _AROUND : at], text[at : at + _AROUND]))
        end = next(sound, None)
        yield text[start : end or limit], end is None
        start = end or limit
    yield text[start:], False


def anchors(added: Sequence[AddedToken]) -> re.Pattern[str] | None:
    """Match an added token that is a token wherever it stands, and leaves its left side alone."""
    plain = {
        token.content
        for token in added
        if re.match(r"[<\[]", token.content)
        and not (token.normalized or token.lstrip or token.single_word)
    }
    rivals = [token.content for token in added if token.content not in plain]
    rivals += _find_inner_starts(token.content for token in added)
    # Numbered tokens are reserved slots, of which there may be thousands.
    chosen = [
        content
        for content in sorted(plain, key=lambda text: (bool(re.search(r"\d", text)), text))[
            :_MAX_ANCHORS
        ]
        if not any(rival.startswith(content) or content.startswith(rival) for rival in rivals)
    ]
    return re.compile("|".join(map(re.escape, chosen))) if chosen else None


def _find_inner_starts(contents: Iterable[str]) -> set[str]:
    return {
        content[at:] for content in contents for at in range(1, len(content)) if content[at] in "<["
    }
