"""Tells the user what was chosen, and when a load was left to the stock loader."""

import functools
import logging

from .._access import Cache
from .._errors import printable

FILLED = "a mapping, filled in the background"
CACHED_ALREADY = "a mapping, cached already"

_logger = logging.getLogger("weightlift")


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
