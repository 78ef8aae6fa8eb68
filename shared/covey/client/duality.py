"""Lets one `async def` serve a blocking client too.

The blocking client's I/O methods are coroutines that never suspend, so a coroutine built on them runs to its end in
one step, with no event loop and no thread.
"""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

P = ParamSpec("P")
R = TypeVar("R")


class Blocking:
    """Marks the client whose methods return their results directly."""


def _complete(awaitable: Awaitable[R]) -> R:
    try:
        next(awaitable.__await__())
    except StopIteration as done:
        result: R = done.value
        return result
    raise RuntimeError("A blocking client tried to suspend.")


class operation(Generic[P, R]):
    def __init__(self, method: Callable[Concatenate[Any, P], Coroutine[Any, Any, R]]) -> None:
        self._async: Any = method
        self._blocking: Any = wraps(method)(lambda *args, **kwargs: _complete(method(*args, **kwargs)))

    @overload
    def __get__(self, client: Blocking, owner: type) -> Callable[P, R]: ...
    @overload
    def __get__(self, client: object, owner: type) -> Callable[P, Coroutine[Any, Any, R]]: ...
    def __get__(self, client: object, owner: type) -> Any:
        return (self._blocking if issubclass(owner, Blocking) else self._async).__get__(client, owner)


class iteration(Generic[P, R]):
    def __init__(self, method: Callable[Concatenate[Any, P], AsyncGenerator[R, None]]) -> None:
        @wraps(method)
        def blocking(*args: Any, **kwargs: Any) -> Iterator[R]:
            items = method(*args, **kwargs)
            try:
                while True:
                    yield _complete(anext(items))
            except StopAsyncIteration:
                return
            finally:
                _complete(items.aclose())

        self._async: Any = method
        self._blocking: Any = blocking

    @overload
    def __get__(self, client: Blocking, owner: type) -> Callable[P, Iterator[R]]: ...
    @overload
    def __get__(self, client: object, owner: type) -> Callable[P, AsyncIterator[R]]: ...
    def __get__(self, client: object, owner: type) -> Any:
        return (self._blocking if issubclass(owner, Blocking) else self._async).__get__(client, owner)
