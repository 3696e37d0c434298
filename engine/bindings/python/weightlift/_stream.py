"""Tensors one by one, read ahead within a budget."""

import itertools
from collections.abc import Generator, Iterable
from typing import Any

from ._errors import no_such_tensor
from ._frameworks import framework_for
from ._progress import Progress
from ._reader import DEFAULT_BUDGET_BYTES, Reader, stream
from ._sources import Source


def iter_tensors(
    filename: Source | list[Source] | tuple[Source, ...],
    framework: str = "pt",
    device: Any = "cpu",
    *,
    names: Iterable[str] | None = None,
    budget_bytes: int = DEFAULT_BUDGET_BYTES,
    progress: Progress = False,
    variant: str | None = None,
) -> Generator[tuple[str, Any], None, None]:
    """Yields `(name, tensor)` in the file's order, or for `names` in theirs, while it reads the next ones.

    `filename` and `variant` are as for `safe_open`, and `filename` may be a list. Tensors that haven't been
    yielded take `budget_bytes` at most; a larger one is read alone. Each is the caller's to keep. Closing or
    dropping the generator cancels the rest.
    """
    if budget_bytes < 0:
        raise ValueError(f"budget_bytes is {budget_bytes}: use 0 or more")
    if isinstance(names, str):
        raise TypeError("names is one string: give a list of them")
    made = framework_for(framework, device)
    sources = filename if isinstance(filename, list | tuple) else [filename]
    readers = [Reader(source, made, variant) for source in sources]

    wanted = [(reader, name) for reader in readers for name in reader.stored]
    if names is not None:
        owners = {name: reader for reader, name in reversed(wanted)}
        wanted = []
        for name in names:
            if name not in owners:
                raise no_such_tensor(name)
            wanted.append((owners[name], name))
    runs = [
        (reader, [reader.part(name) for _, name in run])
        for reader, run in itertools.groupby(wanted, lambda pair: pair[0])
    ]
    # This is no generator, so a bad file or name raises at the call.
    return stream(runs, budget_bytes, progress)
