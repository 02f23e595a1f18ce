"""The page and its files. They hold no data, so they need no token."""

import gzip
import hashlib
import re
from base64 import b64encode
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from string import Template
from typing import Annotated

from fastapi import APIRouter, Header, Response
from fastapi.responses import HTMLResponse

from metavmc.errors import NotFoundError

_FOLDER = Path(__file__).parent
_PLOTLY = "plotly.min.js"
_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_POLICY = "; ".join(
    (
        "default-src 'none'",
        "script-src 'self'",
        # Plotly adds an empty style element, and fills it through the CSSOM.
        f"style-src 'self' 'sha256-{b64encode(hashlib.sha256().digest()).decode()}'",
        "img-src 'self' blob: data:",
        "connect-src 'self'",
        "base-uri 'none'",
        "form-action 'none'",
        "frame-ancestors 'none'",
    )
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}

router = APIRouter()


@cache
def _files() -> dict[str, bytes]:
    static = _FOLDER / "static"
    paths = {path.relative_to(static).as_posix(): path for path in sorted(static.rglob("*"))}
    paths[_PLOTLY] = Path(str(distribution("plotly").locate_file(f"plotly/package_data/{_PLOTLY}")))
    return {name: path.read_bytes() for name, path in paths.items() if path.suffix in _MEDIA_TYPES}


@cache
def _version() -> str:
    """Part of every file's address, so that a browser may keep the files for good."""
    return hashlib.sha256(b"".join(_files().values())).hexdigest()[:12]


@cache
def _compressed(name: str) -> bytes:
    return gzip.compress(_files()[name], 4)


@cache
def _page() -> str:
    """Its addresses are relative, so that it works behind any path prefix."""
    folder = f"static/dashboard/{_version()}"
    modules = (name for name in _files() if name.endswith(".js") and name != _PLOTLY)
    tags = [f'<link rel="modulepreload" href="{folder}/{name}">' for name in modules]
    # Plotly adds inline styles for maps, which the policy refuses, unless it finds their ids in the page.
    style_ids = re.findall(rb'getElementById\("([0-9a-f]{64})"\)', _files()[_PLOTLY])
    tags += [f'<template id="{id.decode()}"></template>' for id in style_ids]
    return Template((_FOLDER / "index.html").read_text()).substitute(folder=folder, tags="\n".join(tags))


@router.get("/")
def get_dashboard() -> Response:
    return HTMLResponse(_page(), headers=_HEADERS | {"Cache-Control": "no-cache"})


@router.get("/static/dashboard/{version}/{name:path}")
def get_dashboard_file(version: str, name: str, accept_encoding: Annotated[str, Header()] = "") -> Response:
    if version != _version() or name not in _files():
        raise NotFoundError("the dashboard has no such file; reload the page")
    headers = _HEADERS | {"Cache-Control": "public, max-age=31536000, immutable", "Vary": "Accept-Encoding"}
    content = _files()[name]
    if "gzip" in accept_encoding:
        content, headers["Content-Encoding"] = _compressed(name), "gzip"
    return Response(content, headers=headers, media_type=_MEDIA_TYPES[Path(name).suffix])
