"""The exceptions, and how the library's errors become them."""


class SafetensorError(ValueError):
    """A file is no checkpoint or is damaged, or something was asked of it that it doesn't have."""

    __module__ = "weightlift"


def printable(text: str) -> str:
    """Messages quote file names and tensor names, which a terminal could obey."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def no_such_tensor(name: str) -> SafetensorError:
    return SafetensorError(f"File does not contain tensor {printable(str(name))}")


def exception_for(kind: str, errno: int, message: str) -> Exception:
    """Called by the native module."""
    if kind == "system":
        return OSError(errno, printable(message))  # It chooses its own subclass.
    return {"value": SafetensorError, "memory": MemoryError, "runtime": RuntimeError}[kind](
        printable(message)
    )
