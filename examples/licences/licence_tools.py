import re
from pathlib import Path

from covey import ToolError, tool

FOLDER = Path(__file__).with_name("documents")


@tool(idempotent=True)
def list_documents() -> list[str]:
    """List the names of the documents."""
    return sorted(path.name for path in FOLDER.glob("*.txt"))


@tool(idempotent=True)
def search_document(name: str, phrase: str) -> list[str]:
    """Find the sentences of a document that contain a phrase.

    Args:
        name: A name from list_documents.
        phrase: A word or a few words, in any case.
    """
    if name not in list_documents():
        raise ToolError(f"There is no document {name!r}.")
    text = " ".join((FOLDER / name).read_text(encoding="utf-8").split())
    return [sentence for sentence in re.split(r"(?<=\.) (?=[A-Z0-9])", text) if phrase.lower() in sentence.lower()]
