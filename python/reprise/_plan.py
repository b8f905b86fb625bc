"""One program, recorded once against buffers and run again and again."""

import threading
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from reprise import _c
from reprise._c import Error, FilePath, check, ffi, lib
from reprise._device import Device
from reprise._engine import Engine, describe_program, engine_of
from reprise._tensors import Array, Tensor, numpy_type, readable, shape_of


class Plan:
    """An rp_plan. Tensors go by name, or by their number in I/O order.

    The plan owns the storage of the tensors that `bindings` leaves out: on a GPU in device memory
    or, with `pinned`, in host memory that is copied inside the replay. `stream` is a CUstream to
    run on, such as `torch.cuda.Stream().cuda_stream`. Calls from several threads take turns.
    """

    def __init__(
        self,
        engine: Engine | FilePath,
        bindings: Mapping[str | int, Tensor] | None = None,
        *,
        backend: str = "auto",
        device: int = 0,
        profile: int = 0,
        threads: int = 0,
        pinned: bool = False,
        stream: int | None = None,
        wait: str = "spin",
        direct: bool = False,
        whole_graph: bool = False,
    ) -> None:
        engine = engine_of(engine)
        found = engine._device_for(backend, device, profile)
        target = ffi.addressof(found.target)
        number = _c.result("size_t", lib.rp_engine_select, engine._handle, target, profile)
        info = lib.rp_engine_program(engine._handle, number)
        self.program, self._ports = describe_program(info), info.tensors
        self._tensors = self.program.inputs + self.program.outputs
        self._device = Device(found, stream)
        self.device = self._device.info
        self._lock = threading.Lock()
        self._submitted = 0  # The last ticket of a run that was not waited for at once.
        self._replaced: deque[tuple[int, object]] = deque()  # Buffers, and their last such run.
        given = ffi.new("rp_binding[]", len(self._tensors))
        for name, tensor in (bindings or {}).items():
            k = self.program.index(name)
            buffer, given[k] = self._device.binding(tensor, self._tensors[k], self._ports[k])
            self._device.hold(k, tensor, buffer)
        # With all tensors on the host no other stream matters, and the plan's own is the quickest.
        alone = pinned and stream is None and not self._device.foreign
        options = _c.options(
            "rp_plan_options",
            backend=found.target.backend,
            device=found.index,
            profile=profile,
            threads=threads,
            bindings=given,
            binding_count=len(given),
            placement=pinned or not self._device.is_gpu,
            stream=ffi.NULL if alone else self._device.stream,
            wait=_c.choose("WAIT", wait),
            direct=direct,
            whole_graph=whole_graph,
        )
        plan = _c.result("rp_plan *", lib.rp_plan_create, engine._handle, options)
        self._handle = _c.owned(plan, lib.rp_plan_destroy, engine, self._device, self._replaced)
        _c.working.add(self)

    def bind(self, name: str | int, tensor: Tensor) -> None:
        """Has later runs read or write the tensor's own memory, which has the same placement."""
        k = self.program.index(name)
        with self._lock:
            buffer, fields = self._device.binding(tensor, self._tensors[k], self._ports[k])
            check(lib.rp_plan_bind(self._handle, k, ffi.new("rp_binding *", fields)))
            if self._submitted:
                self._replaced.append((self._submitted, self._device.bound.get(k)))
            self._device.hold(k, tensor, buffer)
            while self._replaced and self._ended(self._replaced[0][0]):
                self._replaced.popleft()

    def upload(self, name: str | int, value: Tensor) -> None:
        """Copies a host value into an input, for later runs only."""
        k = self.program.index(name)
        data = ffi.from_buffer(readable(value, self._tensors[k]))
        with self._lock:
            held = self._device.bound.get(k)
            if held and isinstance(held.owner, np.ndarray) and not held.owner.flags.writeable:
                raise Error(f"{self._tensors[k]} is bound to a read-only array")
            check(lib.rp_plan_upload(self._handle, k, data, len(data)))

    def shape(self, name: str | int) -> tuple[int, ...]:
        """The real shape of a tensor after the latest run, for which it waits."""
        tensor = ffi.new("rp_tensor *")
        with self._lock:
            check(lib.rp_plan_shape(self._handle, self.program.index(name, output=True), tensor))
        return shape_of(tensor)

    def download(self, name: str | int) -> Array:
        """A copy of a tensor after the latest run, for which it waits."""
        k = self.program.index(name, output=True)
        array = np.empty(self.shape(k), numpy_type(self._tensors[k].dtype))
        with self._lock:
            check(lib.rp_plan_download(self._handle, k, ffi.from_buffer(array), array.nbytes))
        return array

    def run(self) -> None:
        """Submits and waits."""
        with self._lock:
            if self._device.foreign:
                self._device.order()
            status = lib.rp_plan_run(self._handle)
        if status:
            check(status)

    def submit(self, *, timed: bool = False) -> int:
        """Queues a run without blocking, and gives its ticket."""
        call = lib.rp_plan_submit_timed if timed else lib.rp_plan_submit
        with self._lock:
            self._device.order()
            self._submitted = int(_c.result("rp_ticket", call, self._handle))
            return self._submitted

    def _ended(self, ticket: int) -> bool:
        return bool(_c.result("bool", lib.rp_plan_is_complete, self._handle, ticket))

    def is_complete(self, ticket: int = 0) -> bool:
        """Whether that run, or else the latest, has ended."""
        with self._lock:
            return self._ended(ticket)

    def wait(self, ticket: int = 0) -> None:
        """Waits for that run, or else for all."""
        with self._lock:
            check(lib.rp_plan_wait(self._handle, ticket))

    def device_time(self, ticket: int = 0) -> float:
        """Waits for a timed run, and gives its microseconds on the device."""
        with self._lock:
            return float(_c.result("double", lib.rp_plan_device_time, self._handle, ticket))

    def reset_state(self) -> None:
        with self._lock:
            check(lib.rp_plan_reset_state(self._handle))

    def report(self) -> dict[str, Any]:
        with self._lock:
            return _c.report(lib.rp_plan_report, self._handle)

    def close(self) -> None:
        """Waits for all runs and releases the device's memory now, not when it is collected."""
        with self._lock:
            check(lib.rp_plan_reset(self._handle))
