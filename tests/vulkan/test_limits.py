"""Devices and targets: which is chosen, and what a smaller one does or refuses."""

import json

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnxruntime import InferenceSession
from small_models import gather, identity, layer, model_of, saved, tensor


def target(folder, **changes):
    (folder / "target.json").write_text(json.dumps({"devices": [{"target": "vulkan", **changes}]}))
    return folder / "target.json"


def total(count):
    names = [f"x{k}" for k in range(count)]
    inputs = [tensor(name, shape=[5]) for name in names]
    return model_of([helper.make_node("Sum", names, ["y"])], inputs, [tensor("y", shape=[5])])


def biased_product():
    inputs = [tensor(name, shape=[16, 16]) for name in "abc"]
    return model_of([helper.make_node("Gemm", [*"abc"], ["y"])], inputs, [tensor("y")])


def test_a_software_renderer_is_listed_but_never_the_default(reprise, tmp_path):
    devices = reprise.json("devices")["devices"]
    assert "vulkan" in [device["backend"] for device in devices]
    best = next(device for device in devices if not device["software"])
    line = "bench", saved(layer(), tmp_path), "--backend", "auto", "--duration", "0.01"
    assert f"running on {best['backend']}" in reprise(*line, "--warmup", "0.01").stderr


@pytest.mark.parametrize(
    ("model", "changes", "words"),
    [
        (identity("float64", [3]), {}, "shaderFloat64"),
        (gather(), {"features": []}, "shaderInt64"),
        (identity("float32", [300]), {"max_buffer_bytes": 1024}, "maxStorageBufferRange"),
        (biased_product(), {"max_buffers": 4}, "maxPerStageDescriptorStorageBuffers"),
        (layer(), {"subgroup_size": 24}, "power of two"),
        (layer(), {"matrix_m": 16}, "sides of 8 or 16"),
        (layer(), {"features": ["matrix_lanes"]}, "matrix_lanes need"),
        (layer(), {"max_threads": 4096}, "out of range"),
    ],
)
def test_what_a_target_cannot_do_is_refused_by_name(reprise, tmp_path, model, changes, words):
    line = "build", saved(model, tmp_path), "-o", tmp_path / "e.rpe"
    assert words in reprise(*line, "--target", target(tmp_path, **changes), status=2).stderr


def test_independent_nodes_share_a_kernel_only_within_the_limit(reprise, tmp_path):
    nodes = [helper.make_node("Neg", [f"x{k}"], [f"y{k}"]) for k in range(6)]
    ends = [[tensor(f"{end}{k}", shape=[k + 2]) for k in range(6)] for end in "xy"]
    line = "build", saved(model_of(nodes, *ends), tmp_path), "-o", tmp_path / "e.rpe"
    assert "3 steps" in reprise(*line, "--target", target(tmp_path, max_buffers=5)).stdout


def test_a_node_with_too_many_inputs_takes_several_steps(reprise, tmp_path):
    inputs = np.arange(45, dtype=np.float32).reshape(9, 5)
    (got,) = reprise.run(total(9), inputs, "--target", target(tmp_path, max_buffers=4))
    np.testing.assert_array_equal(got, inputs.sum(0))


def test_the_baseline_stores_narrow_types_without_narrow_stores(reprise):
    x = np.random.default_rng(0).normal(0, 30, (37, 51)).astype(np.float32)
    types = {TensorProto.FLOAT16: np.float16, TensorProto.INT8: np.int8, TensorProto.BOOL: bool}
    nodes = [helper.make_node("Transpose", ["x"], ["t"])]
    nodes += [helper.make_node("Cast", ["t"], [f"y{to}"], to=to) for to in types]
    outputs = [tensor(f"y{to}", dtype) for to, dtype in types.items()]
    model = model_of(nodes, [tensor("x", shape=x.shape)], outputs)
    for got in reprise.run(model, [x], "--target", "vulkan"):
        np.testing.assert_array_equal(got, x.T.astype(got.dtype))


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("places", ["align_corners", "asymmetric", "half_pixel"])
def test_the_baseline_resizes_without_float64(reprise, mode, places):
    x = np.random.default_rng(0).standard_normal((1, 2, 6, 9), np.float32)
    attributes = {"mode": mode, "coordinate_transformation_mode": places, "nearest_mode": "floor"}
    nodes = [
        helper.make_node("Constant", [], ["sizes"], value_ints=[1, 2, 13, 4]),
        helper.make_node("Resize", ["x", "", "", "sizes"], ["y"], **attributes),
    ]
    model = model_of(nodes, [tensor("x", shape=x.shape)], [tensor("y")])
    (got,) = reprise.run(model, [x], "--target", "vulkan")
    wanted = InferenceSession(model.SerializeToString()).run(None, {"x": x})[0]
    np.testing.assert_allclose(got, wanted, atol=1e-5)


def test_more_workgroups_than_a_row_may_have(reprise, tmp_path):
    x = np.random.default_rng(0).integers(-100, 100, 65535 * 128 + 131, np.int8)
    model = model_of(
        [helper.make_node("Neg", ["x"], ["y"])],
        [tensor("x", "int8", x.shape)],
        [tensor("y", "int8")],
    )
    (got,) = reprise.run(model, [x], "--target", "vulkan", "--report", tmp_path / "report.json")
    (step,) = json.loads((tmp_path / "report.json").read_text())["steps"]
    assert step["launch"]["grid"][1] > 1
    np.testing.assert_array_equal(got, -x)


@pytest.mark.parametrize(("buffers", "steps"), [(24, 2), (4, 1)])
def test_a_long_row_is_cut_only_within_the_limit(reprise, tmp_path, buffers, steps):
    x = np.random.default_rng(0).standard_normal((1, 400_003), np.float32) + 2
    nodes = [helper.make_node("LayerNormalization", ["x", "scale"], ["y"])]
    model = model_of(nodes, [tensor("x", shape=x.shape)], [tensor("y")], scale=x[0, ::-1].copy())
    options = "--target", target(tmp_path, max_buffers=buffers)
    built = reprise("build", saved(model, tmp_path), "-o", tmp_path / "e.rpe", *options)
    assert f" {steps} step" in built.stdout
    (got,) = reprise.run(model, [x], *options)
    np.testing.assert_allclose(got, (x - x.mean()) / x.std() * x[:, ::-1], atol=2e-4)
