"""Makes each framework's tensors from loaded memory. A framework is imported only when it is asked for."""

import contextlib
import importlib
from typing import Any, Protocol

from . import _native
from ._errors import SafetensorError
from ._parts import Part

# Frameworks that copy from a NumPy array: the module, and its function.
_CONVERTERS = {
    "tf": ("tensorflow", "convert_to_tensor"),
    "tensorflow": ("tensorflow", "convert_to_tensor"),
    "jax": ("jax.numpy", "array"),
    "flax": ("jax.numpy", "array"),
    "mlx": ("mlx.core", "array"),
    "paddle": ("paddle", "to_tensor"),
}


class Framework(Protocol):
    keeps_memory: bool  # Whether its tensors stay in the memory that they were loaded into.

    def dtype(self, part: Part) -> Any: ...

    def view(self, memory: _native.Memory, part: Part) -> Any:
        """A tensor on the host, with no copy."""

    def finish(self, tensor: Any) -> Any:
        """The tensor that the caller asked for."""


class Torch:
    def __init__(self, device: Any) -> None:
        self.torch = importlib.import_module("torch")
        try:
            # As in safetensors, a bare "cuda" is the first GPU, not the current one.
            self.device = self.torch.device("cuda:0" if device == "cuda" else device)
        except (RuntimeError, TypeError) as error:
            raise SafetensorError(f"device {device!r} is invalid") from error
        self.keeps_memory = self.device.type == "cpu"

    def dtype(self, part: Part) -> Any:
        if not hasattr(self.torch, part.dtype):
            raise SafetensorError(f"this PyTorch has no {part.dtype}, for {part.name!r}: upgrade it")
        return getattr(self.torch, part.dtype)

    def empty(self, part: Part, device: Any) -> Any:
        return self.torch.empty(part.shape, dtype=self.dtype(part), device=device)

    def view(self, memory: _native.Memory, part: Part) -> Any:
        if part.size == 0:
            return self.empty(part, "cpu")
        return self.torch.frombuffer(memory, dtype=self.dtype(part)).view(part.shape)

    def finish(self, tensor: Any) -> Any:
        return tensor if self.keeps_memory else tensor.to(self.device)


class Numpy:
    def __init__(self, converter: tuple[str, str] | None) -> None:
        self.numpy = importlib.import_module("numpy")
        self.convert = converter and getattr(importlib.import_module(converter[0]), converter[1])
        self.keeps_memory = converter is None

    def dtype(self, part: Part) -> Any:
        with contextlib.suppress(TypeError):
            return self.numpy.dtype(part.dtype)
        try:
            return self.numpy.dtype(getattr(importlib.import_module("ml_dtypes"), part.dtype))
        except (ImportError, AttributeError) as error:
            remedy = (
                "use PyTorch" if isinstance(error, AttributeError) else "install ml_dtypes, or use PyTorch"
            )
            raise TypeError(f"NumPy has no {part.dtype}, for {part.name!r}: {remedy}") from error

    def view(self, memory: _native.Memory, part: Part) -> Any:
        if part.size == 0:
            return self.numpy.empty(part.shape, self.dtype(part))
        return self.numpy.frombuffer(memory, self.dtype(part)).reshape(part.shape)

    def finish(self, tensor: Any) -> Any:
        return self.convert(tensor) if self.convert else tensor


def framework_for(name: str, device: Any) -> Framework:
    device = "cpu" if device is None else device
    if name in ("pt", "torch", "pytorch"):
        return Torch(device)
    if name not in ("np", "numpy", *_CONVERTERS):
        raise SafetensorError(
            f"framework {name!r} is invalid: use 'pt', 'numpy', 'tf', 'flax', 'mlx' or 'paddle'"
        )
    if device != "cpu":
        raise SafetensorError(f"device {device!r} is not supported for framework {name!r}: use 'cpu'")
    return Numpy(_CONVERTERS.get(name))
