"""Tells the user what was chosen, and when a load was left to the stock loader."""

import functools
import inspect
import logging
from collections.abc import Callable
from typing import Any

from .._access import Cache
from .._errors import printable

FILLED = "a mapping, filled in the background"
CACHED_ALREADY = "a mapping, cached already"

_logger = logging.getLogger("weightlift")


class UnknownInternals(Exception):
    """A client isn't as its file in clients/ expects. The text is a clause that says how."""


def expect_version(package: Any, major: int) -> None:
    if str(getattr(package, "__version__", "")).partition(".")[0] != str(major):
        raise UnknownInternals("that major version isn't known")


def expect_function(owner: object, name: str, *parameters: str, exactly: bool = False) -> Callable[..., Any]:
    """With `exactly`, it has just those parameters, in that order."""
    function: Callable[..., Any] | None = getattr(owner, name, None)
    if not callable(function):
        raise UnknownInternals(f"it has no {name}")
    found = tuple(inspect.signature(function).parameters) if parameters else ()
    if found != parameters if exactly else not set(found).issuperset(parameters):
        raise UnknownInternals(f"its {name} takes other arguments")
    return function


def describe_reads(cache: Cache, is_to_gpu: bool) -> str:
    how = {
        "auto": "direct reads of what isn't cached",
        "direct": "direct reads",
        "buffered": "buffered reads",
        "keep": "reads that keep the page cache",
    }
    return how[cache] + (", through the CUDA sink" if is_to_gpu else "")


def say_choice(client: str, size: int, choice: str) -> None:
    if _logger.isEnabledFor(logging.INFO):
        _logger.info("Loading %s MB for %s: %s.", f"{size / 1e6:,.0f}", printable(client), choice)


@functools.lru_cache(maxsize=1024)
def step_aside(what: str, reason: str, level: int = logging.WARNING) -> None:
    """Says so once."""
    _logger.log(level, "weightlift leaves %s to the stock loader: %s.", printable(what), printable(reason))
