"""Who may ask: the checks of Host, Origin, the token and the rate, ahead of any route."""

from urllib.parse import urlsplit

from sqlalchemy.exc import SQLAlchemyError
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from metavmc.errors import ForbiddenError, InvalidInputError, MetaVMCError
from metavmc.spec.records import Identity
from metavmc_service.access import Keyring
from metavmc_service.api.errors import reply_to
from metavmc_service.api.open_request import OpenRequest
from metavmc_service.api.rate import RateLimit
from metavmc_service.settings import Settings, is_loopback

STATIC_PATH = "/static"
OPEN_PATHS = ("/", "/healthz", "/readyz", "/docs", "/openapi.json")


class Guard:
    """Leaves the caller's `Identity` in the scope's `user`."""

    def __init__(self, app: ASGIApp, settings: Settings, keyring: Keyring) -> None:
        self._app, self._keyring = app, keyring
        self._allowed_hosts = settings.allowed_hosts
        self._rate = RateLimit(settings.max_requests_per_minute)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            headers = Headers(scope=scope)
            try:
                scope["user"] = await self._admit(scope, headers)
            except (MetaVMCError, SQLAlchemyError) as error:
                await reply_to(error)(scope, receive, send)
                return
            if scope["user"]:
                await OpenRequest(self._keyring, _secret(headers), scope, receive, send).serve(self._app)
                return
        await self._app(scope, receive, send)

    async def _admit(self, scope: Scope, headers: Headers) -> Identity | None:
        path, caller = scope["path"], None
        if path not in OPEN_PATHS and not path.startswith(f"{STATIC_PATH}/"):
            caller = await self._keyring.identify(_secret(headers))
        self._check_site(headers)
        if caller:
            self._rate.count(caller.name)
            if caller.read_only and scope["method"] not in ("GET", "HEAD"):
                raise ForbiddenError(f"the token {caller.name!r} may only read")
        if "\0" in path or b"%00" in scope["query_string"]:  # Postgres takes no NUL in text.
            raise InvalidInputError("the URL holds a NUL character")
        return caller

    def _check_site(self, headers: Headers) -> None:
        host, origin = headers.get("host", "").lower(), headers.get("origin", "").lower()
        name = _host_name(f"//{host}")
        # A web page can point its own name at this machine. That gains it nothing if a token is needed.
        any_name = self._keyring.required and not self._allowed_hosts
        if not (any_name or is_loopback(name) or name in self._allowed_hosts):
            raise ForbiddenError("Host: the service does not answer to this name; see METAVMC_ALLOWED_HOSTS")
        if origin and origin.partition("://")[2] != host and _host_name(origin) not in self._allowed_hosts:
            raise ForbiddenError("Origin: pages of other sites may not call the service")


def _secret(headers: Headers) -> bytes:
    scheme, _, secret = headers.get("authorization", "").partition(" ")
    return secret.strip().encode("latin-1") if scheme.lower() == "bearer" else b""


def _host_name(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""
