"""Fetches a source as text, within limits of time and size."""

import asyncio
from html.parser import HTMLParser
from pathlib import Path

import aiohttp
from yarl import URL

from cabida.contracts.document import is_url
from cabida.tls import find_system_context

MAX_BYTES = 5_000_000
TIMEOUT_SECONDS = 30.0
_MAX_REDIRECTS = 5
_UNSEEN = {"script", "style", "template", "svg"}
_INLINE = {"a", "abbr", "b", "code", "em", "i", "kbd", "mark", "small", "span", "strong", "u"}


class SourceError(Exception):
    """Why one source could not be used. The others still are."""


async def read_source(location: str, folder: Path) -> str:
    if is_url(location):
        data, charset, is_html = await _download(location)
    else:
        data = await asyncio.to_thread(_read_file, folder / location)
        charset = None
        is_html = location.lower().endswith((".html", ".htm"))
    if len(data) > MAX_BYTES:
        raise SourceError(f"it is larger than {MAX_BYTES:,} bytes")
    try:
        text = data.decode(charset or "utf-8-sig")
    except (UnicodeDecodeError, LookupError):
        raise SourceError(f"it is not {charset or 'UTF-8'} text") from None
    if is_html:
        text = await asyncio.to_thread(_visible_text, text)
    if not text.strip():
        raise SourceError("it has no text; save the page from a browser and cite the file")
    return text


def _read_file(path: Path) -> bytes:
    if not path.is_file():
        raise SourceError(f"there is no file {path}")
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise SourceError(str(error.strerror)) from None


def is_on_site(host: str | None, site: str | None) -> bool:
    return bool(host and site and f".{host}".endswith(f".{site.removeprefix('www.')}"))


async def _download(address: str) -> tuple[bytes, str | None, bool]:
    try:
        async with (
            asyncio.timeout(TIMEOUT_SECONDS),
            aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(ssl=find_system_context() or True),
                headers={"user-agent": "cabida"},
                trust_env=True,
            ) as session,
        ):
            return await _follow_redirects(session, URL(address))
    except TimeoutError:
        raise SourceError(f"it did not answer within {TIMEOUT_SECONDS:g} seconds") from None
    except (aiohttp.ClientError, ValueError) as error:
        raise SourceError(f"it could not be fetched ({error})") from None


async def _follow_redirects(
    session: aiohttp.ClientSession, start: URL
) -> tuple[bytes, str | None, bool]:
    url = start
    for _ in range(_MAX_REDIRECTS):
        async with session.get(url, allow_redirects=False) as response:
            if response.status == 200:
                data = bytearray()
                while len(data) <= MAX_BYTES and (piece := await response.content.read(2**16)):
                    data += piece
                return bytes(data), response.charset, "html" in response.content_type
            if response.status // 100 != 3 or "location" not in response.headers:
                raise SourceError(f"it answered HTTP {response.status}")
            url = url.join(URL(response.headers["location"]))
        # Only the contract's author chooses which sites are read.
        if not is_on_site(url.host, start.host):
            raise SourceError(f"it has moved to another site, {url}; cite that if you trust it")
    raise SourceError(f"it redirects more than {_MAX_REDIRECTS} times")


class _TextExtractor(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.pieces: list[str] = []
        self._unseen = 0

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self._unseen += tag in _UNSEEN
        self.pieces.append("" if tag in _INLINE else "\n")

    def handle_endtag(self, tag: str) -> None:
        self._unseen = max(0, self._unseen - (tag in _UNSEEN))
        self.pieces.append("" if tag in _INLINE else "\n")

    def handle_data(self, data: str) -> None:
        if not self._unseen:
            self.pieces.append(data)


def _visible_text(html: str) -> str:
    page = _TextExtractor()
    page.feed(html)
    page.close()
    return "".join(page.pieces)
