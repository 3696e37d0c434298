"""The exceptions, and how the library's errors become them."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    _TheirError = Exception
else:
    try:
        from safetensors import SafetensorError as _TheirError
    except ImportError:
        _TheirError = Exception


class SafetensorError(ValueError, _TheirError):
    """A file is no checkpoint or is damaged, or something was asked of it that it doesn't have.

    Where the `safetensors` package is installed, this is also one of its SafetensorErrors.
    """

    __module__ = "weightlift"
    _is_cut_short = False  # Whether it is about a file that is unfinished or has shrunk.


class BadIndex(SafetensorError, IndexError):
    """The frameworks raise an IndexError, and safetensors its own error."""


class BadIndexType(BadIndex, TypeError):
    """For some such indices, PyTorch raises a TypeError."""


def printable(text: str) -> str:
    """Messages quote file names and tensor names, which a terminal could obey."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def no_such_tensor(name: str) -> SafetensorError:
    return SafetensorError(f"File does not contain tensor {printable(str(name))}")


def exception_for(kind: str, errno: int, message: str) -> Exception:
    """Called by the native module."""
    if kind == "system":
        return OSError(errno, printable(message))  # It chooses its own subclass.
    if kind in ("value", "cut short"):
        error = SafetensorError(printable(message))
        error._is_cut_short = kind == "cut short"
        return error
    return {"memory": MemoryError, "runtime": RuntimeError}[kind](printable(message))
