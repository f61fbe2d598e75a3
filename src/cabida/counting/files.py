"""What is known of the documents and recordings in requests: numbers, and none of their text."""

from msgspec import Struct

from cabida.cache import Cache


class Contents(Struct, frozen=True):
    pages: int = 0
    pages_read: int = 0
    """Those whose text was extracted within the time allowed."""
    features: tuple[int, ...] = ()
    """Of that text, as an estimate weighs it."""
    text_bytes: int = 0
    seconds: float = 0


UNREADABLE = Contents()
MAX_FILES = 4_000
"""New ones in a request, which must all be remembered at once."""
CONTENTS: Cache[int, Contents] = Cache(8_192)
"""By the fingerprint of a `data:` URL. Counters look here, and `attachments.py` fills it."""
