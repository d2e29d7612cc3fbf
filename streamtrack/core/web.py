"""Files on a web server, read so that a passing error is never taken for absence or change.

fsspec's own HTTP file system tries each request once, and reports any failure of `info` or `exists` as "not found".
"""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from http import HTTPStatus
from typing import Any, TypeVar

import aiohttp
from fsspec.implementations.http import HTTPFileSystem
from fsspec.spec import AbstractBufferedFile

T = TypeVar("T")

#: Seconds to wait before each further attempt.
RETRY_DELAYS = (0.1, 0.3, 1.0, 2.0, 4.0, 8.0)

#: The longest wait, in seconds, that a server may ask for with Retry-After.
_LONGEST_DELAY = 60

_PASSING_STATUSES = (408, 425, 429, 500, 502, 503, 504)
_PASSING_ERRORS = (aiohttp.ClientConnectionError, aiohttp.ClientPayloadError, TimeoutError)

#: A slow transfer may take any time, but a silent one is given up.
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=30, sock_read=120)

#: Sizes and ranges must be those of the file, not of a copy that the server compresses on the way.
_AS_STORED = {"Accept-Encoding": "identity"}


class WebFileSystem(HTTPFileSystem):
    """A read-only HTTP file system that retries, and whose errors hold no credentials.

    Parameters
    ----------
    login
        ``user:password``, sent with each request.
    query
        What follows the ``?`` of each request, such as a signature.
    """

    def __init__(self, login: str = "", query: str = "", **options: Any) -> None:
        super().__init__(**options | {"timeout": _TIMEOUT})
        self._login = login
        self._query = query

    def encode_url(self, url: str) -> Any:
        if self._login:
            url = url.replace("://", f"://{self._login}@", 1)
        return super().encode_url(f"{url}?{self._query}" if self._query else url)

    async def _cat_file(self, url: str, start: int | None = None, end: int | None = None, **options: Any) -> bytes:
        if start is None and end is None:
            return await _retrying(partial(super()._cat_file, url, **options))
        if start == end:
            return b""
        return await _retrying(partial(self._get_range, url, start or 0, end))

    async def _get_range(self, url: str, start: int, end: int | None) -> bytes:
        """The bytes from `start` to `end`. A negative `start` counts from the end of the file."""
        wanted = f"bytes={start}" if start < 0 else f"bytes={start}-{'' if end is None else end - 1}"
        async with await self._request("GET", url, {"Range": wanted}) as response:
            if response.status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                return b""
            self._raise_not_found_for_status(response, url)
            if response.status == HTTPStatus.PARTIAL_CONTENT:
                return await response.read()
            # The server sends all of the file, of which only the beginning is cheap.
            if start:
                raise OSError("its server does not send parts of a file; download it first")
            if end is None or (response.content_length or 0) <= end:
                return (await response.read())[:end]
            return await response.content.readexactly(end)

    async def _info(self, url: str, **options: Any) -> dict[str, Any]:
        return await _retrying(partial(self._get_info, url))

    async def _get_info(self, url: str) -> dict[str, Any]:
        # A signed link allows one method only, and some servers give no length for HEAD.
        for method in ("HEAD", "GET"):
            async with await self._request(method, url, {}) as response:
                if method == "GET" or (response.ok and response.content_length):
                    self._raise_not_found_for_status(response, url)
                    break
        versions = {key: response.headers[key] for key in ("ETag", "Last-Modified") if key in response.headers}
        return {"name": url, "type": "file", "size": response.content_length, **versions}

    async def _exists(self, path: str, **options: Any) -> bool:
        try:
            await self._info(path)
        except FileNotFoundError:
            return False
        return True

    async def _ls_real(self, url: str, detail: bool = True, **options: Any) -> list[Any]:
        return await _retrying(partial(super()._ls_real, url, detail, **options))

    async def _request(self, method: str, url: str, headers: dict[str, str]) -> aiohttp.ClientResponse:
        session = await self.set_session()
        headers = self.kwargs.get("headers", {}) | _AS_STORED | headers
        return await session.request(method, self.encode_url(url), **self.kwargs | {"headers": headers})

    def _open(self, path: str, mode: str = "rb", block_size: int | None = None, **options: Any) -> Any:
        if mode != "rb":
            raise OSError("a web server can only be read")
        size = self.size(path)
        if size is None:
            raise OSError("its server does not give the file's size; download it first")
        # This generic file fetches through `cat_file`, and so retries.
        return AbstractBufferedFile(self, path, block_size=block_size or self.block_size, size=size)


async def _retrying(request: Callable[[], Awaitable[T]]) -> T:
    """The answer to a request, with exponential backoff. aiohttp's errors spell out the URL, so they are replaced."""
    delays = iter(RETRY_DELAYS)
    while True:
        delay = next(delays, None)
        try:
            return await request()
        except aiohttp.ClientResponseError as error:
            if delay is None or error.status not in _PASSING_STATUSES:
                kind = PermissionError if error.status in (401, 403) else OSError
                raise kind(f"the server answers with HTTP status {error.status}") from None
            asked = error.headers.get("Retry-After", "") if error.headers else ""
            if asked.isdecimal():
                delay = max(delay, min(int(asked), _LONGEST_DELAY))
        except (aiohttp.ClientError, TimeoutError) as error:
            is_passing = isinstance(error, _PASSING_ERRORS) and not isinstance(error, aiohttp.ClientSSLError)
            if delay is None or not is_passing:
                raise ConnectionError(f"the request failed ({type(error).__name__})") from None
        await asyncio.sleep(delay)
