"""Products that need nothing of each other, which share a step."""

import json

import numpy as np
from on_gpu import expected, noise, run, weights, write
from onnx.helper import make_node as node

from bench.records import relative_error


def convolution(x, y, constants, channels, side):
    constants[f"{y}.w"] = np.roll(noise(*channels, side, side), len(constants)) / (6 * side)
    return node("Conv", [x, f"{y}.w"], [y], pads=[side // 2] * 4, name=y)


def widths(kernels):
    return [kernel.count("product") for kernel in kernels]


def test_a_shortcut_runs_beside_the_path_that_it_skips(gpu, tmp_path):
    """Exporters put it last, next to the sum."""
    inputs, constants = {"x": noise(1, 4, 14, 14)}, {}
    nodes = [
        convolution("x", "p", constants, (32, 4), 1),
        convolution("p", "a", constants, (64, 32), 3),
        convolution("a", "b", constants, (64, 64), 3),
        convolution("p", "shortcut", constants, (64, 32), 1),
        node("Add", ["b", "shortcut"], ["y"]),
    ]
    model = write(tmp_path, nodes, inputs, constants)
    output, kernels = run(gpu, model)
    assert widths(kernels) == [1, 2, 1], kernels
    assert relative_error([output], expected(model, inputs)) < 3e-3
    step = json.loads(model.with_suffix(".json").read_text())["steps"][1]
    assert step["flops"] == 2 * 14 * 14 * 64 * 32 * (9 + 1)


def test_heads_advance_layer_by_layer_and_a_fault_names_its_own(gpu, tmp_path):
    inputs, constants = {"x": noise(1, 4, 12, 12)}, {}
    nodes = [convolution("x", "p", constants, (32, 4), 1)]
    for head, side in zip("abc", (1, 3, 5), strict=True):
        nodes.append(convolution("p", f"{head}1", constants, (32, 32), side))
        nodes.append(convolution(f"{head}1", f"{head}2", constants, (16, 32), 3))
    nodes.append(node("Concat", ["a2", "b2", "c2"], ["y"], axis=1))
    model = write(tmp_path, nodes, inputs, constants)
    output, kernels = run(gpu, model)
    assert widths(kernels)[:3] == [1, 3, 3], kernels
    assert relative_error([output], expected(model, inputs)) < 3e-3
    constants["b1.w"] *= 1e5
    failure = gpu("run", write(tmp_path, nodes, inputs, constants), status=1).stderr
    assert "overflowed" in failure and "'b1'" in failure


def test_a_state_is_replaced_only_after_the_product_that_reads_it(gpu, tmp_path):
    nodes = [
        node("MatMul", ["x", "a"], ["p"]),
        node("MatMul", ["p", "b"], ["q"]),
        node("MatMul", ["p", "c"], ["r"]),
        node("MatMul", ["q", "c"], ["s"]),
        node("Add", ["s", "h"], ["y"]),
        node("MatMul", ["r", "a"], ["next"]),
    ]
    inputs = {"x": noise(40, 64), "h": noise(40, 64)[::-1].copy()}
    constants = {name: np.roll(weights(64, 64), k) for k, name in enumerate("abc")}
    model = write(tmp_path, nodes, inputs, constants, ("y", "next"))
    assert widths(run(gpu, model)[1])[-1] == 2
    output, kernels = run(gpu, model, "--state", "h=next")
    assert widths(kernels)[-2:] == [1, 1], kernels
    assert relative_error([output], expected(model, inputs)) < 3e-3
