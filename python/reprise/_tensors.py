"""Tensors as the library describes them, and other libraries' arrays as buffers to bind."""

import ctypes
import functools
import sys
from dataclasses import dataclass
from typing import Any, NamedTuple

import ml_dtypes  # noqa: F401  It teaches NumPy the names of bfloat16 and the 8-bit floats.
import numpy as np
from numpy.typing import NDArray

from reprise._c import Error, ffi, lib, text

Array = NDArray[Any]
# A NumPy array, or any tensor with __dlpack__, such as PyTorch's and CuPy's.
Tensor = Any


@dataclass(frozen=True)
class TensorInfo:
    """An input or an output. A model's open dimensions are names or None."""

    name: str
    dtype: str
    shape: tuple[Any, ...] | None
    data_dependent: bool = False  # The shape is a capacity, and each run has its real one.
    state: bool = False

    def __str__(self) -> str:
        return f"{self.name!r} ({self.dtype} {self.shape})"


def shape_of(tensor: Any) -> tuple[int, ...]:
    return tuple(tensor.dims[0 : tensor.rank])


def describe(info: Any) -> TensorInfo:
    name, dtype = text(info.tensor.name), text(lib.rp_dtype_name(info.tensor.type))
    return TensorInfo(name, dtype, shape_of(info.tensor), info.data_dependent, info.state >= 0)


@functools.cache
def numpy_type(dtype: str) -> np.dtype[Any]:
    if dtype in ("int2", "uint2", "int4", "uint4", "float4_e2m1fn"):
        raise Error(f"{dtype} is packed, which arrays are not: cast in the model", "unsupported")
    return np.dtype(dtype)


# DLPack's tensor, whose layout is fixed. A capsule from __dlpack__ points at one.
ffi.cdef("""typedef struct {
  char *data; int32_t device_type, device_id, ndim; uint8_t code, bits; uint16_t lanes;
  int64_t *shape, *strides; uint64_t byte_offset;
} DLTensor;""")
_open_capsule = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
DL_CPU, DL_CUDA, DL_PINNED = 1, 2, 3
DL_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
DL_FLOAT8 = ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
DL_TYPES = {6: "bool"} | {code: f"float8_{kind}" for code, kind in enumerate(DL_FLOAT8, 10)}


def gpu_of(tensor: Tensor) -> int | None:
    """The index of the CUDA device that holds the tensor, or None for the host."""
    if getattr(tensor, "is_cuda", False):  # PyTorch's own answer is the quicker.
        return int(tensor.get_device())
    if isinstance(tensor, np.ndarray) or not hasattr(tensor, "__dlpack_device__"):
        return None
    kind, index = tensor.__dlpack_device__()
    if kind not in (DL_CPU, DL_CUDA, DL_PINNED):
        raise Error(f"a tensor is on DLPack device type {int(kind)}, not the host or CUDA")
    return int(index) if kind == DL_CUDA else None


class Buffer(NamedTuple):
    data: Any
    dtype: str
    shape: tuple[int, ...]
    dense: bool
    strides: tuple[int, ...] | None  # In bytes.
    owner: object  # Keeps the memory alive.


def is_negated(tensor: Tensor) -> bool:
    """Whether PyTorch only remembers to negate it, as for `z.conj().imag`. DLPack drops that."""
    return hasattr(tensor, "is_neg") and tensor.is_neg()


def export(tensor: Tensor, stream: int | None) -> object:
    """On a GPU, what has been queued for the tensor so far comes before what `stream` gets next."""
    if getattr(tensor, "requires_grad", False):
        tensor = tensor.detach()
    return tensor.__dlpack__() if stream is None else tensor.__dlpack__(stream=stream)


def follow(tensor: Tensor, stream: int) -> None:
    """Puts what `stream` gets next behind the current stream of the tensor's library."""
    is_torch = getattr(tensor, "is_cuda", False)
    if not (is_torch and sys.modules["torch"].cuda.current_stream(tensor.get_device()).query()):
        export(tensor, stream)


def through_dlpack(tensor: Tensor, stream: int | None) -> Buffer:
    capsule = export(tensor, stream)
    t = ffi.cast("DLTensor *", _open_capsule(capsule, b"dltensor"))
    dtype = DL_TYPES.get(t.code) or f"{DL_KINDS.get(t.code, 'unknown')}{t.bits}"
    shape = tuple(t.shape[d] for d in range(t.ndim))
    strides = tuple(t.strides[d] * t.bits // 8 for d in range(t.ndim)) if t.strides else None
    dense, span = True, t.bits // 8
    for size, stride in zip(shape[::-1], (strides or ())[::-1], strict=False):
        dense, span = dense and (size == 1 or stride == span), span * size
    return Buffer(t.data + t.byte_offset, dtype, shape, dense or 0 in shape, strides, capsule)


def as_array(value: Tensor, info: TensorInfo) -> Array:
    """A host tensor as a NumPy array over the same memory, or a new one for a list or a number."""
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value)
    if not hasattr(value, "__dlpack__"):
        dtype = numpy_type(info.dtype)
        try:
            array = np.array(value, dtype)
        except (TypeError, ValueError, OverflowError) as error:
            raise Error(f"{info} cannot be made of that {type(value).__name__}: {error}") from None
        if dtype.kind in "biu" and not np.array_equal(array, value):
            raise Error(f"{info} cannot hold the values that it was given")
        return array
    buffer = through_dlpack(value.resolve_neg() if is_negated(value) else value, None)
    if 0 in buffer.shape:
        return np.empty(buffer.shape, buffer.dtype)
    return np.asarray(_Memory(buffer)).view(buffer.dtype)


class _Memory:
    def __init__(self, buffer: Buffer) -> None:
        self.owner = buffer.owner
        self.__array_interface__ = {
            "version": 3,
            "data": (int(ffi.cast("uintptr_t", buffer.data)), False),
            "typestr": f"|V{np.dtype(buffer.dtype).itemsize}",
            "shape": buffer.shape,
            "strides": buffer.strides,
        }


def require_fit(info: TensorInfo, dtype: str, shape: tuple[int, ...]) -> None:
    if dtype != info.dtype:
        raise Error(f"{info} was given {dtype}: convert it to {info.dtype}")
    if shape != info.shape:
        raise Error(f"{info} was given the shape {shape}")


def readable(value: Tensor, info: TensorInfo) -> Array:
    """The value as the library reads it: dense, aligned and in this machine's byte order."""
    array = as_array(value, info)
    require_fit(info, array.dtype.name, array.shape)
    array = np.asarray(array, numpy_type(info.dtype), order="C")
    return array.copy() if array.ctypes.data % 16 else array


def borrow(tensor: Tensor, info: TensorInfo, *, written: bool, stream: int | None) -> Buffer:
    """The tensor's own memory, or an error: to bind a copy would lose what is written to either."""
    if is_negated(tensor):
        raise Error(f"{info} cannot be bound to a negated view: call resolve_neg() first")
    if gpu_of(tensor) is not None:
        buffer = through_dlpack(tensor, stream)
    elif hasattr(tensor, "__dlpack__"):
        array = as_array(tensor, info)
        if written and not array.flags.writeable:
            raise Error(f"{info} is written by a run, and its array is read-only")
        dense = array.flags.c_contiguous and array.dtype.isnative
        data = ffi.cast("char *", array.ctypes.data)
        buffer = Buffer(data, array.dtype.name, array.shape, dense, None, array)
    else:
        raise Error(f"{info} can be bound to an array or a tensor, not a {type(tensor).__name__}")
    require_fit(info, buffer.dtype, buffer.shape)
    numpy_type(info.dtype)
    if not buffer.dense:
        raise Error(f"{info} needs a contiguous tensor in this machine's byte order")
    return buffer


def dense_on_gpu(tensor: Tensor) -> Tensor:
    """The tensor, or a copy if it is not dense and aligned to 16 bytes."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and isinstance(tensor, torch.Tensor):
        tensor = tensor.resolve_neg().contiguous()
        return tensor.clone() if tensor.data_ptr() % 16 else tensor
    if cupy and isinstance(tensor, cupy.ndarray):
        return tensor if tensor.flags.c_contiguous and not tensor.data.ptr % 16 else tensor.copy()
    return tensor


@functools.cache
def torch_type(dtype: np.dtype[Any]) -> Any:
    return getattr(sys.modules["torch"], dtype.name)


def empty_like(model: Tensor, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Tensor:
    """A new tensor of the same library as `model`, and on the same device."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and isinstance(model, torch.Tensor):
        return model.new_empty(shape, dtype=torch_type(dtype))
    if cupy and isinstance(model, cupy.ndarray):
        with model.device:
            return cupy.empty(shape, dtype)
    return np.empty(shape, dtype)


def as_torch(results: dict[str, Array]) -> dict[str, Tensor]:
    """NumPy arrays as PyTorch tensors over the same memory."""
    import torch

    def wrap(array: Array) -> Tensor:
        plain = array.view(f"i{array.itemsize}")  # PyTorch takes none of ml_dtypes' types.
        return torch.from_numpy(plain).view(torch_type(array.dtype))

    return {name: wrap(array) for name, array in results.items()}


def beside(model: Tensor, array: Array) -> Tensor:
    """The array in the library of `model`, and on its device."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and isinstance(model, torch.Tensor):
        return as_torch({"": array})[""].to(model.device)
    if cupy and isinstance(model, cupy.ndarray):
        with model.device:
            return cupy.asarray(array)
    return array
