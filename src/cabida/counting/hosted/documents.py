"""What a document or a recording costs, by its family's rule.

The costs of a page for Claude and for GPT-4o each rest on one recording. The others follow the
providers' guides, or the cost of a picture of a page.
"""

from math import ceil

from cabida.counting.files import Contents
from cabida.counting.hosted.families import Family
from cabida.counting.hosted.text import Size

_FAIR_SAMPLE = 20
"""So many pages speak for the rest. With fewer, each unread one is taken to be dense."""
_DENSE_PAGE = 3_000


def count_contents(contents: Contents, family: Family) -> tuple[Size, Size, str | None]:
    """Return a file's tokens for pages or audio, its tokens for text, and any warning."""
    pages = contents.pages
    read = contents.pages_read
    media, upper_media = (
        pages * page + ceil(contents.seconds * second)
        for page, second in zip(family.page, family.audio_second, strict=True)
    )
    text = 0
    upper = 0
    guess = None
    if contents.text_bytes:
        text, upper = family.estimator.weigh(contents.features, contents.text_bytes)
        guess = "A document's text is estimated."
    if unread := pages - read:
        guess = f"The text of {unread:,} of a PDF's {pages:,} pages could not be read."
        per_page = max(1.25 * upper / max(1, read), _DENSE_PAGE * (read < _FAIR_SAMPLE))
        text = text + text * unread // max(1, read)
        upper = upper + ceil(per_page * unread)
    return (
        (media, upper_media),
        (text if family.pays_for_page_text or not pages else 0, upper),
        guess,
    )
