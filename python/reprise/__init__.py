"""Reprise compiles an ONNX model once and replays it: `reprise.load("model.onnx")(x=array)`."""

from reprise._c import Error, lib, text
from reprise._cache import Cache
from reprise._context import Arena, Context, load
from reprise._device import DeviceInfo, devices
from reprise._diagnose import calibrate, compare
from reprise._engine import Engine, Program, load_plugin
from reprise._executor import Executor, Faults
from reprise._model import Model, build
from reprise._plan import Plan
from reprise._session import (
    ExecutionMode,
    GraphOptimizationLevel,
    InferenceSession,
    NodeArg,
    RunOptions,
    SessionOptions,
    get_available_providers,
    get_device,
    set_default_logger_severity,
)
from reprise._tensors import TensorInfo

__version__ = text(lib.rp_version())
__all__ = [
    "Arena",
    "Cache",
    "Context",
    "DeviceInfo",
    "Engine",
    "Error",
    "ExecutionMode",
    "Executor",
    "Faults",
    "GraphOptimizationLevel",
    "InferenceSession",
    "Model",
    "NodeArg",
    "Plan",
    "Program",
    "RunOptions",
    "SessionOptions",
    "TensorInfo",
    "build",
    "calibrate",
    "compare",
    "devices",
    "get_available_providers",
    "get_device",
    "load",
    "load_plugin",
    "set_default_logger_severity",
]
