"""PyTorch on a GPU, eager or compiled, and always replayed as a CUDA graph."""

import contextlib
import copy
import functools
import os
import statistics
from pathlib import Path
from typing import Any

import torch

from bench import networks
from bench.cases import CASES, Array
from bench.records import Settings
from bench.sides import FileLock, median_us

TYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


@functools.cache
def set_up(folder: Path) -> FileLock:
    from torch._inductor.runtime.benchmarking import benchmarker

    os.environ["TRANSFORMERS_DISABLE_TORCH_CHECK"] = "1"  # Its checks of shapes wait for the GPU.
    torch.set_grad_enabled(False)
    torch.set_num_threads(2)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    # cuDNN and Inductor pick kernels by timing them, which another process would disturb.
    alone = FileLock(folder / "gpu.lock")
    type(benchmarker).benchmark_gpu = alone()(type(benchmarker).benchmark_gpu)
    return alone


@functools.cache
def network(case: str) -> Any:
    return networks.create(CASES[case])


def place(case: str, dtype: Any, device: str) -> tuple[Any, list[Any]]:
    """The network and its inputs on the device. Tensor cores get channels last."""
    images = torch.channels_last if dtype.itemsize == 2 else torch.contiguous_format
    module = copy.deepcopy(network(case)).to(device, dtype, memory_format=images)
    inputs = []
    for name, array in CASES[case].inputs().items():
        tensor = torch.from_numpy(array).to(device, dtype if array.dtype.kind == "f" else None)
        layout = images if name == "image" else torch.contiguous_format
        inputs.append(tensor.contiguous(memory_format=layout))
    return module, inputs


def to_arrays(result: Any) -> list[Array]:
    tensors = result if isinstance(result, tuple | list) else [result]
    return [tensor.double().cpu().numpy() for tensor in tensors]


def exact_outputs(case: str, settings: Settings) -> list[Array]:
    module, inputs = place(case, torch.float64, settings.backend)
    with torch.no_grad():
        return to_arrays(module(*inputs))


def compile_options(case: str, mode: str) -> dict[str, bool]:
    # A decoder is all matrix-vector products, and coordinate descent is what makes those fast.
    if CASES[case].network == "decoder":
        return {"coordinate_descent_tuning": True, "max_autotune": mode == "autotune"}
    return {"freezing": True, "max_autotune": mode == "autotune"}


class FillOnDevice(torch.overrides.TorchFunctionMode):
    """Assigning a number to one element copies it from the host, which no capture allows."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.__setitem__ and isinstance(args[2], int | float):
            tensor, index, number = args
            if isinstance(index, tuple) and all(isinstance(i, int) for i in index):
                return tensor[index].fill_(number)
        return func(*args, **kwargs or {})


class Replayed:
    def __init__(self, case: str, mode: str, settings: Settings) -> None:
        alone = set_up(settings.work)
        self.details: dict[str, Any] = {"version": str(torch.__version__)}
        self.seconds = settings.seconds
        self.module, self.inputs = place(case, TYPES[settings.precision], "cuda")
        if mode != "eager":
            options = compile_options(case, mode)
            torch._inductor.config.freezing = options.pop("freezing", False)
            torch._dynamo.reset()
            with alone():  # cuDNN chooses its algorithms here, and remembers them.
                self.module(*self.inputs)
                torch.cuda.synchronize()
            self.module = torch.compile(self.module, options=options)
            self.module(*self.inputs)
        with alone(), FillOnDevice() if mode == "eager" else contextlib.nullcontext():
            self.capture()

    def capture(self) -> None:
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(3):
                self.module(*self.inputs)
        torch.cuda.synchronize()
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.result = self.module(*self.inputs)

    def run(self) -> None:
        self.graph.replay()
        torch.cuda.synchronize()

    def time(self) -> tuple[float, float]:
        host_us = median_us(self.run, self.seconds)
        count = min(max(int(self.seconds * 1e6 / host_us), 10), 1000)
        events = [[torch.cuda.Event(enable_timing=True) for _ in "ab"] for _ in range(count)]
        for start, end in events:
            start.record()
            self.graph.replay()
            end.record()
        torch.cuda.synchronize()
        return statistics.median(start.elapsed_time(end) for start, end in events) * 1e3, host_us

    def outputs(self) -> list[Array]:
        return to_arrays(self.result)
