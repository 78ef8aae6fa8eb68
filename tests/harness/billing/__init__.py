"""Loopback providers that keep books by the rules of their batch APIs and prompt caches."""
