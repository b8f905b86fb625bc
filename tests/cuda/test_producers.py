"""Steps that the next one does as well: in a product's blocks, or in a norm's."""

import numpy as np
import pytest
from on_gpu import expected, noise, run, weights, write
from onnx.helper import make_node as node

from bench.records import relative_error


def inverted_block(channels, side=14):
    nodes = [
        node("Conv", ["x", "expand"], ["p"]),
        node("Conv", ["p", "window"], ["q"], group=channels, pads=[1] * 4, name="depthwise"),
        node("Conv", ["q", "project"], ["y"]),
    ]
    constants = {"expand": noise(channels, 8, 1, 1), "window": noise(channels, 1, 3, 3)}
    constants["project"] = noise(40, channels, 1, 1) / 16
    return nodes, {"x": noise(1, 8, side, side)}, constants


def patches(channels):
    """Each of the product's four taps has channels that end within 128 bytes."""
    nodes, inputs, constants = inverted_block(channels)
    nodes[-1] = node("Conv", ["q", "project"], ["y"], strides=[2, 2])
    return nodes, inputs, constants | {"project": noise(40, channels, 2, 2) / 16}


def narrow_layer():
    """The norm's result is the product's operand, and the residual after the next."""
    nodes = [
        node("LayerNormalization", ["x", "scale"], ["n"]),
        node("MatMul", ["n", "up"], ["h"]),
        node("MatMul", ["h", "down"], ["d"]),
        node("Add", ["n", "d"], ["y"]),
    ]
    constants = {"scale": noise(48), "up": weights(48, 200), "down": weights(200, 48)}
    return nodes, {"x": noise(53, 48) + 3}, constants


@pytest.mark.parametrize(
    "made", [inverted_block(72), inverted_block(328), patches(24), patches(40), narrow_layer()]
)
def test_a_product_computes_its_own_activations(gpu, tmp_path, made):
    nodes, inputs, constants = made
    model = write(tmp_path, nodes, inputs, constants)
    output, kernels = run(gpu, model)
    assert len(kernels) == 2 and any(" > product" in kernel for kernel in kernels), kernels
    assert relative_error([output], expected(model, inputs)) < 3e-3


def test_an_overflow_on_the_way_names_the_node_that_gave_the_value(gpu, tmp_path):
    nodes, inputs, constants = inverted_block(72)
    constants["window"][-1] = 1e6
    failure = gpu("run", write(tmp_path, nodes, inputs, constants), status=1).stderr
    assert "overflowed" in failure and "error: node 'depthwise'" in failure


def test_a_nan_stays_within_its_windows(gpu, tmp_path):
    """Neither the depth that pads a tile nor the rows that do may pass it on."""
    nodes, inputs, constants = inverted_block(328, 13)
    inputs["x"][0, 0, -1, -1] = np.nan
    output, _ = run(gpu, write(tmp_path, nodes, inputs, constants))
    assert np.isnan(output[..., -2:, -2:]).all() and np.isnan(output).sum() == 40 * 4


def test_windows_of_a_norm_are_stored_in_their_order(gpu, tmp_path):
    nodes = [
        node("LayerNormalization", ["x", "scale"], ["n"]),
        node("Reshape", ["n", "cut"], ["c"]),
        node("Transpose", ["c"], ["t"], perm=[0, 2, 1, 3, 4]),
        node("Reshape", ["t", "windows"], ["w"]),
        node("MatMul", ["w", "matrix"], ["y"]),
    ]
    constants = {"scale": noise(512), "matrix": weights(512, 1024)}
    constants |= {"cut": np.int64([2, 7, 2, 7, 512]), "windows": np.int64([4, 49, 512])}
    inputs = {"x": noise(14, 14, 512)}
    model = write(tmp_path, nodes, inputs, constants)
    output, kernels = run(gpu, model)
    assert len(kernels) == 2 and kernels[1].endswith("bulk"), kernels
    assert relative_error([output], expected(model, inputs)) < 3e-3


def test_a_norm_takes_over_the_start_of_a_residual_path(gpu, tmp_path):
    nodes = [
        node("Tanh", ["x"], ["start"]),
        node("LayerNormalization", ["start", "scale"], ["n"]),
        node("MatMul", ["n", "matrix"], ["d"]),
        node("Add", ["start", "d"], ["y"]),
    ]
    inputs = {"x": noise(40, 768)}
    model = write(tmp_path, nodes, inputs, {"scale": noise(768), "matrix": weights(768, 768)})
    output, kernels = run(gpu, model)
    assert kernels[0].startswith("rows"), kernels
    assert relative_error([output], expected(model, inputs)) < 3e-3


def test_an_enlarged_part_is_written_straight_into_its_concatenation(gpu, tmp_path):
    nodes = [
        node("Conv", ["x", "a"], ["p"]),
        node("Conv", ["p", "b"], ["q"], strides=[2, 2]),
        node("Resize", ["q", "", "twice"], ["r"], mode="linear"),
        node("Concat", ["p", "r"], ["both"], axis=1),
        node("Conv", ["both", "c"], ["y"], pads=[1] * 4),
    ]
    constants = {"a": noise(32, 4, 1, 1), "b": weights(32, 32, 1, 1), "c": weights(8, 64, 3, 3)}
    inputs = {"x": noise(1, 4, 96, 96)}
    model = write(tmp_path, nodes, inputs, constants | {"twice": np.float32([1, 1, 2, 2])})
    output, kernels = run(gpu, model)
    assert " ".join(kernels).count("map") == 1, kernels
    assert relative_error([output], expected(model, inputs)) < 3e-3
