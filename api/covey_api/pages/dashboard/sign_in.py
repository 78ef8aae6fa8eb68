import secrets

from fastapi import Request, Response

from covey.config import DEFAULT_TENANT
from covey_api import sign_ins
from covey_api.access import Caller, caller_with_key
from covey_api.pages.dashboard.forms import COOKIE, csrf_of, read_form, require_own_form
from covey_api.pages.dashboard.rendering import redirect, render
from covey_api.pages.dashboard.visits import new_router, visit_of
from covey_api.pages.routing import with_cookie
from covey_api.services import services_of
from covey_api.sign_ins import SESSION_SECONDS

router = new_router()


def _form(request: Request, back: object, status: int = 200, problem: str | None = None) -> Response:
    """Until it has signed in, a browser has a cookie that stands for no session, and only guards this form."""
    token = request.cookies.get(COOKIE) or secrets.token_urlsafe(32)
    page = render("sign_in.html", status, csrf=csrf_of(token), back=back, problem=problem)
    return page if request.cookies.get(COOKIE) else with_cookie(request, page, COOKIE, token, SESSION_SECONDS)


async def _enter(request: Request, caller: Caller, back: object = "/") -> Response:
    backend = services_of(request).backend
    await sign_ins.end_session(backend, request.cookies.get(COOKIE, ""))
    return with_cookie(request, redirect(back), COOKIE, await sign_ins.open_session(backend, caller), SESSION_SECONDS)


@router.get("/sign-in")
async def show_form(request: Request, back: str = "/") -> Response:
    return _form(request, back)


@router.post("/sign-in")
async def sign_in(request: Request) -> Response:
    form = await read_form(request, 2**14)
    require_own_form(request, form.get("csrf"))
    if caller := await caller_with_key(services_of(request).backend, str(form.get("key", "")).strip()):
        return await _enter(request, caller, form.get("back"))
    return _form(request, form.get("back", "/"), 401, "That key is not valid, or has been revoked.")


@router.get("/sign-in/{token}")
async def follow_link(request: Request, token: str) -> Response:
    backend = services_of(request).backend
    if caller := await sign_ins.spend_link(backend, token):
        return await _enter(request, caller)
    if await sign_ins.caller_in_session(backend, request.cookies.get(COOKIE, "")):
        return redirect("/")
    return _form(request, "/", 410, "That link has been used already, or has expired.")


@router.post("/sign-out")
async def sign_out(request: Request) -> Response:
    await (await visit_of(request)).form()
    await sign_ins.end_session(services_of(request).backend, request.cookies[COOKIE])
    return with_cookie(request, redirect("/sign-in"), COOKIE, "", 0)


@router.get("/tenant")
async def show_tenants(request: Request) -> Response:
    visit = await visit_of(request)
    keys = await visit.api.keys(limit=1000)
    return await visit.page("tenant.html", tenants=sorted({DEFAULT_TENANT, *(key.tenant for key in keys.data)}))


@router.post("/tenant")
async def switch_tenant(request: Request) -> Response:
    visit = await visit_of(request)
    return await _enter(request, visit.api.caller.acting_for(str((await visit.form()).get("tenant", ""))))
