"""The part of onnxruntime's interface that runs a model: `import reprise as ort`."""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from reprise._c import Error, FilePath
from reprise._context import Context
from reprise._device import devices
from reprise._tensors import Tensor, TensorInfo

CPU, CUDA, TENSORRT = "CPUExecutionProvider", "CUDAExecutionProvider", "TensorrtExecutionProvider"
PROVIDERS = {"cpu": CPU, "cuda": CUDA, "vulkan": "VulkanExecutionProvider"}
ONNX_NAMES = {"float32": "float", "float64": "double"}


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass(slots=True)
class RunOptions:
    """These have no effect, since nothing is logged."""

    log_severity_level: int = 2
    log_verbosity_level: int = 0


@dataclass(slots=True)
class SessionOptions:
    """The first is honoured. The others change no result, and have no effect."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    log_severity_level: int = 2
    log_verbosity_level: int = 0
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    custom_metadata_map: dict[str, str]


def node_arg(info: TensorInfo) -> NodeArg:
    dtype = ONNX_NAMES.get(info.dtype, info.dtype.replace("_", ""))
    return NodeArg(info.name, f"tensor({dtype})", list(info.shape or ()))


def get_available_providers() -> list[str]:
    return list(dict.fromkeys(PROVIDERS[d.backend] for d in devices() if not d.software))


def get_device() -> str:
    return "CPU" if get_available_providers() == [CPU] else "GPU"


def set_default_logger_severity(level: int) -> None:
    """It has no effect, since nothing is logged."""


def context_options(providers: Sequence[Any], options: Sequence[Any]) -> dict[str, Any]:
    """The first provider that is present serves. With none named, that is the best device."""
    if not providers:
        return {}
    pairs = [
        (provider, options[k] if k < len(options) else {})
        if isinstance(provider, str)
        else provider
        for k, provider in enumerate(providers)
    ]
    present = get_available_providers()
    for name, settings in pairs:
        if name == CPU:
            return {"backend": "cpu"}
        if name == PROVIDERS["vulkan"] and name in present:
            return {"backend": "vulkan", "device": int(settings.get("device_id", 0))}
        if name in (CUDA, TENSORRT) and CUDA in present:
            fp16 = str(settings.get("trt_fp16_enable")).lower() in ("true", "1")
            device = int(settings.get("device_id", 0))
            return {"backend": "cuda", "device": device, "precision": "fp16" if fp16 else "fp32"}
    asked = ", ".join(name for name, _ in pairs)
    raise Error(f"none of {asked} is here, only {', '.join(present)}", "unavailable")


class InferenceSession:
    def __init__(
        self,
        path_or_bytes: FilePath | bytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        options = context_options(providers or (), provider_options or ())
        options["threads"] = sess_options.intra_op_num_threads if sess_options else 0
        self.context = Context(path_or_bytes, **options)

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(self.context.metadata)

    def get_inputs(self) -> list[NodeArg]:
        return [node_arg(info) for info in self.context.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [node_arg(info) for info in self.context.outputs]

    def get_providers(self) -> list[str]:
        return [PROVIDERS[self.context.device.backend]]

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Tensor],
        run_options: RunOptions | None = None,
    ) -> list[Tensor]:
        results = self.context(**input_feed)
        try:
            return [
                results[name] for name in output_names or (o.name for o in self.context.outputs)
            ]
        except KeyError as name:
            raise Error(f"there is no output {name}, only {', '.join(results)}") from None
