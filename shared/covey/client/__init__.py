"""The Python client. `Client` and `AsyncClient` have the same methods, written once."""

from covey.client.transports import AsyncClient, Client

__all__ = ["AsyncClient", "Client"]
