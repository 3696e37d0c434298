"""Makes each framework's tensors from loaded memory. A framework is imported only when it is asked for."""

import abc
import contextlib
import importlib
import math
from typing import Any

from ._errors import BadIndexType, SafetensorError
from ._parts import DTYPES, Part, is_castable

# Frameworks that copy from a NumPy array: the module, and its function.
_CONVERTERS = {
    "tf": ("tensorflow", "convert_to_tensor"),
    "tensorflow": ("tensorflow", "convert_to_tensor"),
    "jax": ("jax.numpy", "array"),
    "flax": ("jax.numpy", "array"),
    "mlx": ("mlx.core", "array"),
    "paddle": ("paddle", "to_tensor"),
}


class Framework(abc.ABC):
    """A framework, with the device and the dtype that the caller wants its tensors in."""

    keeps_memory: bool  # Whether its tensors may stay in the host memory that they were loaded into.
    ends_on_host = True
    needs_bytes = True  # False on PyTorch's "meta" device.
    is_on_nvidia = False
    memory_errors: tuple[type[Exception], ...] = (MemoryError,)
    _cast: tuple[str, int] | None = None  # The dtype's name, and the bytes in an element.

    def _cast_to(self, dtype: Any, name: str) -> None:
        if not is_castable(name):
            raise TypeError(f"dtype is {name}: give a floating-point type, since only such tensors are cast")
        self._cast = name, dtype.itemsize

    @property
    def casts(self) -> bool:
        return self._cast is not None

    def result_for(self, part: Part) -> Part:
        """The dtype and the size that the caller gets. It is `part` itself unless that is to be cast."""
        if self._cast is None or part.dtype == self._cast[0] or not is_castable(part.dtype):
            return part
        return part._replace(dtype=self._cast[0], size=math.prod(part.shape) * self._cast[1])

    @abc.abstractmethod
    def dtype(self, part: Part) -> Any: ...

    @abc.abstractmethod
    def view(self, memory: Any, part: Part) -> Any:
        """A tensor on the host in that writable buffer, with no copy."""

    @abc.abstractmethod
    def empty(self, part: Part) -> Any:
        """An unfilled tensor on the device, or a NumPy array."""

    @abc.abstractmethod
    def copy(self, source: Any, target: Any) -> None:
        """With the framework's own cast."""

    @abc.abstractmethod
    def finish(self, tensor: Any) -> Any:
        """The tensor on the device and in the framework that the caller asked for."""

    @abc.abstractmethod
    def compact(self, view: Any) -> Any:
        """A contiguous copy."""

    @abc.abstractmethod
    def positions(self, term: Any) -> tuple[list[Any], list[int] | None]:
        """Makes arrays of int64, one for each dimension, from a list or an array in an index. If that is a
        mask, it also gives the mask's shape."""

    @abc.abstractmethod
    def arange(self, count: int) -> Any: ...


def _no_index(kind: object) -> BadIndexType:
    return BadIndexType(
        f"an index can't hold {kind}: use integers, slices, None, ..., or arrays of integers or bools"
    )


class Torch(Framework):
    def __init__(self, device: Any, dtype: Any = None) -> None:
        self.torch = torch = importlib.import_module("torch")
        try:
            # As in safetensors, a bare "cuda" is the first GPU, not the current one.
            self.device = torch.device("cpu" if device is None else "cuda:0" if device == "cuda" else device)
        except (RuntimeError, TypeError) as error:
            raise SafetensorError(f"device {device!r} is invalid") from error
        self.keeps_memory = self.ends_on_host = self.device.type == "cpu"
        self.needs_bytes = self.device.type != "meta"
        self.is_on_nvidia = is_nvidia(self.device)
        self.memory_errors = MemoryError, torch.cuda.OutOfMemoryError
        if dtype is not None:
            found = getattr(torch, dtype, None) if isinstance(dtype, str) else dtype
            if not isinstance(found, torch.dtype):
                raise TypeError(f"dtype is {dtype!r}: give one of PyTorch's, such as torch.bfloat16")
            self._cast_to(found, name_of(found))

    def dtype(self, part: Part) -> Any:
        if (dtype := getattr(self.torch, part.dtype, None)) is None:
            raise SafetensorError(f"this PyTorch has no {part.dtype}, for {part.name!r}: upgrade it")
        return dtype

    def cast_dtype(self) -> Any:
        return self._cast and getattr(self.torch, self._cast[0])

    def view(self, memory: Any, part: Part) -> Any:
        if part.size == 0:
            return self.torch.empty(part.shape, dtype=self.dtype(part), device="cpu")
        flat = self.torch.frombuffer(memory, dtype=self.dtype(part))
        return flat if len(part.shape) == 1 else flat.view(part.shape)

    def empty(self, part: Part) -> Any:
        return self.torch.empty(part.shape, dtype=self.dtype(part), device=self.device)

    def copy(self, source: Any, target: Any) -> None:
        target.copy_(self._used_here(source))

    def finish(self, tensor: Any) -> Any:
        return tensor if self.keeps_memory else self._used_here(tensor).to(self.device)

    def _used_here(self, tensor: Any) -> Any:
        """A tensor that was read ahead may be another stream's, which could reuse its memory too soon."""
        if tensor.is_cuda:
            tensor.record_stream(self.torch.cuda.current_stream(tensor.device))
        return tensor

    def compact(self, view: Any) -> Any:
        return view.clone(memory_format=self.torch.contiguous_format)

    def positions(self, term: Any) -> tuple[list[Any], list[int] | None]:
        torch = self.torch
        try:
            array = torch.as_tensor(term, device="cpu")
        except (RuntimeError, TypeError, ValueError) as error:
            raise _no_index(f"that {type(term).__name__}") from error
        if array.dtype in (torch.bool, torch.uint8):
            return list(array.nonzero(as_tuple=True)), list(array.shape)
        if array.numel() and (array.is_floating_point() or array.is_complex()):
            raise _no_index("numbers that aren't integers")
        return [array.long()], None

    def arange(self, count: int) -> Any:
        return self.torch.arange(count, device="cpu")


def is_nvidia(torch_device: Any) -> bool:
    """PyTorch's build for AMD calls its GPUs "cuda" too."""
    return torch_device.type == "cuda" and importlib.import_module("torch").version.hip is None


def name_of(torch_dtype: Any) -> str:
    return str(torch_dtype).removeprefix("torch.")


class Numpy(Framework):
    def __init__(self, converter: tuple[str, str] | None, dtype: Any) -> None:
        self.numpy = importlib.import_module("numpy")
        self.convert = converter and getattr(importlib.import_module(converter[0]), converter[1])
        self.keeps_memory = converter is None
        if dtype is not None:
            found = self._dtype_named(dtype, "dtype=") if isinstance(dtype, str) else self.numpy.dtype(dtype)
            self._cast_to(found, found.name)

    def dtype(self, part: Part) -> Any:
        return self._dtype_named(part.dtype, part.name)

    def _dtype_named(self, name: str, user: str) -> Any:
        with contextlib.suppress(TypeError):
            return self.numpy.dtype(name)
        if name not in DTYPES.values():
            raise TypeError(
                f"NumPy has no {name!r}, for {user!r}: name a type as NumPy does, such as 'float16'"
            )
        try:
            return self.numpy.dtype(getattr(importlib.import_module("ml_dtypes"), name))
        except (ImportError, AttributeError) as error:
            remedy = (
                "use PyTorch" if isinstance(error, AttributeError) else "install ml_dtypes, or use PyTorch"
            )
            raise TypeError(f"NumPy has no {name}, for {user!r}: {remedy}") from error

    def view(self, memory: Any, part: Part) -> Any:
        if part.size == 0:
            return self.empty(part)
        return self.numpy.frombuffer(memory, self.dtype(part)).reshape(part.shape)

    def empty(self, part: Part) -> Any:
        return self.numpy.empty(part.shape, self.dtype(part))

    def copy(self, source: Any, target: Any) -> None:
        self.numpy.copyto(target, source, casting="unsafe")

    def finish(self, tensor: Any) -> Any:
        return self.convert(tensor) if self.convert else tensor

    def compact(self, view: Any) -> Any:
        return view.copy()

    def positions(self, term: Any) -> tuple[list[Any], list[int] | None]:
        try:
            array = self.numpy.asarray(term)
        except ValueError as error:
            raise _no_index(f"that {type(term).__name__}") from error
        if array.dtype.kind == "b":
            return list(array.nonzero()), list(array.shape)
        if array.size and array.dtype.kind not in "iu":
            raise _no_index(array.dtype)
        return [array.astype("int64")], None

    def arange(self, count: int) -> Any:
        return self.numpy.arange(count)


def framework_for(name: str, device: Any, dtype: Any = None) -> Framework:
    if name in ("pt", "torch", "pytorch"):
        return Torch(device, dtype)
    if name not in ("np", "numpy", *_CONVERTERS):
        raise SafetensorError(
            f"framework {name!r} is invalid: use 'pt', 'numpy', 'tf', 'flax', 'mlx' or 'paddle'"
        )
    if device not in ("cpu", None):
        raise SafetensorError(f"device {device!r} is not supported for framework {name!r}: use 'cpu'")
    return Numpy(_CONVERTERS.get(name), dtype)
