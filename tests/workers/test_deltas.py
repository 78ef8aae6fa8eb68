import asyncio

from covey_workers.models.deltas import Deltas


async def test_the_first_piece_is_shown_at_once_and_no_later_one_waits_for_the_stream_to_go_on():
    shown = asyncio.Queue()
    deltas = Deltas(shown.put_nowait)
    for piece in "abc":
        deltas.add(piece)
    assert (shown.get_nowait(), shown.empty()) == ("a", True)
    assert await shown.get() == "bc"
    deltas.add("d")
    deltas.close()
    assert (shown.get_nowait(), shown.empty()) == ("d", True)
