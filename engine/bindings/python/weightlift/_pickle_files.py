"""Finds the files that `torch.save` wrote: one, an index's, or a folder's."""

import contextlib
import json
import os
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from . import _native
from ._archive import SIGNATURE, Archive
from ._errors import SafetensorError, printable
from ._sources import Source, open_file

# As transformers, diffusers and PEFT name a folder's model.
_ADAPTER = "adapter_model"
_MODEL_NAMES = "pytorch_model", "diffusion_pytorch_model", _ADAPTER
_SUFFIXES = ".bin", ".pt", ".pth", ".ckpt"
_MOST_INDEX_BYTES = 100_000_000
# The old form starts with a pickle of this number.
_OLD_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")


class Pickles(NamedTuple):
    archives: list[Archive]
    listed: list[str] | None  # The tensors' names, if there is an index.


def find_pickles(source: Source, variant: str | None, refusal: Exception) -> Pickles | None:
    """For a source that didn't open as a checkpoint. None if its name doesn't claim it to be such files, and
    that refusal should stand."""
    if not isinstance(source, str | bytes | os.PathLike):
        return None
    path: Path | None = Path(os.fsdecode(source))
    if path and (path.is_dir() or variant):
        is_unfinished = isinstance(refusal, SafetensorError) and refusal._is_cut_short
        path = None if is_unfinished else _model_in(path, variant)
    if path is None or path.suffix not in (".json", *_SUFFIXES) or not path.is_file():
        return None
    if path.suffix != ".json":
        archive = _archive_at(path)
        return Pickles([archive], None) if archive else None

    weight_map = _weight_map_in(open_file(path))
    names = [PurePosixPath(name) for name in dict.fromkeys(weight_map.values())]
    if not names or any(name.is_absolute() or ".." in name.parts for name in names):
        return None
    archives = [archive for name in names if (archive := _archive_at(path.parent / name))]
    return Pickles(archives, list(weight_map)) if len(archives) == len(names) else None


def _model_in(folder: Path, variant: str | None) -> Path | None:
    """A pickle never stands in for a checkpoint that failed to open, unless that is only its adapter."""
    tag = f".{variant}" if variant else ""
    checkpoints = [
        path.name
        for pattern in ("*.safetensors*", "*.gguf*")
        for path in folder.glob(pattern)
        if not variant or variant in path.name
    ]
    for name in _MODEL_NAMES:
        if any(name == _ADAPTER or not each.startswith(_ADAPTER) for each in checkpoints):
            return None
        for ending in f"{tag}.bin", f".bin.index{tag}.json", f"{tag}.bin.index.json":
            if (folder / (name + ending)).exists():
                return folder / (name + ending)
    return None


def _archive_at(path: Path) -> Archive | None:
    archive = _archive_in(open_file(path))
    try:
        # The library knows a Git LFS pointer, say, and a download that has its full size but isn't finished.
        _native.Checkpoint.open(os.fsencode(path), b"")
    except SafetensorError as error:
        if archive is None or error._is_cut_short:
            raise error from None
    return archive


def _archive_in(file: _native.File) -> Archive | None:
    start = file.read(0, min(file.size(), 32))
    if start.startswith(b"\x80") and _OLD_MAGIC in start:
        raise SafetensorError(
            printable(
                f"'{file.name()}' is in the form that PyTorch wrote before 1.6, which is no zip archive: "
                "load it with torch.load, and save it again"
            )
        )
    if not start.startswith(SIGNATURE):
        return None
    archive = Archive(file)
    if "constants.pkl" in archive:
        raise archive.refusal("is a TorchScript program, not weights: load it with torch.jit.load")
    return archive if "data.pkl" in archive else None


def _weight_map_in(file: _native.File) -> dict[str, str]:
    """Empty unless it is an index of pickles."""
    if file.size() <= _MOST_INDEX_BYTES:
        with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
            weight_map: dict[str, str] = json.loads(file.read(0, file.size()))["weight_map"]
            if all(name.endswith(_SUFFIXES) for name in weight_map.values()):
                return weight_map
    return {}
