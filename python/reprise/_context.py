"""Any shape on demand: an rp_context that is called like a function."""

import math
import threading
from collections.abc import Mapping, Sequence
from functools import partial
from numbers import Integral
from typing import Any, cast

import numpy as np

from reprise import _c
from reprise._c import Error, FilePath, check, ffi, lib, text
from reprise._cache import Cache
from reprise._device import Device, find_device
from reprise._engine import Engine, is_engine
from reprise._model import Model, Profile, Proto, Shapes, listed, names_of, profile_of, states_of
from reprise._tensors import (
    Tensor,
    TensorInfo,
    as_array,
    as_torch,
    beside,
    dense_on_gpu,
    empty_like,
    follow,
    gpu_of,
    numpy_type,
    readable,
    shape_of,
)

HOST, DEVICE = lib.RP_LOCATION_HOST, lib.RP_LOCATION_DEVICE
ADDRESS = ffi.typeof("void *")
FORM = slice(ffi.offsetof("rp_tensor", "type"), ffi.offsetof("rp_tensor", "data"))


class Port:
    """An input or an output, with what its last call found out: most calls repeat that."""

    def __init__(self, index: int, info: TensorInfo) -> None:
        self.index, self.info, self.name = index, info, info.name
        self.tensor, self.counted = ffi.new("rp_tensor *"), ffi.new("bool *")
        self.memory = ffi.buffer(self.tensor)
        self.form = b""
        self.shape: tuple[int, ...] = ()
        self.dtype: Any = None
        self.torch_dtype: object = None

    def reshape(self, shape: tuple[int, ...]) -> TensorInfo:
        if len(shape) > lib.RP_MAX_RANK:
            raise Error(f"{self.info} was given over {lib.RP_MAX_RANK} dimensions")
        self.tensor.rank, self.tensor.dims, self.shape = len(shape), shape, shape
        return TensorInfo(self.name, self.info.dtype, shape)

    def describe(self) -> tuple[int, ...]:
        """Takes the type and the shape that the library has written."""
        if (form := self.memory[FORM]) != self.form:
            self.dtype = numpy_type(text(lib.rp_dtype_name(self.tensor.type)))
            self.form, self.shape = form, shape_of(self.tensor)
        return self.shape


class Arena:
    """Device memory for contexts with `allocation="user_managed"`, whose calls take turns."""

    def __init__(self, device: Device, size: int) -> None:
        where = lib.RP_PLACEMENT_DEVICE
        data = _c.result("void *", lib.rp_device_allocate, device.handle, where, max(size, 1))
        self._data = _c.owned(data, partial(lib.rp_device_free, device.handle, where))
        self.size, self._lock = size, threading.Lock()


class Context:
    """Call it with the inputs, by name or in order, and get the outputs by name.

    An engine takes the shapes of its profiles. So does a model, which with none takes any shape.
    Results are tensors of the inputs' library, on their device. Calls from several threads take
    turns. The settings from `specialize` on are those of rp_runtime_config, and `settings`
    reads all back.

    State stays in the context, and is among neither its inputs nor its outputs.
    """

    def __init__(
        self,
        source: Model | Engine | FilePath | bytes | Proto,
        *,
        backend: str = "auto",
        device: int = 0,
        threads: int = 0,
        precision: str = "fp32",
        wide: Sequence[str] = (),
        shapes: Shapes | None = None,
        profiles: Sequence[Profile] = (),
        states: Mapping[str, str] | None = None,
        capacity: int = 0,
        specialize: str = "lazy",
        graph: str = "whole",
        allocation: str = "static",
        wait: str = "spin",
        cache: Cache | None = None,
        plan_bytes: int | None = None,
        weight_budget: int = 0,
    ) -> None:
        self.settings = {k: v for k, v in locals().items() if k not in ("self", "source")}
        if not isinstance(source, Model | Engine):
            source = Engine(cast(FilePath, source)) if is_engine(source) else Model(source)
        self.source = source
        if isinstance(source, Model):
            found, model = find_device(backend, device), source
            each = _c.array("rp_profile", [profile_of(model, p, {}) for p in listed(profiles)])
            options = _c.options(
                "rp_build_options",
                precision=_c.choose("PRECISION", precision),
                wide=(names := names_of(wide)),
                wide_count=len(names),
                inputs=(given := model._tensors(shapes or {}, {})),
                input_count=len(given),
                profiles=each,
                profile_count=len(each),
                states=(kept := states_of(states, capacity)),
                state_count=len(kept),
            )
            create = partial(lib.rp_context_create_for_model, model._handle, options)
        elif precision != "fp32" or wide or shapes or profiles or states:
            raise Error(
                "an engine is built already: give precision, wide, shapes, profiles and states to "
                "`build`"
            )
        else:
            found, model = source._device_for(backend, device, 0), Model(source)
            create = partial(lib.rp_context_create, source._handle)
        self._device, self.metadata = Device(found, None), model.metadata
        self.device = self._device.info
        config = configured(
            backend=found.target.backend,
            device=found.index,
            threads=threads,
            specialization=_c.choose("SPECIALIZE", specialize),
            graph=_c.choose("GRAPH", graph),
            allocation=_c.choose("ALLOCATION", allocation),
            wait=_c.choose("WAIT", wait),
            plan_bytes=plan_bytes,
            weight_budget=weight_budget,
        )
        check(lib.rp_runtime_config_set_stream(config, self._device.stream))
        check(lib.rp_runtime_config_set_cache(config, cache._handle if cache else ffi.NULL))
        context = _c.result("rp_context *", create, config)
        self._handle = _c.owned(context, lib.rp_context_destroy, source, cache, self._device)
        inputs, outputs = (
            [Port(k, info) for k, info in enumerate(side)] for side in (model.inputs, model.outputs)
        )
        self._states = {
            port.name: (port, outputs[k])
            for port in inputs
            if (k := lib.rp_context_state(context, port.index)) >= 0
        }
        ends = [port for pair in self._states.values() for port in pair]
        self._inputs = [port for port in inputs if port not in ends]
        self._outputs = [port for port in outputs if port not in ends]
        self.inputs = [port.info for port in self._inputs]
        self.outputs = [port.info for port in self._outputs]
        self._lock = threading.Lock()
        self._arena: Arena | None = None
        _c.working.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Context, **self.settings), (self.source,)

    def __call__(self, /, *ordered: Tensor, **named: Tensor) -> dict[str, Tensor]:
        if len(ordered) + len(named) != len(self._inputs):
            raise self._mismatch(ordered, named)
        held, results = [], {}
        gpu = torch = None  # The first input that is on the GPU, and one of PyTorch's.
        with self._lock:
            handle = self._open()
            for k, port in enumerate(self._inputs):
                value = ordered[k] if k < len(ordered) else named.get(port.name)
                where = HOST
                if (
                    type(value) is np.ndarray
                    and value.dtype is port.dtype
                    and value.shape == port.shape
                    and value.flags.c_contiguous
                ):
                    data = ffi.from_buffer(value)
                elif value is None:
                    raise self._mismatch(ordered, named)
                elif gpu_of(value) is None:
                    torch = value if hasattr(value, "new_empty") else torch
                    data = self._from_host(port, value)
                else:
                    gpu, where = value if gpu is None else gpu, DEVICE
                    data = self._from_gpu(port, value, gpu)
                port.tensor.data = data
                held.append(data)
                if status := lib.rp_context_set_input(handle, port.index, port.tensor, where):
                    check(status)
            counted = []
            for port in self._outputs:
                results[port.name], data = self._new_output(port, gpu)
                held.append(data)
                if data is None or port.counted[0]:
                    counted.append(port)
            if gpu is not None:
                follow(gpu, self._device.stream_number)
            if status := lib.rp_context_run(handle):
                check(status)
            for port in counted:
                results[port.name] = self._filled(port, results[port.name], gpu)
        return results if torch is None or gpu is not None else as_torch(results)

    def _open(self) -> Any:
        if self._handle is None:
            raise Error("the context is closed", "state")
        return self._handle

    def close(self) -> None:
        """Stops any compilation and releases the device's memory now, not when it is collected."""
        with self._lock:
            self._handle = None

    def _mismatch(self, ordered: Sequence[Tensor], named: dict[str, Tensor]) -> Error:
        given = [f"{len(ordered)} in order"] * bool(ordered) + list(map(repr, named))
        wanted = ", ".join(map(str, self.inputs)) or "none"
        return Error(f"the inputs are {wanted}, but it was given {', '.join(given) or 'none'}")

    def _from_host(self, port: Port, value: Tensor) -> Any:
        array = as_array(value, port.info)
        array = readable(array, port.reshape(array.shape))
        port.dtype = array.dtype
        return ffi.from_buffer(array)

    def _from_gpu(self, port: Port, value: Tensor, first: Tensor) -> Any:
        """PyTorch's DLPack is slow, so a tensor just like the last one is asked for its address."""
        if (
            type(value) is type(first)
            and value.dtype is port.torch_dtype
            and value.shape == port.shape
            and value.is_contiguous()
            and not value.is_neg()
            and value.get_device() == self.device.index
            and not (address := value.data_ptr()) % 16
        ):
            return ffi.cast(ADDRESS, address)
        buffer = self._device.borrow(dense_on_gpu(value), port.reshape(tuple(value.shape)), False)
        port.torch_dtype = value.dtype if hasattr(value, "data_ptr") else None
        return _c.holding(buffer.data, buffer)

    def _new_output(self, port: Port, like: Tensor) -> tuple[Tensor, Any]:
        """Storage that this run alone writes, on the GPU if `like` is. None if it has no bound."""
        handle, k = self._handle, port.index
        if status := lib.rp_context_output_bound(handle, k, port.tensor, port.counted):
            if status != lib.RP_ERROR_UNSUPPORTED:
                check(status)
            check(lib.rp_context_set_output(handle, k, ffi.NULL, 0, HOST))
            return None, None  # If the model cannot run at all, the run says why.
        shape = port.describe()
        result = (
            np.empty(shape, port.dtype) if like is None else empty_like(like, port.dtype, shape)
        )
        if type(result) is np.ndarray:
            data, where = ffi.from_buffer(result), HOST
        elif hasattr(result, "data_ptr"):
            data, where = ffi.cast(ADDRESS, result.data_ptr()), DEVICE
        else:
            info = TensorInfo(port.name, text(lib.rp_dtype_name(port.tensor.type)), shape)
            data, where = self._device.borrow(result, info, True).data, DEVICE
        if status := lib.rp_context_set_output(handle, k, data, result.nbytes, where):
            check(status)
        return result, data

    def _filled(self, port: Port, storage: Tensor, like: Tensor) -> Tensor:
        """An output whose size only the run could tell."""
        check(lib.rp_context_output(self._handle, port.index, port.tensor))
        shape = port.describe()
        count = math.prod(shape)
        if storage is not None and like is not None:
            return storage.reshape(-1)[:count].reshape(shape)
        memory = ffi.buffer(port.tensor.data, count * port.dtype.itemsize) if count else b""
        return beside(like, np.frombuffer(memory, port.dtype).reshape(shape).copy())

    def state(self) -> dict[str, Tensor]:
        """A copy of what the last call left, by the names of the model's inputs."""
        with self._lock:
            self._open()
            return {name: self._filled(end, None, None) for name, (_, end) in self._states.items()}

    def reset_state(self, /, **values: Tensor) -> None:
        """Zeroes all state, and then gives these their values."""
        if unknown := values.keys() - self._states.keys():
            raise Error(f"the model has no state {min(unknown)!r}")
        with self._lock:
            check(lib.rp_context_reset_state(handle := self._open()))
            for name, value in values.items():
                port = self._states[name][0]
                on_gpu = gpu_of(value) is not None
                data = (
                    self._from_gpu(port, value, value) if on_gpu else self._from_host(port, value)
                )
                if on_gpu:
                    follow(value, self._device.stream_number)
                port.tensor.data = data
                where = DEVICE if on_gpu else HOST
                check(lib.rp_context_set_input(handle, port.index, port.tensor, where))

    def _suppose(self, shapes: Shapes) -> Any:
        """Sets the inputs to these shapes, or else to their declared ones, with no data."""
        if unknown := shapes.keys() - {port.name for port in self._inputs}:
            raise Error(f"the model has no input {min(unknown)!r}")
        handle = self._open()
        for port in self._inputs:
            shape = shapes.get(port.name, port.info.shape)
            if shape is None or not all(isinstance(size, Integral) for size in shape):
                raise Error(f"{port.info} needs a shape")
            port.reshape(tuple(map(int, shape)))
            port.tensor.data = ffi.NULL
            check(lib.rp_context_set_input(handle, port.index, port.tensor, HOST))
        return handle

    def output_bounds(self, shapes: Shapes | None = None) -> dict[str, tuple[int, ...]]:
        """The outputs' shapes for inputs of these, or upper bounds where they depend on data."""
        bounds = {}
        with self._lock:
            handle = self._suppose(shapes or {})
            for port in self._outputs:
                check(lib.rp_context_output_bound(handle, port.index, port.tensor, ffi.NULL))
                bounds[port.name] = port.describe()
        return bounds

    def arena_bytes(self, profile: int | Shapes | None = None) -> int:
        """What a profile needs, or inputs of these shapes, or else the largest profile."""
        with self._lock:
            if isinstance(profile, Mapping):
                handle, which = self._suppose(profile), lib.RP_CURRENT_SHAPES
            else:
                handle, which = self._open(), lib.RP_ALL_PROFILES if profile is None else profile
            return int(_c.result("size_t", lib.rp_context_arena_bytes, handle, which))

    def new_arena(self, size: int | None = None) -> Arena:
        return Arena(self._device, self.arena_bytes() if size is None else size)

    def set_arena(self, arena: Arena) -> None:
        """Call it before any other thread uses the context."""
        check(lib.rp_context_set_arena(self._handle, arena._data, arena.size))
        self._arena, self._lock = arena, arena._lock

    def wait_pending(self) -> None:
        """Returns when each recent shape has its specialised kernels."""
        with self._lock:
            check(lib.rp_context_wait_pending(self._open()))

    def last_run(self) -> dict[str, Any]:
        """The fields of rp_run_info, such as `specialized` and the `reason` for a fallback."""
        info = ffi.new("rp_run_info *")
        with self._lock:
            check(lib.rp_context_last_run(self._open(), info))
            return _c.fields(info[0]) | {"reason": text(info.reason)}

    def report(self) -> dict[str, Any]:
        """Of the context, and of the program that served the last call."""
        with self._lock:
            return _c.report(lib.rp_context_report, self._open())


def configured(**settings: int | None) -> Any:
    config = _c.result("rp_runtime_config *", lib.rp_runtime_config_create)
    config = _c.owned(config, lib.rp_runtime_config_destroy)
    for key, value in settings.items():
        if value is not None:
            check(lib.rp_runtime_config_set(config, _c.choose("CONFIG", key), value))
    return config


def load(source: FilePath | bytes | Proto, **options: Any) -> Context:
    """A context for a model or an engine. The options are those of `Context`."""
    return Context(source, **options)
