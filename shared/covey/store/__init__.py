"""All of Covey's SQL: one named operation per transition, each a function that takes a `Store`."""

from covey.store.store import Store

__all__ = ["Store"]
