"""What the connect pages and the dashboard share: errors that are pages, and cookies."""

from collections.abc import Awaitable, Callable
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute

from covey_api.services import services_of


def page_router(explain: Callable[[Request, Exception], Response], *errors: type[Exception]) -> APIRouter:
    class PageRoute(APIRoute):
        def get_route_handler(self) -> Callable[[Request], Any]:
            handle: Callable[[Request], Awaitable[Response]] = super().get_route_handler()

            async def handle_or_explain(request: Request) -> Response:
                try:
                    return await handle(request)
                except errors as error:
                    return explain(request, error)

            return handle_or_explain

    return APIRouter(route_class=PageRoute, include_in_schema=False)


def with_cookie(request: Request, response: Response, name: str, value: str, seconds: int | None = None) -> Response:
    secure = services_of(request).public_url.startswith("https:") or request.headers.get("x-forwarded-proto") == "https"
    response.set_cookie(name, value, seconds, secure=secure, httponly=True, samesite="lax")
    return response
