import asyncio
from urllib.parse import quote

from fastapi import APIRouter, Request, Response

from covey.store import files
from covey.types import File, FileRequest
from covey_api.access import caller_of
from covey_api.attachments import inspect_file
from covey_api.bodies import documented, read_upload
from covey_api.services import services_of
from covey_api.tables.rows import MAX_ATTACHMENT_BYTES

router = APIRouter(prefix="/v1/files", tags=["files"])


@router.post("", status_code=201, openapi_extra=documented(FileRequest, json=False, upload=True))
async def upload_file(request: Request) -> File:
    """A PDF or an image, for the `files` of runs. The same file again gives the same id."""
    async with read_upload(request, FileRequest, MAX_ATTACHMENT_BYTES) as (body, upload):
        content = await upload.read()
    new = await asyncio.to_thread(inspect_file, caller_of(request).tenant, body.user, upload.filename or "", content)
    return await get_file(request, await files.store_file(services_of(request).store, new))


@router.get("/{file_id}")
async def get_file(request: Request, file_id: str) -> File:
    [file] = await files.describe_files(services_of(request).store, caller_of(request).tenant, [file_id])
    return file


@router.get("/{file_id}/content", response_class=Response)
async def get_content(request: Request, file_id: str) -> Response:
    [file] = await files.read_files(services_of(request).store, caller_of(request).tenant, [file_id])
    disposition = f"attachment; filename*=UTF-8''{quote(file['name'], safe='')}"
    headers = {"Content-Disposition": disposition, "X-Content-Type-Options": "nosniff"}
    return Response(file["content"], media_type=file["media_type"], headers=headers)


@router.delete("/{file_id}")
async def delete_file(request: Request, file_id: str) -> File:
    """A run that still needs it fails with `file_missing`."""
    file = await get_file(request, file_id)
    await files.delete_file(services_of(request).store, caller_of(request).tenant, file.id)
    return file
