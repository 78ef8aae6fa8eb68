import asyncio
from contextlib import aclosing

import httpx2
import pytest

from covey.store import Store, leases, schema

ME = leases.Registration("w1", "w1", (), 1, 0.0)


async def test_a_renewal_that_times_out_on_a_silent_connection_lets_go_of_it(postgres):
    """As after a failover, or when a firewall has forgotten the connection. New connections work."""
    url, clients, silenced = httpx2.URL(postgres.new_database()), [], []

    async def relay(client_reader, client):
        clients.append(client)
        server_reader, server = await asyncio.open_connection(url.host, url.port)

        async def pipe(reader, writer):
            while data := await reader.read(65536):
                writer.write(b"" if client in silenced else data)
            writer.close()

        await asyncio.gather(pipe(client_reader, server), pipe(server_reader, client), return_exceptions=True)

    async def renew(seconds):
        async with asyncio.timeout(seconds):
            await leases.renew_lease(store.database, ME, 60)

    proxy = await asyncio.start_server(relay, "127.0.0.1", 0)
    async with aclosing(Store(str(url.copy_with(port=proxy.sockets[0].getsockname()[1])))) as store:
        await schema.migrate(store)
        silenced += clients
        [ended], _ = await asyncio.wait([asyncio.create_task(renew(0.1))], timeout=30)  # The driver takes a minute.
        with pytest.raises(TimeoutError):
            await ended
        await renew(30)
        assert [worker.id for worker in await leases.live_workers(store)] == ["w1"]
    proxy.close()
