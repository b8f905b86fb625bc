"""What the benchmark asks of each side, and Reprise's answer, which is its command-line tool."""

import fcntl
import json
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from bench.cases import Array
from bench.records import Settings


@dataclass(frozen=True)
class Files:
    """A case in ONNX's test-data layout."""

    case: str
    folder: Path

    @property
    def model(self) -> Path:
        return self.folder / "model.onnx"

    @property
    def data(self) -> Path:
        return self.folder / "test_data_set_0"

    @staticmethod
    def arrays(folder: Path, stem: str) -> list[Array]:
        count = len(list(folder.glob(f"{stem}_*.npy")))
        return [np.load(folder / f"{stem}_{k}.npy") for k in range(count)]


class FileLock:
    """Between processes. The one that holds it may take it again."""

    def __init__(self, path: Path) -> None:
        self.path, self.held = path, False

    @contextmanager
    def __call__(self) -> Iterator[None]:
        if self.held:
            yield
            return
        with open(self.path, "w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            self.held = True
            try:
                yield
            finally:
                self.held = False


class Side(Protocol):
    details: dict[str, Any]

    def time(self) -> tuple[float, float]:
        """Median microseconds on the device's clock, and from the host's call to its result."""

    def outputs(self) -> list[Array]:
        """Of the last timed run, or of one just like it."""


def median_us(run: Callable[[], object], seconds: float) -> float:
    """Times calls as `reprise bench` does: one after another, warm, and at least ten."""

    def series(length: float, fewest: int) -> list[float]:
        times: list[float] = []
        end = time.perf_counter() + length
        while (start := time.perf_counter()) < end or len(times) < fewest:
            run()
            times.append(time.perf_counter() - start)
        return times

    series(seconds / 3, 1)
    return statistics.median(series(seconds, 10)) * 1e6


def cpu_session(model: Path, threads: int, *, spin: bool = True, optimize: bool = True) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.add_session_config_entry("session.intra_op.allow_spinning", str(int(spin)))
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def call(*line: object) -> str:
    done = subprocess.run([*map(str, line)], capture_output=True, text=True, timeout=900)
    if done.returncode:
        raise ChildProcessError(f"exit {done.returncode}: {done.stderr.strip()[-500:]}")
    return done.stdout


class Reprise:
    def __init__(self, files: Files, settings: Settings, *, tune: bool = False) -> None:
        self.files, self.settings = files, settings
        target = Path(settings.target or settings.backend).stem
        self.engine = files.folder / f"{target}-{settings.precision}{'-tuned' * tune}.rpe"
        self.details: dict[str, Any] = {}
        options: list[object] = ["--backend", settings.backend, "--precision", settings.precision]
        options += ["--target", settings.target] if settings.target else []
        tuning = (settings.tuning or settings.work) / f"{files.case}.json"
        if tune:
            call(settings.reprise, "tune", files.model, "-o", tuning, *options)
        if tune or (settings.tuning and not settings.tune):
            options += ["--tuning", tuning]
        call(settings.reprise, "build", files.model, "-o", self.engine, *options)

    def time(self) -> tuple[float, float]:
        settings, folder = self.settings, self.files.folder
        # Under Vulkan alone a GPU needs half a second of work to reach its full clock.
        warmup = max(settings.seconds / 3, settings.backend == "vulkan")
        text = call(
            *(settings.reprise, "bench", self.engine, "--backend", settings.backend),
            *("--inputs", self.files.data, "--out", folder / "out", "--json", folder / "out.json"),
            *("--duration", settings.seconds, "--warmup", float(warmup)),
            *("--threads", settings.threads, *["--profile"] * settings.profile),
        )
        self.details = json.loads((folder / "out.json").read_text()) | {"text": text}
        bare = self.details["without_transfers"]
        return bare["device_us"]["median"], self.details["latency_us"]["median"]

    def outputs(self) -> list[Array]:
        return self.files.arrays(self.files.folder / "out", "output")
