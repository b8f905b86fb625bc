"""Small models with their inputs, and their runs through the `gpu` fixture."""

import json

import numpy as np
import onnxruntime
from small_models import model_of, saved, tensor


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape, dtype=np.float32)


def weights(*shape):
    return noise(*shape) / np.float32(shape[0] ** 0.5)


def write(folder, nodes, inputs, constants, outputs=("y",)):
    ports = [tensor(name, shape=array.shape) for name, array in inputs.items()]
    model = model_of(nodes, ports, [*map(tensor, outputs)], last=np.int64([-1]), **constants)
    for k, array in enumerate(inputs.values()):
        np.save(folder / f"input_{k}.npy", array)
    return saved(model, folder)


def run(gpu, model, *args):
    """The first output, and the kernels' names."""
    gpu("run", model, "--out", model.parent, "--report", model.with_suffix(".json"), *args)
    steps = json.loads(model.with_suffix(".json").read_text())["steps"]
    return np.load(model.parent / "output_0.npy"), [step["kernel"] for step in steps]


def expected(model, inputs):
    return onnxruntime.InferenceSession(model).run(None, inputs)[:1]
