"""Opens a ZIP file, which a workbook is too, with bounds on what it unpacks to."""

from typing import BinaryIO
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile, ZipInfo

from covey_api.tables.rows import MAX_ATTACHMENT_BYTES, MAX_UNPACKED_BYTES, refusal


class Archive(ZipFile):
    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file)
        if sum(member.file_size for member in self.infolist()) > MAX_UNPACKED_BYTES:
            raise unpacks_too_far()
        for member in self.infolist():
            # zipfile unpacks the other methods with no bound on memory.
            if member.flag_bits & 1 or member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
                raise refusal(
                    f"{member.filename[:200]!r} is encrypted, or compressed by an unusual method. "
                    "Make the ZIP again with no password and the default compression."
                )

    def read(self, name: str | ZipInfo, pwd: bytes | None = None) -> bytes:
        member = name if isinstance(name, ZipInfo) else self.getinfo(name)
        if member.file_size > MAX_ATTACHMENT_BYTES:
            limit = MAX_ATTACHMENT_BYTES >> 20
            raise refusal(f"{member.filename[:200]!r} is larger than the limit of {limit} MiB. Shrink or remove it.")
        with self.open(member) as content:
            return content.read(member.file_size + 1)  # with no size, it unpacks more than a false header declares


def unpacks_too_far() -> Exception:
    return refusal(f"The file unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 30} GiB. Split it.")
