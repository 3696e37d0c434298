"""Checks that a client is built as the patch expects, before anything of it is replaced."""

import inspect
from collections.abc import Callable
from typing import Any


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
