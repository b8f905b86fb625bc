"""Engines, and the programs that they hold."""

import contextlib
import io
import mmap
import os
from dataclasses import dataclass
from typing import Any

from reprise import _c
from reprise._c import Error, FilePath, check, ffi, lib
from reprise._device import find_device, target_name
from reprise._tensors import TensorInfo, describe

MAGIC = b"\x89RPE"


@dataclass(frozen=True)
class Program:
    """What an engine holds for one target and one profile."""

    target: str
    profile: int
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    steps: int
    arena_bytes: int
    weight_bytes: int

    def index(self, tensor: str | int, *, output: bool = False) -> int:
        """The place of a tensor in I/O order. `output` decides if both sides have that name."""
        names = [info.name for info in self.inputs + self.outputs]
        if isinstance(tensor, int) and 0 <= tensor < len(names):
            return tensor
        if tensor not in names:
            raise Error(f"there is no tensor {tensor!r}, only {', '.join(map(repr, names))}")
        first = len(self.inputs)
        return names.index(str(tensor), first if output and tensor in names[first:] else 0)


def describe_program(info: Any) -> Program:
    tensors = [describe(info.tensors[i]) for i in range(info.input_count + info.output_count)]
    inputs, outputs = tensors[: info.input_count], tensors[info.input_count :]
    sizes = info.step_count, info.arena_bytes, info.weight_bytes
    return Program(target_name(info.target), info.profile, inputs, outputs, *sizes)


def paged(source: FilePath | bytes) -> Any:
    """The bytes in pages of their own, where the CPU can use weights in place.

    A mapping would change under a live executor when the file is overwritten.
    """
    try:
        with io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(0)
            pages = mmap.mmap(-1, max(size, 1), mmap.MAP_PRIVATE)
            with contextlib.suppress(OSError):
                pages.madvise(mmap.MADV_HUGEPAGE)
            return ffi.from_buffer(memoryview(pages)[: file.readinto(pages)])
    except OSError as error:
        raise Error(f"cannot read '{source!s}': {error}", "io") from error


def load_plugin(path: FilePath) -> None:
    """Registers the custom ops of a shared library, for all models and engines of this process."""
    check(lib.rp_plugin_load(_c.chars(os.fspath(path))))


class Engine:
    """An .rpe file, from a path or from its bytes. It pickles as its bytes."""

    def __init__(self, source: FilePath | bytes, companion: FilePath | bytes | None = None) -> None:
        self._data = paged(source)
        self._companion = None if companion is None else paged(companion)
        try:
            engine = _c.result("rp_engine *", lib.rp_engine_open_bytes, self._data, len(self._data))
        except Error as error:
            name = "" if isinstance(source, bytes) else f"'{source}': "
            raise Error(f"{name}{error}", error.status) from None
        self._handle = _c.owned(engine, lib.rp_engine_destroy, self._data, self._companion)
        if self._companion is not None:
            check(lib.rp_engine_add_companion_bytes(engine, self._companion, len(self._companion)))
        count = lib.rp_engine_program_count(engine)
        self.programs = [describe_program(lib.rp_engine_program(engine, i)) for i in range(count)]

    def __reduce__(self) -> tuple[Any, ...]:
        parts = (self._data, self._companion)
        return Engine, tuple(ffi.buffer(part)[:] for part in parts if part is not None)

    def report(self, program: int = 0) -> dict[str, Any]:
        return _c.report(lib.rp_engine_report, self._handle, program)

    def _device_for(self, backend: str, index: int, profile: int) -> Any:
        """Auto means the best device present that the engine has a program for."""
        device = find_device(backend, index)
        target, program = ffi.addressof(device.target), ffi.new("size_t *")
        if backend == "auto" and lib.rp_engine_select(self._handle, target, profile, program):
            has_cpu = any(program.target == "cpu" for program in self.programs)
            return find_device("cpu", 0) if has_cpu else device
        return device


def engine_of(source: Engine | FilePath | bytes) -> Engine:
    return source if isinstance(source, Engine) else Engine(source)


def is_engine(source: object) -> bool:
    """By its name or its first bytes, since scripts for trtexec give engines other endings."""
    if isinstance(source, bytes):
        return source.startswith(MAGIC)
    if not isinstance(source, str | os.PathLike):
        return False
    if os.fspath(source).lower().endswith(".rpe"):
        return True
    if not (os.path.isfile(source) and os.access(source, os.R_OK)):
        return False
    with open(source, "rb") as file:
        return file.read(len(MAGIC)) == MAGIC
