"""Loads what `torch.save` writes: PyTorch's restricted unpickler builds it, and we fill the storages."""

import contextlib
import inspect
import io
import itertools
import pickle
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._weights_only_unpickler import Unpickler

from ._archive import Archive
from ._errors import SafetensorError
from ._frameworks import Torch, name_of
from ._loading import Loading
from ._parts import Part, is_castable
from ._pickle_files import Pickles
from ._progress import Progress


def load_pickles(pickles: Pickles, loading: Loading, progress: Progress) -> Any:
    assert isinstance(loading.framework, Torch)
    shards = [_Shard(archive, loading.framework) for archive in pickles.archives]
    tensors = iter(
        loading.load([part for shard in shards for part in shard.parts], progress, could_stream=False)
    )
    loaded = [shard.build(list(itertools.islice(tensors, len(shard.parts)))) for shard in shards]
    if pickles.listed is None:
        return loaded[0]

    merged: dict[str, Any] = {}
    for archive, state in zip(pickles.archives, loaded, strict=True):
        if not isinstance(state, dict):
            raise archive.refusal(f"holds a {type(state).__name__}, but a shard must be a dict of tensors")
        if twice := merged.keys() & state.keys():
            raise archive.refusal(f"has {min(twice)!r}, as another shard does: they are of different saves")
        merged |= state
    if absent := [name for name in pickles.listed if name not in merged]:
        warnings.warn(
            f"The index lists {len(absent)} tensors that no shard has, such as {absent[0]!r}.", stacklevel=3
        )
    return merged


class _Shard:
    """One archive. Load its `parts`, which are its storages, and give their tensors to build()."""

    def __init__(self, archive: Archive, framework: Torch) -> None:
        self._archive, self._framework = archive, framework
        self._sizes: dict[str, int] = {}
        self._pickle = b""
        self.parts: list[Part] = []
        # These are rare, and need all of their bytes changed: PyTorch reads them itself.
        self._is_left_to_torch = archive.is_compressed()
        if self._is_left_to_torch:
            return
        extents = archive.extents()
        order = archive.file.read(*extents["byteorder"]) if "byteorder" in extents else b"little"
        self._is_left_to_torch = order != sys.byteorder.encode()
        if self._is_left_to_torch:
            return

        self._pickle = archive.file.read(*extents["data.pkl"])
        extents = {name[5:]: extent for name, extent in extents.items() if name.startswith("data/")}
        self._sizes = {key: size for key, (_, size) in extents.items()}
        self._dtypes = self._stored_dtypes() if framework.casts else {}
        for key, (offset, size) in extents.items():
            dtype = self._dtypes.get(key, torch.uint8)
            # With no sliceable dimension, it is aligned for any dtype.
            self.parts.append(
                Part(key, name_of(dtype), [size // dtype.itemsize], size, 0, archive.file, offset)
            )

    def build(self, tensors: list[torch.Tensor]) -> Any:
        device = self._framework.device
        if self._is_left_to_torch:
            with self._refusing():
                built = torch.load(self._archive.stream(), map_location=device, weights_only=True)
        else:
            by_key = dict(zip(self._sizes, tensors, strict=True))
            cast = {key: by_key[key].dtype for key in self._dtypes}
            built = self._unpickle(
                lambda key, dtype: (by_key[key].untyped_storage(), cast.get(key, dtype)), device
            )
        if self._framework.casts:
            _cast_the_rest(built, self._framework.cast_dtype(), set(), {})
        return built

    def _stored_dtypes(self) -> dict[str, torch.dtype]:
        """Only the pickle tells them, so it is first read without the storages. Where that can't be done, as
        for quantised tensors, there are none, and the tensors are cast afterwards."""
        dtypes: dict[str, torch.dtype] = {}

        def note(key: str, dtype: torch.dtype) -> tuple[Any, torch.dtype]:
            return torch.UntypedStorage(self._sizes[key], device="meta"), dtypes.setdefault(key, dtype)

        try:
            self._unpickle(note, torch.device("meta"))
        except SafetensorError:
            return {}
        return dtypes

    def _unpickle(
        self, storage_for: Callable[[str, torch.dtype], tuple[Any, torch.dtype]], device: torch.device
    ) -> Any:
        def persistent_load(saved_id: Any) -> Any:
            _, kind, key, _, count = saved_id
            dtype = torch.uint8 if kind is torch.UntypedStorage else kind.dtype
            if self._sizes.get(key) != count * dtype.itemsize:
                raise pickle.UnpicklingError(f"it has no storage {key!r} of {count * dtype.itemsize} bytes")
            storage, dtype = storage_for(key, dtype)
            return torch.storage.TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True)

        unpickler: Any = Unpickler(io.BytesIO(self._pickle), encoding="utf-8")
        unpickler.persistent_load = persistent_load
        with self._refusing(), _as_within_torch_load(device):
            return unpickler.load()

    @contextlib.contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except (MemoryError, OSError, torch.cuda.OutOfMemoryError):
            raise
        except Exception as error:  # A damaged pickle can raise anything.
            cause = repr(error)
            if self._pickle.startswith((b"\x80\x04", b"\x80\x05")):
                cause += f"; it has pickle protocol {self._pickle[1]}, so save it again with the default, 2"
            raise self._archive.refusal(f"can't be loaded as weights alone: {cause}") from error


@contextlib.contextmanager
def _as_within_torch_load(device: torch.device) -> Iterator[None]:
    """Tensors with no storage of their own ask for the device, and sparse ones are checked at the end."""
    state: Any = getattr(torch.serialization, "_serialization_tls", None) or torch._utils._thread_local_state
    state.map_location = device
    try:
        yield
        if device.type != "meta":
            validate: Any = torch._utils._validate_loaded_sparse_tensors
            validate(**dict.fromkeys(inspect.signature(validate).parameters.keys() & {"weights_only"}, True))
    finally:
        state.map_location = None
        torch._utils._sparse_tensors_to_validate.clear()


def _cast_the_rest(built: Any, dtype: torch.dtype, seen: set[int], cast: dict[Any, torch.Tensor]) -> None:
    """Casts the tensors whose storages had no dtype, as those of 8-bit floats don't, or that PyTorch read.
    `cast` has the storages that are done, so that views go on sharing them."""
    if id(built) in seen:
        return
    seen.add(id(built))
    if isinstance(built, dict | list | tuple | set):
        for member in built.values() if isinstance(built, dict) else built:
            _cast_the_rest(member, dtype, seen, cast)
    elif isinstance(built, torch.Tensor) and built.dtype != dtype and is_castable(name_of(built.dtype)):
        old = built.data
        if type(old) is not torch.Tensor or old.layout != torch.strided:
            built.data = old.to(dtype)
            return
        key = old.untyped_storage()._cdata, old.dtype
        if key not in cast:
            cast[key] = old.as_strided([old.untyped_storage().nbytes() // old.element_size()], [1], 0).to(
                dtype
            )
        built.data = cast[key].as_strided(old.shape, old.stride(), old.storage_offset())
