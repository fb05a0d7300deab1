"""Logic that must run both blocking and async is written once, as a generator of things to wait for."""

from collections.abc import Awaitable, Callable, Generator
from functools import partial
from typing import Any, NamedTuple, TypeVar

_T = TypeVar("_T")


class Wait(NamedTuple):
    blocking: Callable[[], Any]
    not_blocking: Callable[[], Awaitable[Any]]


Steps = Generator[Wait, Any, _T]


def either(blocking: Callable[..., Any], not_blocking: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Wait:
    return Wait(partial(blocking, *args, **kwargs), partial(not_blocking, *args, **kwargs))


def run(steps: Steps[_T]) -> _T:
    advance: Callable[[], Wait] = steps.__next__
    while True:
        try:
            wait = advance()
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        try:
            advance = partial(steps.send, wait.blocking())
        except BaseException as error:
            advance = partial(steps.throw, error)


async def run_async(steps: Steps[_T]) -> _T:
    advance: Callable[[], Wait] = steps.__next__
    while True:
        try:
            wait = advance()
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        try:
            advance = partial(steps.send, await wait.not_blocking())
        except BaseException as error:
            advance = partial(steps.throw, error)
