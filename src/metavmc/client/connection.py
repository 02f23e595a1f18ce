"""HTTP for the client: the token, retries, pages, event streams, and replies turned into our errors."""

import ipaddress
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import TypeVar
from urllib.parse import quote

import httpx
import numpy as np
import pydantic_core
from pydantic import TypeAdapter, ValidationError

from metavmc import errors
from metavmc.spec.base import describe_errors
from metavmc.spec.records import Page

T = TypeVar("T")
Query = Mapping[str, str | float | None]

_ERRORS: dict[int, type[errors.MetaVMCError]] = {
    400: errors.InvalidInputError,
    401: errors.UnauthorizedError,
    403: errors.UnauthorizedError,
    404: errors.NotFoundError,
    409: errors.ConflictError,
    413: errors.TooLargeError,
    422: errors.InvalidInputError,
    429: errors.UnavailableError,
    502: errors.UnavailableError,
    503: errors.UnavailableError,
    504: errors.UnavailableError,
}
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)


def route(*parts: str) -> str:
    """The path under /v1, with each part escaped."""
    for part in parts:
        # Servers decode %2F and resolve dots before they route, so these would reach another resource.
        if "/" in part or not part.strip("."):
            raise errors.NotFoundError(f"nothing is named {part!r}")
    return "/v1/" + "/".join(quote(part, safe="", errors="replace") for part in parts)


def to_json(body: object) -> bytes:
    """Dicts and typed objects, nested in any way, with NumPy values as numbers and lists."""

    def plain(value: object) -> object:
        if isinstance(value, np.ndarray | np.generic):
            return value.tolist()
        raise TypeError(f"a {type(value).__name__} has no form in JSON")

    try:
        return pydantic_core.to_json(body, fallback=plain)
    except (TypeError, pydantic_core.PydanticSerializationError) as error:
        raise errors.InvalidInputError(f"the request cannot be sent: {error}") from None


def read(shape: type[T] | TypeAdapter[T], content: bytes | str) -> T:
    adapter = shape if isinstance(shape, TypeAdapter) else TypeAdapter(shape)
    try:
        return adapter.validate_json(content)
    except ValidationError as error:
        faults = describe_errors(error.errors(include_input=False))
        raise errors.MetaVMCError(f"the reply is not that of a metavmc service: {faults}") from None


def _is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified


def _parse_url(url: str) -> httpx.URL:
    try:
        parsed = httpx.URL(url.strip())
    except httpx.InvalidURL:
        parsed = httpx.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host or (parsed.port or 0) > 65_535:
        raise errors.InvalidInputError("the service's URL must look like http://HOST:PORT or https://HOST")
    return parsed


def _refusal(response: httpx.Response) -> errors.MetaVMCError:
    try:
        detail = str(response.json()["detail"])
    except (ValueError, KeyError, TypeError):  # A proxy's page, say.
        detail = f"the service answered {response.status_code} {response.reason_phrase}"
    error = _ERRORS.get(response.status_code, errors.MetaVMCError)(detail)
    error.status = response.status_code
    return error


class Connection:
    def __init__(
        self, url: str, token: str, timeout: float, retries: int, transport: httpx.BaseTransport | None
    ) -> None:
        base = _parse_url(url)
        if not (token.isascii() and token.isprintable()):
            raise errors.InvalidInputError("the token may hold only printable ASCII characters")
        if transport is None and _is_loopback(base.host):
            # A client with its own transport ignores HTTP_PROXY. Plain HTTP needs no certificates loaded.
            transport = httpx.HTTPTransport(verify=base.scheme == "https")
        self.url = str(base.copy_with(userinfo=b"")).rstrip("/")
        self.has_answered = False
        self._timeout = timeout
        self._retries = retries
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._http = httpx.Client(base_url=base, headers=headers, transport=transport)

    def close(self) -> None:
        self._http.close()

    def send(
        self,
        method: str,
        path: str,
        query: Query | None = None,
        body: bytes | None = None,
        *,
        headers: Mapping[str, str] | None = None,
        repeatable: bool = False,
        stream: bool = False,
    ) -> httpx.Response:
        """Send a request. It is tried again if it never left, or if doing it twice does no harm."""
        given = {name: value for name, value in (query or {}).items() if value is not None}
        timeout = httpx.Timeout(self._timeout, read=self._timeout + float(given.get("wait", 0)))
        request = self._http.build_request(
            method, path, params=given, content=body, headers=headers, timeout=timeout
        )
        for attempt in range(self._retries):
            try:
                return self._send_once(request, stream)
            except errors.UnavailableError as error:
                if not (repeatable or method == "GET" or isinstance(error.__cause__, _NEVER_SENT)):
                    raise
            time.sleep(min(0.1 * 2**attempt, 5))
        return self._send_once(request, stream)

    def post(
        self, path: str, body: object, query: Query | None = None, *, key: str = "", repeatable: bool = False
    ) -> httpx.Response:
        """Send JSON. An idempotency key makes the request safe to repeat."""
        headers = {"Content-Type": "application/json"}
        if key:
            headers["Idempotency-Key"] = quote(key, safe="/:@+=")
        return self.send(
            "POST", path, query, to_json(body), headers=headers, repeatable=repeatable or bool(key)
        )

    def get(self, shape: type[T] | TypeAdapter[T], path: str, **query: str | float | None) -> T:
        return read(shape, self.send("GET", path, query).content)

    def download(self, path: str) -> bytes:
        return self.send("GET", path).content

    def items(self, shape: type[Page[T]], path: str, **query: str | float | None) -> Iterator[T]:
        """Every item of a list, fetching each page when it is needed."""
        while True:
            page = self.get(shape, path, **query)
            yield from page.items
            if page.next is None:
                return
            query["cursor"] = page.next

    def events(self, path: str, last_id: str | None) -> Iterator[dict[str, str]]:
        """The fields of each server-sent event, until the stream ends."""
        headers = {} if last_id is None else {"Last-Event-ID": last_id}
        with closing(self.send("GET", path, headers=headers, stream=True)) as response, self._translating():
            fields: dict[str, str] = {}
            for line in _lines(response):
                name, _, value = line.partition(":")
                if name:
                    fields[name] = value.removeprefix(" ")
                elif not line:
                    if "data" in fields:
                        yield fields
                    fields = {}

    def _send_once(self, request: httpx.Request, stream: bool) -> httpx.Response:
        with self._translating():
            response = self._http.send(request, stream=stream)
            if not response.is_success:
                response.read()
                raise _refusal(response)
        self.has_answered = True
        return response

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except httpx.RequestError as error:
            cause = str(error) or type(error).__name__
            raise errors.UnavailableError(f"no answer from the service at {self.url}: {cause}") from error


def _lines(response: httpx.Response) -> Iterator[str]:
    # Not iter_lines, which also splits at U+2028 and its kin inside users' text.
    rest = b""
    for chunk in response.iter_bytes():
        *lines, rest = (rest + chunk).split(b"\n")
        yield from (line.removesuffix(b"\r").decode() for line in lines)
