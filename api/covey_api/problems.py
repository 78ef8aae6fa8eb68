"""Every error as an RFC 9457 problem with a stable `code`."""

from http import HTTPStatus

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from covey.errors import ApiError, ConfigError, describe_problems, invalid
from covey.store.database import Unavailable
from covey.text import scrub
from covey_api import openapi

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "5"}, 503: {"Retry-After": "1"}}


def problem(error: ApiError) -> JSONResponse:
    title = HTTPStatus(error.status).phrase
    body = {"type": "about:blank", "title": title, "status": error.status, "code": error.code, "detail": error.detail}
    return JSONResponse(scrub(body), error.status, _HEADERS.get(error.status), media_type="application/problem+json")


def refusal_of(error: Exception) -> ApiError:
    match error:
        case ApiError():
            return error
        case RequestValidationError():
            return invalid(describe_problems({**e, "loc": e["loc"][1:]} for e in error.errors()))
        case HTTPException(status_code=status):
            return ApiError(status, HTTPStatus(status).name.lower(), error.detail)
        case Unavailable():
            return ApiError(503, "unavailable", "The database is not available. Try again.")
        case ConfigError():
            return ApiError(500, "config_error", str(error))
        case ClientDisconnect():
            return ApiError(400, "incomplete_body", "The connection closed before the body ended.")
    return ApiError(500, "internal_error", "Covey failed. The cause is in the server's log.")


async def _answer(_: Request, error: Exception) -> JSONResponse:
    response = problem(refusal_of(error))
    if isinstance(error, HTTPException):
        response.headers.update(error.headers or {})
    return response


def install(app: FastAPI) -> None:
    expected = (ApiError, ConfigError, RequestValidationError, HTTPException, Unavailable, ClientDisconnect)
    for kind in (*expected, Exception):  # Starlette logs only what is left to the last.
        app.add_exception_handler(kind, _answer)
    openapi.complete(app)
