"""Small steps that their neighbours take over, to save a barrier."""

import numpy as np
import onnxruntime
import pytest
from onnx import helper
from small_models import model_of, saved, tensor


def squeeze_and_excitation(shape, taps, stride, outputs=("y",)):
    random, channels = np.random.default_rng(0), shape[1]
    sizes = {"window": (channels, 1, taps, taps), "down": (6, channels, 1, 1)}
    sizes |= {"up": (channels, 6, 1, 1), "out": (20, channels, 1, 1), "bias": (6,)}
    window = {"group": channels, "pads": [taps // 2] * 4, "strides": [stride] * 2}
    nodes = [
        helper.make_node("Conv", ["x", "window"], ["c"], **window),
        helper.make_node("Relu", ["c"], ["r"]),
        helper.make_node("GlobalAveragePool", ["r"], ["mean"]),
        helper.make_node("Conv", ["mean", "down", "bias"], ["d"]),
        helper.make_node("Tanh", ["d"], ["t"]),
        helper.make_node("Conv", ["t", "up"], ["u"]),
        helper.make_node("Sigmoid", ["u"], ["gate"]),
        helper.make_node("Mul", ["gate", "r"], ["gated"]),
        helper.make_node("Conv", ["gated", "out"], ["y"]),
    ]
    weights = {
        name: random.normal(0, np.prod(size[1:]) ** -0.5, size).astype(np.float32)
        for name, size in sizes.items()
    }
    return model_of(nodes, [tensor("x", shape=shape)], [*map(tensor, outputs)], **weights)


@pytest.mark.parametrize(
    ("shape", "taps", "stride", "outputs", "precision", "steps"),
    [
        ([1, 24, 7, 7], 5, 1, ["y"], "fp16", 4),
        ([2, 16, 26, 22], 3, 2, ["y"], "fp16", 4),
        ([1, 40, 13, 17], 3, 1, ["y"], "fp32", 4),
        ([1, 16, 12, 12], 3, 1, ["y", "mean", "gated"], "fp32", 6),
    ],
)
def test_a_mean_and_a_gate_need_no_steps_unless_they_are_outputs(
    reprise, tmp_path, shape, taps, stride, outputs, precision, steps
):
    model = squeeze_and_excitation(shape, taps, stride, outputs)
    x = np.random.default_rng(1).normal(1, 1, shape).astype(np.float32)
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    options = ("--precision", "fp16") if precision == "fp16" else ()
    for got, wanted in zip(reprise.run(model, [x], *options), expected, strict=True):
        error = np.abs(got - wanted).max() / np.abs(wanted).max()
        assert error < (3e-3 if options else 1e-5)
    line = "build", saved(model, tmp_path), "-o", tmp_path / "e.rpe", "--target", "vulkan", *options
    assert f" {steps} steps" in reprise(*line).stdout
