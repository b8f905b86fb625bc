"""A fixed set of profiles behind a one-way lifecycle and a fault latch."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NoReturn

from reprise import _c
from reprise._c import Error, FilePath, check, ffi, lib, text
from reprise._device import Device
from reprise._engine import Engine, Program, describe_program, engine_of
from reprise._tensors import Tensor, shape_of

RUN_NUMBER, LATE = ffi.typeof("uint64_t *"), lib.RP_ERROR_LATE
# A first look-up takes cffi's lock, which the collector may have interrupted, so `finish` has none.
BUSY, DEINITIALIZE = lib.RP_ERROR_BUSY, lib.rp_executor_deinitialize
WAIT, DESTROY = lib.rp_executor_wait, lib.rp_executor_destroy


class Faults:
    """An rp_faults, which executors may share. Once it is fatal, none of them runs again."""

    def __init__(self) -> None:
        self._handle = _c.owned(
            _c.result("rp_faults *", lib.rp_faults_create), lib.rp_faults_destroy
        )

    @property
    def is_fatal(self) -> bool:
        return bool(lib.rp_faults_is_fatal(self._handle))

    def report(self, message: str, *, fatal: bool) -> None:
        """Enters a fault of the application's own."""
        lib.rp_faults_report(self._handle, fatal, lib.RP_ERROR_FAULT, _c.chars(message))

    def _fault(self, call: Any) -> Error | None:
        fault = ffi.new("rp_fault *")
        found = call(self._handle, fault)
        return Error(text(fault.message), _c.status_name(fault.status)) if found else None

    def cause(self) -> Error | None:
        """The first fatal fault."""
        return self._fault(lib.rp_faults_cause)

    def take(self) -> Error | None:
        """Removes and gives the oldest recoverable fault. A record that overflows is fatal."""
        return self._fault(lib.rp_faults_take)


def finish(is_open: list[bool], executor: Any) -> None:
    """Waits out a late run, which still uses the buffers. A closed executor is only destroyed."""
    if is_open and DEINITIALIZE(executor) == BUSY:
        WAIT(executor, 0, ffi.NULL)
        DEINITIALIZE(executor)
    DESTROY(executor)


class Executor:
    """An rp_executor, loaded and initialized. Bind and warm up each profile, seal, execute."""

    def __init__(
        self,
        engine: Engine | FilePath,
        *,
        faults: Faults | None = None,
        profiles: Sequence[int] = (),
        backend: str = "auto",
        device: int = 0,
        threads: int = 0,
        stream: int | None = None,
        wait: str = "spin",
        direct: bool = False,
        allowed_plugins: Sequence[str] = (),
        hang_limit_ns: int = 0,
    ) -> None:
        self.faults = faults or Faults()
        engine = engine_of(engine)
        found = engine._device_for(backend, device, profiles[0] if profiles else 0)
        self._device = Device(found, stream)
        self.device = self._device.info
        options = _c.options(
            "rp_executor_options",
            faults=self.faults._handle,
            backend=found.target.backend,
            device=found.index,
            threads=threads,
            wait=_c.choose("WAIT", wait),
            hang_limit_ns=hang_limit_ns,
        )
        self._streams: list[Any] = []
        self._is_open = [True]
        executor = _c.result("rp_executor *", lib.rp_executor_create, options)
        borrowed = engine, self.faults, self._device, self._streams
        self._handle = _c.owned(executor, partial(finish, self._is_open), *borrowed)
        check(lib.rp_executor_load_modules(executor))
        admitted, companion = ffi.new("uint32_t[]", list(profiles)), engine._companion
        allowed = _c.array("char *", [*map(_c.chars, allowed_plugins), ffi.NULL])
        config = _c.options(
            "rp_executor_config",
            engine=engine._data,
            engine_bytes=len(engine._data),
            companion=companion or ffi.NULL,
            companion_bytes=len(companion or ()),
            profiles=admitted,
            profile_count=len(admitted),
            direct=direct,
            allowed_plugins=allowed,
        )
        check(lib.rp_executor_initialize(executor, config))
        count = lib.rp_executor_stream_count(executor)
        self._streams += [self._device.create_stream() for _ in range(count)]
        count = lib.rp_executor_profile_count(executor)
        infos = [lib.rp_executor_profile(executor, k) for k in range(count)]
        self._programs = {info.index: info.program for info in infos}
        self.profiles: dict[int, Program] = {
            index: describe_program(program) for index, program in self._programs.items()
        }
        self._last = 0

    def __reduce__(self) -> NoReturn:
        raise TypeError("an executor cannot be copied")

    def bind(
        self, tensors: Mapping[str, Tensor] | None = None, profile: int = 0
    ) -> dict[str, Tensor]:
        """Binds a profile, once. Gives all its buffers: new NumPy arrays for those not named.

        The executor owns the state that is not named.
        """
        if profile not in self.profiles:
            raise Error(f"profile {profile} is not among the admitted {list(self.profiles)}")
        program, ports = self.profiles[profile], self._programs[profile].tensors
        infos = program.inputs + program.outputs
        chosen = {program.index(name): tensor for name, tensor in (tensors or {}).items()}
        given, buffers = ffi.new("rp_binding[]", len(infos)), {}
        for k, info in enumerate(infos):
            if k not in chosen and not info.state:
                chosen[k] = self._device.pinned(info, ports[k].bytes)
            if k in chosen:
                buffers[k], given[k] = self._device.binding(chosen[k], info, ports[k])
        streams = ffi.new("void *[]", self._streams)
        bindings = _c.options(
            "rp_profile_bindings",
            bindings=given,
            binding_count=len(given),
            stream=self._device.stream,
            auxiliary_streams=streams,
            auxiliary_stream_count=len(streams),
        )
        check(lib.rp_executor_bind_profile(self._handle, profile, bindings))
        for k, buffer in buffers.items():
            self._device.hold((profile, k), chosen[k], buffer)
        return {infos[k].name: chosen[k] for k in sorted(chosen, reverse=True)}

    def warmup(self, profile: int = 0) -> None:
        """Needs valid inputs in the profile's buffers."""
        self._device.order()
        check(lib.rp_executor_warmup(self._handle, profile))

    def seal(self) -> None:
        check(lib.rp_executor_seal(self._handle))

    def execute(self, profile: int = 0, deadline_ns: int = 0) -> int:
        """Runs and waits, and gives the run's number. A deadline is a `time.monotonic_ns()`."""
        if self._device.foreign:
            self._device.order()
        run = ffi.new(RUN_NUMBER)
        status = lib.rp_executor_execute(self._handle, profile, deadline_ns, run)
        if status in (0, LATE):
            self._last = profile
        if status:
            check(status)
        return run[0]  # type: ignore[no-any-return]

    def wait(self, deadline_ns: int = 0) -> int:
        """Waits for a run that was late."""
        return int(_c.result("uint64_t", lib.rp_executor_wait, self._handle, deadline_ns))

    def shape(self, name: str) -> tuple[int, ...]:
        """The real shape of a tensor of the profile that ran last."""
        program = self.profiles.get(self._last) or next(iter(self.profiles.values()))
        tensor = ffi.new("rp_tensor *")
        check(lib.rp_executor_shape(self._handle, program.index(name, output=True), tensor))
        return shape_of(tensor)

    def reset_state(self) -> None:
        check(lib.rp_executor_reset_state(self._handle))

    def report(self, profile: int = 0) -> dict[str, Any]:
        """Refused between `seal` and `close`."""
        return _c.report(lib.rp_executor_report, self._handle, profile)

    def close(self) -> None:
        check(lib.rp_executor_deinitialize(self._handle))
        self._is_open.clear()
