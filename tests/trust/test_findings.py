"""What the fuzzers and the reading of the specifications found, each as a small case."""

import numpy as np
import pytest
from bounds import QUICK_AND_SMALL
from onnx import helper
from small_models import model_of, saved, single, tensor

pytestmark = pytest.mark.cpu_only
node = helper.make_node


def test_of_two_imports_of_a_domain_the_higher_binds(reprise):
    x = np.arange(8, dtype=np.float32).reshape(2, 2, 2)
    model = model_of([node("Softmax", ["x"], ["y"])], [tensor("x", shape=x.shape)], [tensor("y")])
    model.opset_import.insert(0, helper.make_opsetid("ai.onnx", 11))  # There, axis 1 and all after.
    expected = np.exp(x) / np.exp(x).sum(-1, keepdims=True)
    np.testing.assert_allclose(reprise.run(model, [x])[0], expected, rtol=1e-6)


F, I = "float32", "int64"  # noqa: E741
LEAST, MOST = -(2**63), 2**63 - 1
MALFORMED = {
    "mixed types": single("FusedMatMul", (F, [2, 2]), (I, [2, 2]), domain="com.microsoft"),
    "least window": single("HannWindow", LEAST),
    "most bands": single("MelWeightMatrix", MOST, 16, 8000, np.float32(0), np.float32(4000)),
    "most units": single("RNN", (F, [1, 1, 1]), (F, [1, 1, 1]), (F, [1, 1, 1]), hidden_size=MOST),
    "widest gaps": single("Col2Im", (F, [1, 5, 1]), [5], [5], dilations=[2**62 + 1]),
    "longest strides": single(
        "MaxUnpool", (F, [1, 1, 3]), (I, [1, 1, 3]), kernel_shape=[2], strides=[MOST]
    ),
    "least grid": single("AffineGrid", (F, [1, 2, 3]), [1, 1, 2, LEAST], align_corners=1),
}


def test_a_malformed_node_is_refused_by_name(reprise, tmp_path):
    paths = [saved(model, tmp_path, f"{name}.onnx") for name, model in MALFORMED.items()]
    cases = reprise.json("check", *paths, status=2)["cases"]
    for name, case in zip(MALFORMED, cases, strict=True):
        assert case["result"] == "refused" and "'odd'" in case["reason"], (name, case)


def test_a_sum_of_prime_length_is_cut_without_a_long_search(reprise, tmp_path):
    names = [f"x{k}" for k in range(40)]
    nodes = [node("ReduceSum", [name], [f"sum of {name}"]) for name in names]
    inputs = [tensor(name, shape=[2**36 - 5]) for name in names]
    model = saved(model_of(nodes, inputs, [tensor(n.output[0]) for n in nodes]), tmp_path)
    done = reprise("build", model, "--target=cpu", "-o", tmp_path / "a.rpe", **QUICK_AND_SMALL)
    assert "Built" in done.stdout
