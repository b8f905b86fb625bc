"""Times a context on shapes that change: its creation, new shapes, and streamed weights.

    python -m bench.shapes bert_base resnet50

Runs are timed from the call to the result. On a GPU their tensors are in device memory, but for the
first run of a new shape, which takes and gives NumPy arrays.
"""

import argparse
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bench import weights
from bench.cases import Array
from bench.records import relative_error

ROOT = Path(__file__).resolve().parent.parent
Shape = tuple[int, ...]

# The input, its least and greatest shapes, and the shapes that are timed, the usual one first.
RANGES: dict[str, tuple[str, Shape, Shape, list[Shape]]] = {
    "bert_base": ("tokens", (1, 1), (8, 512), [(1, 128), (1, 37), (3, 200), (5, 260)]),
    "resnet50": (
        "image",
        (1, 3, 32, 32),
        (1, 3, 1024, 1024),
        [(1, 3, 224, 224), (1, 3, 70, 50), (1, 3, 520, 780)],
    ),
}


def model_of(name: str, graphs: Path, work: Path) -> Path:
    """The case's model with the axes of its range open."""
    _, low, high, _ = RANGES[name]
    graph = graphs / f"{name}_open.onnx"
    if not graph.exists():
        from bench.export import export_weightless

        export_weightless(name, graph, axes=[d for d in range(len(low)) if low[d] != high[d]])
    folder = work / graph.stem
    if not (folder / "complete").exists():
        folder.mkdir(parents=True, exist_ok=True)
        weights.restore(graph, folder)
        (folder / "complete").touch()
    return folder / graph.name


def input_of(shape: Shape) -> Array:
    random = np.random.default_rng(shape)
    if len(shape) == 2:
        return random.integers(0, 30000, shape)
    return random.standard_normal(shape, np.float32)


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def median_us(work: Callable[[], Any], seconds: float = 0.04) -> float:
    times = [timed(work)[0]]
    while sum(times) < seconds or len(times) < 4:
        times.append(timed(work)[0])
    return 1e6 * statistics.median(times[1:])


class Bench:
    def __init__(self, name: str, args: argparse.Namespace) -> None:
        import reprise
        from reprise._c import check, ffi, lib
        from reprise._device import Device, find_device

        self.reprise, self.check, self.ffi, self.lib = reprise, check, ffi, lib
        self.name, self.backend = name, args.backend
        self.input, self.low, self.high, self.shapes = RANGES[name]
        self.profiles = [{self.input: (self.low, self.shapes[0], self.high)}]
        self.device = Device(find_device(args.backend, 0), None)  # Starts the driver.
        self.path = model_of(name, args.graphs or args.work, args.work)
        self.cache = reprise.Cache(args.cache)
        self.precision = "fp32" if args.backend == "cpu" else "fp16"
        self.buffers = [self.allocate(16 << 20) for _ in range(2)]

    def say(self, text: str) -> None:
        print(f"{self.name}: {text}", flush=True)

    def allocate(self, size: int, pinned: bool = False) -> Any:
        data = self.ffi.new("void **")
        self.check(self.lib.rp_device_allocate(self.device.handle, pinned, size, data))
        return data[0]

    def copy(self, to: Any, source: Any, size: int) -> None:
        self.check(self.lib.rp_device_copy(self.device.handle, to, source, size))

    def context(self, source: Any = None, **options: Any) -> Any:
        options.setdefault("cache", self.cache)
        source = source or self.reprise.Model(self.path)
        if isinstance(source, self.reprise.Model):
            options = {"profiles": self.profiles, "precision": self.precision} | options
        return self.reprise.Context(source, backend=self.backend, **options)

    def run_us(self, context: Any, x: Array) -> float:
        lib, handle, (given, result) = self.lib, context._handle, self.buffers
        self.copy(given, self.ffi.from_buffer(x), x.nbytes)
        tensor = self.ffi.new("rp_tensor *", {"rank": x.ndim, "dims": x.shape, "data": given})
        self.check(lib.rp_context_set_input(handle, 0, tensor, lib.RP_LOCATION_DEVICE))
        self.check(lib.rp_context_set_output(handle, 0, result, 16 << 20, lib.RP_LOCATION_DEVICE))
        return median_us(lambda: self.check(lib.rp_context_run(handle)))

    def create(self, what: str, source: Callable[[], Any], **options: Any) -> Any:
        """A source that is newly opened has no packed weights to share."""
        opening, opened = timed(source)
        seconds, context = timed(partial(self.context, opened, **options))
        compiled = context.report()["kernels_compiled"]
        self.say(
            f"creation {what}: {seconds:.2f} s, {compiled} kernels compiled, "
            f"after {opening:.2f} s to open the file"
        )
        return context

    def engines(self) -> None:
        self.context()
        for kind, how in ("portable", {"portable": True}), ("built", {"backend": self.backend}):
            with tempfile.NamedTemporaryFile(suffix=".rpe") as file:
                options = {"profiles": self.profiles, "precision": self.precision, **how}
                self.reprise.build(self.path, file.name, cache=self.cache, **options)
                self.create(f"from a {kind} engine, warm", partial(self.reprise.Engine, file.name))

    def creation(self) -> None:
        model = partial(self.reprise.Model, self.path)
        for specialize in ("eager", "none", "lazy"):
            cache = self.reprise.Cache()
            for state in ("empty", "warm"):
                context: Any = None  # It would go on compiling.
                what = f"under {specialize}, {state} cache"
                context = self.create(what, model, cache=cache, specialize=specialize)
        self.cache.merge(bytes(cache))
        firsts = [timed(partial(context, input_of(shape)))[0] for shape in self.shapes]
        self.say(f"first runs of new shapes: {', '.join(f'{1e3 * t:.1f}' for t in firsts)} ms")
        time.sleep(0.15)
        counts, start = context.report()["context"], time.perf_counter()
        del context
        self.say(f"destruction, {counts['pending']} pending: {time.perf_counter() - start:.2f} s")
        size = counts["weight_bytes"]
        host, there = self.ffi.from_buffer(np.ones(size, np.uint8)), self.allocate(size)
        seconds, _ = timed(partial(self.copy, there, host, size))
        self.say(f"a bare upload of its {size / 1e6:.0f} MB: {seconds:.2f} s")

    def kernels(self) -> None:
        generic = self.context(specialize="none")
        exact = self.context(generic.source, specialize="eager")
        for x in map(input_of, self.shapes):
            generic(x)
            generic.wait_pending()
            error = relative_error(list(generic(x).values()), list(exact(x).values()))
            times = self.run_us(generic, x), self.run_us(exact, x)
            serves = generic.report()["context"]["last_run"]["serves"]
            self.say(
                f"{x.shape}: generic {times[0]:.0f} us ({serves}), specialised {times[1]:.0f} us, "
                f"{times[0] / times[1]:.2f}x; they differ by {error:.0e}"
            )
        self.against_static(exact, input_of(self.shapes[0]))

    def against_static(self, exact: Any, x: Array) -> None:
        with tempfile.TemporaryDirectory() as folder:
            engine = self.reprise.build(
                exact.source,
                Path(folder, "static.rpe"),
                shapes={self.input: x.shape},
                backend=self.backend,
                precision=self.precision,
                cache=self.cache,
            )
            plan = self.reprise.Plan(engine, backend=self.backend)
            plan.upload(0, x)
            static = median_us(lambda: self.check(self.lib.rp_plan_run(plan._handle)))
        self.say(
            f"{x.shape}: specialised {self.run_us(exact, x):.0f} us, static build {static:.0f} us"
        )

    def churn(self) -> None:
        context, random = self.context(plan_bytes=16 << 20), np.random.default_rng(0)
        largest = input_of(self.high)
        for done in range(2500, 10001, 2500):
            times = []
            for shape in random.integers(self.low, np.add(self.high, 1), (2500, len(self.low))):
                x = largest.reshape(-1)[: shape.prod()].reshape(shape)
                times.append(1e3 * timed(partial(context, x))[0])
            counts = context.report()["context"]
            self.say(
                f"{done} random shapes: median {np.median(times):.1f} ms, p99 "
                f"{np.percentile(times, 99):.1f} ms; {counts['plans']} plans, "
                f"{counts['evictions']} evicted, {counts['weight_bytes'] / 1e6:.0f} MB of weights, "
                f"a peak of {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024} MiB"
            )

    def streaming(self) -> None:
        x = input_of(self.shapes[0])
        whole = self.context(profiles=[{self.input: x.shape}])
        size = whole.report()["context"]["weight_bytes"]
        part = self.context(whole.source, profiles=[{self.input: x.shape}], weight_budget=size // 4)
        same = all(map(np.array_equal, whole(x).values(), part(x).values()))
        streamed = part.report()["context"]["streamed_bytes"]
        there, host = self.allocate(streamed), self.allocate(streamed, pinned=True)
        bus, run = median_us(lambda: self.copy(there, host, streamed)), self.run_us(part, x)
        self.say(
            f"at a quarter of {size / 1e6:.0f} MB: {'the same' if same else 'OTHER'} bits in "
            f"{run:.0f} us, and the bus needs {bus:.0f} us for {streamed / 1e6:.0f} MB, "
            f"{run / bus:.2f}x"
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.shapes", description=__doc__)
    add = parser.add_argument
    add("cases", nargs="+", choices=RANGES)
    add("--backend", choices=["cpu", "cuda", "vulkan"], default="cuda")
    add("--parts", default="creation,engines,kernels,streaming", help="some of these, or churn")
    add("--cache", type=Path, help="a file of kernels for the parts after creation")
    add("--build", type=Path, default=ROOT / "build")
    add("--work", type=Path, default=ROOT / "build/bench", help="where models are kept")
    add("--graphs", type=Path, help="graphs without weights, exported if missing; default: WORK")
    args = parser.parse_args()
    sys.path.insert(0, str(args.build / "python"))
    for name in args.cases:
        bench = Bench(name, args)
        for part in args.parts.split(","):
            if part != "streaming" or args.backend != "cpu":
                getattr(bench, part)()
            if args.cache:
                bench.cache.save(args.cache)


if __name__ == "__main__":
    main()
