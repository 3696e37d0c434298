"""Forwards saving to the safetensors package, so that a whole import line can be swapped."""

import importlib
from typing import Any

from ._errors import SafetensorError


def forward(module: str, function: str, *arguments: object) -> Any:
    try:
        package = importlib.import_module("safetensors")
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            "weightlift leaves saving to the safetensors package: pip install safetensors", name="safetensors"
        ) from error
    try:
        return getattr(importlib.import_module(f"safetensors.{module}"), function)(*arguments)
    except package.SafetensorError as error:  # A handler for ours wouldn't catch it.
        raise SafetensorError(*error.args) from error
