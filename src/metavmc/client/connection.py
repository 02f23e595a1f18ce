"""HTTP for the client: the token, retries, pages, event streams, and replies turned into our errors."""

import ipaddress
import math
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from typing import TypeVar
from urllib.parse import quote

import httpx
import numpy as np
import pydantic_core
from pydantic import TypeAdapter, ValidationError

from metavmc import errors
from metavmc.client.outages import Outage
from metavmc.spec.base import describe_errors
from metavmc.spec.records import Page

T = TypeVar("T")
Query = Mapping[str, str | float | None]

_ERRORS: dict[int, type[errors.MetaVMCError]] = {
    400: errors.InvalidInputError,
    401: errors.UnauthorizedError,
    403: errors.ForbiddenError,
    404: errors.NotFoundError,
    409: errors.ConflictError,
    413: errors.TooLargeError,
    422: errors.InvalidInputError,
    429: errors.BusyError,
    502: errors.UnavailableError,
    503: errors.UnavailableError,
    504: errors.UnavailableError,
}
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)
_FIRST_CONTACT_SECONDS = 0.7
"""A service that has never answered is more likely a wrong URL than a restart."""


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


def _retry_after(response: httpx.Response) -> int:
    seconds: str = response.headers.get("Retry-After", "")
    return int(seconds) if seconds.isdecimal() else 0


def _refusal(response: httpx.Response) -> errors.MetaVMCError:
    try:
        detail = str(response.json()["detail"])
    except (ValueError, KeyError, TypeError):  # A proxy's page, say.
        detail = f"the service answered {response.status_code} {response.reason_phrase}"
    error = _ERRORS.get(response.status_code, errors.MetaVMCError)(detail)
    error.status = response.status_code
    if isinstance(error, errors.BusyError):
        error.retry_after = _retry_after(response)
    return error


class Connection:
    def __init__(
        self, url: str, token: str, timeout: float, patience: float, transport: httpx.BaseTransport | None
    ) -> None:
        base = _parse_url(url)
        if not (token.isascii() and token.isprintable()):
            raise errors.InvalidInputError("the token may hold only printable ASCII characters")
        if transport is None and _is_loopback(base.host):
            # A client with its own transport ignores HTTP_PROXY. Plain HTTP needs no certificates loaded.
            transport = httpx.HTTPTransport(verify=base.scheme == "https")
        self.url = str(base.copy_with(userinfo=b"")).rstrip("/")
        self._timeout, self._patience, self._has_answered = timeout, patience, False
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._open = partial(httpx.Client, base_url=base, headers=headers, transport=transport)
        self._http = self._open()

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
        repeatable: bool = True,
        done_if: int | None = None,
        deadline: float = math.inf,
        stream: bool = False,
    ) -> httpx.Response:
        """Send a request, and again through an outage, until the monotonic clock reaches `deadline`.

        One that is not `repeatable` is sent again only if the service cannot have acted on it. Where it
        may have, the status `done_if` to a repeat means that it did.
        """
        if self._http.is_closed:  # A result fetches its files when asked, which may be after the `with`.
            self._http = self._open()
        given = {name: value for name, value in (query or {}).items() if value is not None}
        timeout = httpx.Timeout(self._timeout, read=self._timeout + float(given.get("wait", 0)))
        request = self._http.build_request(
            method, path, params=given, content=body, headers=headers, timeout=timeout
        )
        outage, in_doubt = Outage(deadline), False
        while True:
            response = None
            try:
                with self._translating():
                    response = self._http.send(request, stream=stream)
                    self._has_answered = True
                    if response.is_success or (in_doubt and response.status_code == done_if):
                        return response
                    response.read()
                raise _refusal(response)
            except errors.UnavailableError as error:
                in_doubt |= not (
                    isinstance(error, errors.BusyError) or isinstance(error.__cause__, _NEVER_SENT)
                )
                if in_doubt and not repeatable:
                    raise
                is_there = self._has_answered or (in_doubt and method != "GET")
                patience = min(self._patience, math.inf if is_there else _FIRST_CONTACT_SECONDS)
                outage.endure(error, patience, _retry_after(response) if response else 0)

    def post(self, path: str, body: object, key: str = "") -> httpx.Response:
        """Send JSON, with an idempotency key if a repeat would otherwise do harm."""
        headers = {"Content-Type": "application/json"}
        if key:
            headers["Idempotency-Key"] = quote(key, safe="/:@+=")
        return self.send("POST", path, body=to_json(body), headers=headers)

    def get(self, shape: type[T] | TypeAdapter[T], path: str, **query: str | float | None) -> T:
        return read(shape, self.send("GET", path, query).content)

    def download(self, path: str) -> bytes:
        return self.send("GET", path).content

    def delete(self, path: str) -> None:
        self.send("DELETE", path, done_if=404)

    def items(self, shape: type[Page[T]], path: str, **query: str | float | None) -> Iterator[T]:
        """Every item of a list, fetching each page when it is needed."""
        while True:
            page = self.get(shape, path, **query)
            yield from page.items
            if page.next is None:
                return
            query["cursor"] = page.next

    def events(self, path: str) -> Iterator[dict[str, str]]:
        """The fields of each server-sent event, without end. A broken stream goes on where it stopped."""
        headers: dict[str, str] = {}
        outage = Outage()
        while True:
            response = self.send("GET", path, headers=headers, stream=True)
            try:
                with closing(response), self._translating():
                    for fields in _messages(response):
                        outage.end()
                        if "id" in fields:
                            headers["Last-Event-ID"] = fields["id"]
                        if "data" in fields:
                            yield fields
                raise errors.UnavailableError(f"the service at {self.url} ended the event stream early")
            except errors.UnavailableError as error:
                outage.endure(error, self._patience)

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except httpx.RequestError as error:
            cause = str(error) or type(error).__name__
            advice = "" if self._has_answered else " (start one with `metavmc serve`, or correct METAVMC_URL)"
            raise errors.UnavailableError(
                f"no answer from the service at {self.url}: {cause}{advice}"
            ) from error


def _messages(response: httpx.Response) -> Iterator[dict[str, str]]:
    """Each whole message of an event stream. One that only keeps the stream alive has no `data`."""
    fields: dict[str, str] = {}
    rest = b""
    # Not iter_lines, which also splits at U+2028 and its kin inside users' text.
    for chunk in response.iter_bytes():
        *lines, rest = (rest + chunk).split(b"\n")
        for line in lines:
            if text := line.removesuffix(b"\r").decode():
                name, _, value = text.partition(":")
                fields[name] = value.removeprefix(" ")
            else:
                yield fields
                fields = {}
