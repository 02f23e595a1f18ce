"""Every error as RFC 9457 problem details."""

from collections.abc import Mapping
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from sqlalchemy import exc
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from metavmc.errors import BusyError, MetaVMCError, UnavailableError
from metavmc.spec.base import Reply, describe_errors
from metavmc_service.db.database import describe_failure
from metavmc_service.failures import database_error

MEDIA_TYPE = "application/problem+json"


class ProblemDetails(Reply):
    type: str = "about:blank"
    title: str
    status: int
    detail: str
    """What is wrong, with the field or the line."""


def error_reply(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    detail = detail.encode(errors="replace").decode()
    details = ProblemDetails(title=HTTPStatus(status).phrase, status=status, detail=detail)
    return Response(details.model_dump_json(), status, headers, MEDIA_TYPE)


def reply_to(error: MetaVMCError | exc.SQLAlchemyError) -> Response:
    if not isinstance(error, MetaVMCError):
        cause = describe_failure(error) if isinstance(error, exc.DBAPIError) else "no connection is free"
        error = database_error(cause)
    headers = {"WWW-Authenticate": "Bearer"} if error.status == 401 else {}
    if isinstance(error, UnavailableError):
        headers["Retry-After"] = str(error.retry_after if isinstance(error, BusyError) else 1)
    return error_reply(error.status, str(error), headers)


def handle_errors(app: FastAPI) -> None:
    @app.exception_handler(MetaVMCError)
    @app.exception_handler(exc.OperationalError)
    @app.exception_handler(exc.TimeoutError)
    async def foreseen(_: Request, error: MetaVMCError | exc.SQLAlchemyError) -> Response:
        return reply_to(error)

    @app.exception_handler(RequestValidationError)
    async def bad_parameter(_: Request, error: RequestValidationError) -> Response:
        return error_reply(422, describe_errors(error.errors()))

    @app.exception_handler(HTTPException)
    async def routing(_: Request, error: HTTPException) -> Response:
        return error_reply(error.status_code, error.detail, error.headers)

    @app.exception_handler(ClientDisconnect)
    async def cut_off(_: Request, __: ClientDisconnect) -> Response:
        return error_reply(400, "the body was cut off")

    @app.exception_handler(Exception)
    async def unforeseen(_: Request, __: Exception) -> Response:
        return error_reply(500, "the service met an error of its own; its log has the cause")
