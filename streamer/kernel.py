"""Whether the compiled kernel is in use."""

import os
from collections.abc import Callable
from functools import cache, wraps
from importlib import import_module
from importlib.util import find_spec
from typing import Literal, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


@cache
def _is_built() -> bool:
    return bool(find_spec("streamer.traces._kernel"))


def kernel_in_use() -> Literal["compiled", "python"]:
    """It is, unless the install had no compiler or STREAMER_KERNEL=python turns it off."""
    is_off = os.environ.get("STREAMER_KERNEL") == "python"
    return "python" if is_off or not _is_built() else "compiled"


def compiled_in(module: str) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """For a function whose twin in that module, of the same name, is called in its place."""

    def decorate(plain: Callable[P, T]) -> Callable[P, T]:
        twin = cache(lambda: getattr(import_module(module), plain.__name__))

        @wraps(plain)
        def call(*args: P.args, **options: P.kwargs) -> T:
            chosen = plain if kernel_in_use() == "python" else twin()
            return chosen(*args, **options)

        return call

    return decorate
