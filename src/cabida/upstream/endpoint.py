"""HTTP to one upstream. Every fault leaves here as a classified `UpstreamFailed`."""

from __future__ import annotations

import asyncio
import math
import re
from collections.abc import AsyncIterator, Callable, Mapping
from email.utils import formatdate
from hashlib import sha256
from typing import Any

import aiohttp
from msgspec.structs import replace
from yarl import URL

from cabida import jsonio
from cabida.background import offload
from cabida.core.conversation import Api, Json
from cabida.core.errors import InvalidRequest, UpstreamError
from cabida.core.failure import NO_CONNECTION, Failure, UpstreamFailed, too_large, unreachable
from cabida.core.reply import Reply
from cabida.tls import find_system_context
from cabida.upstream.addresses import find_proxy
from cabida.upstream.credentials import Credential
from cabida.upstream.redaction import find_secrets, redact
from cabida.wire.codec import Codec
from cabida.wire.codecs import CODECS
from cabida.wire.failures import classify, error_in

CONNECT_SECONDS = 10
MAX_LOAD_SECONDS = 900
_PIECE_BYTES = 2**20
ERROR_BODY_BYTES = 2**20
_API_ROOT = re.compile(r"/(v\d\w*|openai)$")
NETWORK_ERRORS = (aiohttp.ClientError, ConnectionError)
_NOT_FORWARDED = re.compile(
    r"(host|connection|content-length|transfer-encoding|accept-encoding)$|x-cabida-"
)


class Connections:
    """One pool for every upstream, opened on first use so that counting needs no event loop."""

    def __init__(self) -> None:
        self._session: aiohttp.ClientSession | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self.listening: tuple[str, int] | None = None
        """Where these are a gateway's: its own host and port."""
        self.via: str | None = None
        """That gateway's name in a `Via` header, by which it knows a request of its own."""

    @property
    def session(self) -> aiohttp.ClientSession:
        loop = asyncio.get_running_loop()
        if self._session is None or self._loop is not loop:
            self._loop = loop
            self._session = aiohttp.ClientSession(
                # llama.cpp closes an idle connection after five seconds.
                connector=aiohttp.TCPConnector(
                    limit=0, keepalive_timeout=4, ssl=find_system_context() or True
                ),
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_SECONDS),
                headers={"user-agent": "cabida"},
            )
        return self._session

    async def close(self) -> None:
        if self._session is not None:
            await self._session.close()
            self._session = None


class Endpoint:
    loading = 0
    """How many questions are waiting for the model to be loaded."""
    idle_seconds = math.inf
    load_seconds: float = MAX_LOAD_SECONDS
    """The longest that a side question may take, and one that loads the model."""

    def __init__(
        self,
        connections: Connections,
        base_url: str,
        *,
        key: str | Credential | None = None,
        key_header: str = "authorization",
        api: Api = "chat",
        reply_bytes: int = 64 * 2**20,
        headers: Mapping[str, str] | None = None,
        own_headers: Mapping[str, str] | None = None,
        via: str | None = None,
        conceal: Callable[[str], str] = str,
    ) -> None:
        """`headers` are a client's own, credentials included, for the address that it chose.

        `own_headers` are the deployment's, in lower case. No caller's can replace them.
        """
        self.credential = key if isinstance(key, Credential) else None
        key = key if isinstance(key, str) else None
        self._key_header, self._own_headers = key_header, own_headers or {}
        headers = None if headers is None else _forwardable(headers)
        self._connections = connections
        self._base = URL(base_url)
        self._key = read_key(headers) if headers else key
        codec = CODECS[api]
        self._passed_on = (codec.beta_header, *codec.default_headers)
        self._reply_bytes = reply_bytes
        self._urls: dict[str, URL] = {}
        self._conceal = conceal
        shown = str(self._base.with_query(None))
        self.identity = sha256(shown.encode()).hexdigest()[:16]
        """The same for deployments on one server, however its address was written."""
        self.address = conceal(shown)
        """Safe to show: a query can hold a key."""
        self._headers = {"content-type": "application/json"}
        if key:
            self._headers.update(self._key_headers(key))
        if via:
            self._headers["via"] = via
        self._headers.update(codec.default_headers)
        self._headers.update(headers or self._own_headers)
        self._own_passed_on = {
            name: value for name, value in self._own_headers.items() if name in self._passed_on
        }
        self._callers_own = headers
        self._proxy = find_proxy(str(self._base))

    def url(self, path: str) -> URL:
        """`/x` lies below the base URL; `../x` lies beside its `/v1` or the like, if it has one.

        Any name within the path is already URL-encoded.
        """
        if path not in self._urls:
            base = self._base.raw_path.rstrip("/")
            whole = _API_ROOT.sub("", base) + path[2:] if path.startswith("..") else base + path
            self._urls[path] = self._base.with_path(whole, encoded=True, keep_query=True)
        return self._urls[path]

    def passed_on(self, caller_headers: Mapping[str, str]) -> dict[str, str]:
        """The caller's headers that go upstream: credentials only to its own endpoint."""
        if self._callers_own is not None:
            return dict.fromkeys(self._callers_own, "") | _forwardable(caller_headers)
        theirs = {name: caller_headers[name] for name in self._passed_on if name in caller_headers}
        return theirs | self._own_passed_on if self._own_passed_on else theirs

    async def key(self) -> str | None:
        return await self.credential.token() if self.credential else self._key

    def _key_headers(self, key: str) -> dict[str, str]:
        bearer = key and self._key_header == "authorization"
        return {self._key_header: f"Bearer {key}" if bearer else key}

    def _merge_headers(self, headers: Mapping[str, str]) -> dict[str, str]:
        """Add to our headers; an empty value removes one."""
        return {name: value for name, value in {**self._headers, **headers}.items() if value}

    async def open(
        self,
        path: str,
        payload: bytes | None,
        headers: Mapping[str, str] | None = None,
        query: Mapping[str, str] | None = None,
    ) -> aiohttp.ClientResponse:
        """Send a request and return a successful reply unread. The caller releases it."""
        url = self.url(path).update_query(query) if query else self.url(path)
        if self.credential is None:
            return await self._open(url, payload, headers)
        token, headers = await self.credential.token(), dict(headers or {})
        try:
            return await self._open(url, payload, self._key_headers(token) | headers)
        except UpstreamFailed as error:
            if error.failure.status != 401:
                raise
        self.credential.refused(token)
        token = await self.credential.token(demanded=True)
        return await self._open(url, payload, self._key_headers(token) | headers)

    async def _open(
        self, url: URL, payload: bytes | None, headers: Mapping[str, str] | None
    ) -> aiohttp.ClientResponse:
        data: bytes | AsyncIterator[bytes] | None = payload
        if payload and len(payload) > _PIECE_BYTES:
            data = _split_payload(payload)
            headers = {**(headers or {}), "content-length": str(len(payload))}
        try:
            response = await self._connections.session.request(
                "GET" if payload is None else "POST",
                url,
                data=data,
                headers=self._merge_headers(headers) if headers else self._headers,
                proxy=self._proxy,
                allow_redirects=False,
            )
        except NETWORK_ERRORS as error:
            raise self.lost(error) from None
        except ValueError:
            raise unreachable("a header, such as the key, holds a line break") from None
        if response.status < 300:
            return response
        try:
            if response.status < 400:
                raise unreachable(f"{self.address} redirects elsewhere; check base_url")
            body = await self.read(response, ERROR_BODY_BYTES)
            # A `Retry-After` date is read against the reply's own, or failing that against ours.
            dated = response.headers.copy()
            dated.setdefault("date", formatdate(usegmt=True))
            raise self.failed(classify(response.status, dated, body))
        finally:
            response.release()

    async def read(self, response: aiohttp.ClientResponse, limit: int | None = None) -> bytes:
        limit = limit or self._reply_bytes
        chunks, size = [], 0
        try:
            while chunk := await response.content.readany():
                size += len(chunk)
                if size > limit:
                    raise too_large("the reply", limit)
                chunks.append(chunk)
        except NETWORK_ERRORS as error:
            raise self.lost(error) from None
        return b"".join(chunks)

    async def parse_reply(self, content: bytes, codec: Codec) -> Reply:
        """Put a model's whole answer in no protocol's terms."""
        body = _object(await offload(len(content), _json, content, codec.load_reply))
        if failure := error_in(body):
            raise self.failed(failure)
        try:
            return codec.parse_reply(body)
        except UpstreamError as error:
            raise self.failed(unreachable(error.message).failure) from None

    async def fetch(
        self,
        path: str,
        body: Json | None = None,
        *,
        timeout: float = 10,
        loads: bool = False,
        headers: Mapping[str, str] | None = None,
        query: Mapping[str, str] | None = None,
    ) -> Json | list[Any]:
        """Fetch JSON from one of the upstream's side endpoints."""
        timeout = self.load_seconds if loads else min(timeout, self.idle_seconds)
        await self.key()  # A slow sign-in is not the upstream's silence.
        self.loading += loads
        try:
            async with asyncio.timeout(timeout):
                payload = None if body is None else jsonio.dumps(body)
                async with await self.open(path, payload, headers, query) as response:
                    value = _json(await self.read(response))
        except TimeoutError:
            message = f"{self.address} did not answer within {timeout:g} seconds"
            message += " (idle_timeout)" * (loads or timeout == self.idle_seconds)
            raise UpstreamFailed(Failure(kind="timeout", message=message)) from None
        finally:
            self.loading -= loads
        return value if isinstance(value, list) else _object(value)

    async def takes_connections(self) -> bool | None:
        """Connect, and send nothing. None behind a proxy, where only a request could tell."""
        if self._proxy:
            return None
        try:
            _, writer = await asyncio.open_connection(self._base.host, self._base.port)
        except OSError:
            return False
        writer.close()
        return True

    async def ask(self, path: str, body: Json | None = None, **options: Any) -> Json:
        return _object(await self.fetch(path, body, **options))

    def lost(self, error: Exception) -> UpstreamFailed:
        if isinstance(error, aiohttp.ClientSSLError):
            return unreachable(
                f"no secure connection to {self.address} could be made", NO_CONNECTION
            )
        if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
            return unreachable(
                f"nothing answers at {self.address}. Is the server running?", NO_CONNECTION
            )
        return unreachable(f"the connection to {self.address} broke before the reply was whole")

    def failed(self, failure: Failure) -> UpstreamFailed:
        secrets = [self._key or "", *self._base.query.values()]
        secrets += self.credential.issued if self.credential else ()
        secrets += (
            secret for value in self._own_headers.values() for secret in find_secrets(value)
        )
        secrets += (part for part in self._base.parts if self._conceal(part) != part)
        message = redact(failure.message, secrets)
        code = failure.code and redact(failure.code, secrets)
        return UpstreamFailed(replace(failure, message=message, code=code))


def _json(content: bytes, load: Callable[[bytes], object] = jsonio.loads) -> object:
    try:
        return load(content)
    except InvalidRequest:
        return None


def _object(value: object) -> Json:
    if not isinstance(value, dict):
        raise unreachable("the reply is not a JSON object; check base_url")
    return value


def read_key(headers: Mapping[str, str]) -> str:
    given = (headers[name] for name in ("authorization", "x-api-key", "api-key") if name in headers)
    return next(given, "").removeprefix("Bearer ")


def _forwardable(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if not _NOT_FORWARDED.match(name)}


async def _split_payload(payload: bytes) -> AsyncIterator[bytes]:
    """Give a large body a piece at a time, so that other requests keep moving."""
    for start in range(0, len(payload), _PIECE_BYTES):
        yield payload[start : start + _PIECE_BYTES]
        await asyncio.sleep(0)
