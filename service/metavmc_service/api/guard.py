"""Who may ask: the checks of Host, Origin and the token, ahead of any route."""

import secrets
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from metavmc.spec.records import Identity
from metavmc_service.api.errors import error_reply
from metavmc_service.settings import Settings, is_loopback

STATIC_PATH = "/static"
OPEN_PATHS = ("/", "/healthz", "/readyz", "/docs", "/openapi.json")


class Guard:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._allowed_hosts = settings.allowed_hosts
        self._token = settings.token.get_secret_value().encode() if settings.token else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope) if scope["type"] == "http" else None
        scope["user"] = Identity(name="METAVMC_TOKEN" if self._token else None)
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> Response | None:
        headers, path = Headers(scope=scope), scope["path"]
        host, origin = headers.get("host", "").lower(), headers.get("origin", "").lower()
        if not self._answers_to(_host_name(f"//{host}")):
            return error_reply(
                403, "Host: the service does not answer to this name; see METAVMC_ALLOWED_HOSTS"
            )
        if origin and origin.partition("://")[2] != host and _host_name(origin) not in self._allowed_hosts:
            return error_reply(403, "Origin: pages of other sites may not call the service")
        if not (path in OPEN_PATHS or path.startswith(f"{STATIC_PATH}/") or self._authorized(headers)):
            detail = "the token is missing or wrong: send Authorization: Bearer <token>, or set METAVMC_TOKEN"
            return error_reply(401, detail, {"WWW-Authenticate": "Bearer"})
        if "\0" in path or b"%00" in scope["query_string"]:  # Postgres takes no NUL in text.
            return error_reply(422, "the URL holds a NUL character")
        return None

    def _answers_to(self, name: str) -> bool:
        """A web page can point its own name at this machine. That gains it nothing if a token is needed."""
        any_name = self._token is not None and not self._allowed_hosts
        return any_name or is_loopback(name) or name in self._allowed_hosts

    def _authorized(self, headers: Headers) -> bool:
        if self._token is None:
            return True
        scheme, _, token = headers.get("authorization", "").partition(" ")
        return scheme.lower() == "bearer" and secrets.compare_digest(
            token.strip().encode("latin-1"), self._token
        )


def _host_name(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""
