"""fp16 kernels on numbers that are not finite, with and without the device's matrix features."""

import json

import numpy as np
import pytest
from onnx import helper
from small_models import model_of, tensor

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(params=["all", "plain"])
def options(request, reprise, tmp_path):
    devices = reprise.json("devices")["devices"]
    device = next(device for device in devices if device["backend"] == "vulkan")
    if request.param == "plain":
        device["features"] = [f for f in device["features"] if not f.startswith("matrix_")]
    (tmp_path / "target.json").write_text(json.dumps({"devices": [device]}))
    return "--precision", "fp16", "--target", tmp_path / "target.json"


def assert_close(got, expected):
    scale = np.abs(expected[np.isfinite(expected)]).max()
    np.testing.assert_allclose(got, expected, rtol=0, atol=4e-3 * scale)


@pytest.mark.parametrize("zeroed", [False, True])
def test_attention_treats_masks_as_a_softmax_does(reprise, options, zeroed):
    random = np.random.default_rng(0)
    shapes = {"q": (2, 12, 16), "k": (2, 16, 150), "v": (2, 150, 16), "mask": (12, 150)}
    q, k, v, mask = (random.normal(0, 0.5, shape).astype(np.float32) for shape in shapes.values())
    mask[0] = -np.inf
    mask[1, :-1] = mask[2, 1:] = -np.inf
    mask[3, :140] = np.finfo(np.float32).min
    mask[4, 0] = mask[5, 149] = np.nan
    mask[6, 77] = np.inf
    mask[7], mask[7, 30] = -np.inf, np.nan
    mask[8] += 2 * np.arange(150)
    nodes = [
        helper.make_node("MatMul", ["q", "k"], ["products"]),
        helper.make_node("Add", ["products", "mask"], ["scores"]),
        helper.make_node("Softmax", ["scores"], ["shares"]),
        helper.make_node("IsNaN", ["shares"], ["nan"]),
        helper.make_node("Where", ["nan", "zero", "shares"], ["kept"]),
        helper.make_node("MatMul", ["kept" if zeroed else "shares", "v"], ["y"]),
    ]
    inputs = [tensor(name, shape=shape) for name, shape in shapes.items()]
    model = model_of(nodes, inputs, [tensor("y")], zero=np.float32(0))
    scores = q.astype(np.float64) @ k + mask
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    shares = powers / powers.sum(-1, keepdims=True)
    (got,) = reprise.run(model, [q, k, v, mask], *options)
    assert_close(got, (np.nan_to_num(shares) if zeroed else shares) @ v)


def test_padding_never_meets_an_infinite_weight(reprise, options):
    random = np.random.default_rng(0)
    x, weights = (
        random.uniform(0.1, 1, shape).astype(np.float32) for shape in [(20, 203), (203, 27)]
    )
    weights[202, 26], weights[200, 3], weights[0, 9] = np.inf, -np.inf, np.nan
    product = helper.make_node("MatMul", ["x", "w"], ["y"])
    model = model_of([product], [tensor("x", shape=x.shape)], [tensor("y")], w=weights)
    (got,) = reprise.run(model, [x], *options)
    assert_close(got, x @ weights)
