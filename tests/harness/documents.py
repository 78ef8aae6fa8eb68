import io

from pypdf import PdfWriter

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


def pdf(pages, password=None):
    writer = PdfWriter()
    for _ in range(pages):
        writer.add_blank_page(100, 100)
    if password:
        writer.encrypt(password)
    writer.write(content := io.BytesIO())
    return content.getvalue()
