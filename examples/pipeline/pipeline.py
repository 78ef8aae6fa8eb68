"""Map-reduce over a folder of documents. Kill the worker at any point, and it goes on from there."""

import asyncio
from pathlib import Path

from covey import Context

CHUNK, MERGED_AT_ONCE = 4000, 4


def names_in(folder: str) -> list[str]:
    return sorted(str(path) for path in Path(folder).glob("*.txt"))


def chunks_of(path: str) -> list[str]:
    text = Path(path).read_text(encoding="utf-8")
    return [text[start : start + CHUNK] for start in range(0, len(text), CHUNK)]


async def reduce(ctx: Context, notes: list[str]) -> str:
    while len(notes) > 1:
        groups = ("\n\n".join(notes[at : at + MERGED_AT_ONCE]) for at in range(0, len(notes), MERGED_AT_ONCE))
        notes = await asyncio.gather(*(ctx.run(f"Merge these notes:\n{group}") for group in groups))
    return notes[0] if notes else ""


async def one_document(ctx: Context, path: str) -> str:
    chunks = await ctx.step("split", chunks_of, path)
    results = await ctx.fan_out(f"Summarise:\n{chunk}" for chunk in chunks)
    return await reduce(ctx, [result.output or "(A part could not be read.)" for result in results])


async def summarise(ctx: Context, folder: str) -> dict[str, object]:
    paths = await ctx.step("list", names_in, folder)
    summaries = await asyncio.gather(*(one_document(ctx, path) for path in paths))
    documents = {Path(path).stem: summary for path, summary in zip(paths, summaries, strict=True)}
    return {"documents": documents, "overall": await reduce(ctx, summaries)}
