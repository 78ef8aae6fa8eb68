"""HTTP for discovery, registration and tokens, where a remote server chooses the address."""

import asyncio
import socket
from collections.abc import Collection
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.request import getproxies, proxy_bypass

import httpx2
from mcp.client.oauth import OAuthError

from covey.http import tls_context

Address = IPv4Address | IPv6Address

_NAT64 = ip_network("64:ff9b::/96")
_LOCALHOST = {ip_address("127.0.0.1"), ip_address("::1")}


def is_public(address: Address) -> bool:
    if isinstance(address, IPv6Address):
        inner = (
            address.ipv4_mapped
            or address.sixtofour
            or (IPv4Address(address.packed[-4:]) if address in _NAT64 else None)
        )
        address = inner or address
    return address.is_global and not address.is_multicast


class GuardedTransport(httpx2.AsyncBaseTransport):
    """Reaches public addresses, and the hosts that the operator named. The SDK's own check resolves no names."""

    def __init__(self, trusted_hosts: Collection[str]) -> None:
        self._names = {host.lower() for host in trusted_hosts}
        # Not what a trusted name resolves to: its owner could point that anywhere.
        self._addresses: set[Address] = set(_LOCALHOST) if "localhost" in self._names else set()
        for host in self._names:
            with suppress(ValueError):
                self._addresses.add(ip_address(host))
        self._used: list[httpx2.AsyncHTTPTransport] = []

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        host, proxies = request.url.raw_host.decode(), getproxies()
        proxy = None if proxy_bypass(host) else proxies.get(request.url.scheme) or proxies.get("all")
        self._used.append(transport := httpx2.AsyncHTTPTransport(verify=tls_context(), proxy=proxy))
        if host in self._names:
            return await transport.handle_async_request(request)
        addresses = await _resolve(host)
        allowed = [address for address in addresses if is_public(address) or address in self._addresses]
        if len(allowed) < len(addresses) and (proxy or not allowed):
            raise OAuthError(
                f"Refusing {host}: a private address that is not in oauth.trusted_hosts", reason="unsafe_url"
            )
        if proxy:  # It resolves the name itself.
            return await transport.handle_async_request(request)
        failure: Exception = httpx2.ConnectError(f"Cannot resolve {host}")
        for address in allowed:  # To the very address that was checked, or a second lookup could give another.
            pinned = httpx2.Request(
                request.method,
                request.url.copy_with(host=str(address)),
                headers=request.headers,
                stream=request.stream,
                extensions={**request.extensions, "sni_hostname": host},
            )
            try:
                return await transport.handle_async_request(pinned)
            except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
                failure = error
        raise failure

    async def aclose(self) -> None:
        for transport in self._used:
            await transport.aclose()


async def _resolve(host: str) -> list[Address]:
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except OSError:
        return []
    return [ip_address(entry[4][0]) for entry in found]
