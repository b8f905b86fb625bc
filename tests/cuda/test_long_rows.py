"""Norms and softmaxes of a few long rows, which are cut into pieces."""

import numpy as np
import pytest
from on_gpu import noise, run, write
from onnx.helper import make_node as node

from bench.records import relative_error

FP32 = "--precision", "fp32"


def normalized(x, groups):
    rows = x.astype(np.float64).reshape(groups, -1)
    rows -= rows.mean(1, keepdims=True)
    return (rows / np.sqrt((rows**2).mean(1, keepdims=True) + 1e-5)).reshape(x.shape)


@pytest.mark.parametrize(
    ("groups", "sides"), [(1, (127, 131)), (1, (1, 16411)), (2, (192, 192)), (16, (113, 251))]
)
def test_a_group_norm_between_convolutions_takes_two_steps(gpu, tmp_path, groups, sides):
    """As exporters spell it. The image rises along its rows, so that the pieces' means differ."""
    x = noise(1, 16, *sides) + np.linspace(-3, 5, sides[1], dtype=np.float32) * 2
    x += np.linspace(0, 9, sides[0], dtype=np.float32)[:, None]
    nodes = [
        node("Conv", ["x", "same"], ["p"]),
        node("Reshape", ["p", "flat"], ["rows"]),
        node("InstanceNormalization", ["rows", "ones", "zeros"], ["normal"]),
        node("Reshape", ["normal", "shape"], ["q"]),
        node("Mul", ["q", "scale"], ["r"]),
        node("Conv", ["r", "same"], ["y"]),
    ]
    constants = {"same": np.eye(16, dtype=np.float32)[..., None, None], "scale": noise(16, 1, 1)}
    constants |= {"ones": np.ones(groups, np.float32), "zeros": np.zeros(groups, np.float32)}
    constants |= {"flat": np.int64([1, groups, -1]), "shape": np.int64(x.shape)}
    output, kernels = run(gpu, write(tmp_path, nodes, {"x": x}, constants), *FP32)
    assert sum(not kernel.startswith("product") for kernel in kernels) == 2, kernels
    assert relative_error([output], [normalized(x, groups) * constants["scale"]]) < 2e-6


def test_a_mean_far_above_the_deviation_costs_no_digits(gpu, tmp_path):
    x = noise(2, 300_007) + np.float32([[4096], [0]])
    nodes = [node("LayerNormalization", ["x", "ones"], ["y", "mean"])]
    model = write(tmp_path, nodes, {"x": x}, {"ones": np.ones_like(x[0])}, ("y", "mean"))
    output, kernels = run(gpu, model, *FP32)
    assert len(kernels) == 2, kernels
    assert abs(output - normalized(x, 2)).max() < 1e-3  # Two units in the mean's last place.
    mean = np.load(tmp_path / "output_1.npy")
    assert abs(mean - x.mean(1, np.float64, keepdims=True)).max() < 1e-3


def test_a_softmax_passes_over_hidden_pieces_and_keeps_a_nan_to_its_row(gpu, tmp_path):
    x = noise(2, 500_009) * 4
    x[0, 1000:300_000], x[1, -1] = -np.inf, np.nan
    output, kernels = run(
        gpu, write(tmp_path, [node("Softmax", ["x"], ["y"])], {"x": x}, {}), *FP32
    )
    assert len(kernels) == 3, kernels
    powers = np.exp(x[0].astype(np.float64))
    assert relative_error([output[0]], [powers / powers.sum()]) < 2e-6
    assert np.isnan(output[1]).all()


def test_the_first_of_equal_tops_is_found_across_pieces(gpu, tmp_path):
    x = noise(2, 700_001)
    x[0, [300_000, 650_000]] = x[1, -1] = 9
    nodes = [node("ArgMax", ["x"], ["i"], axis=1), node("Cast", ["i"], ["y"], to=1)]
    output, kernels = run(gpu, write(tmp_path, nodes, {"x": x}, {}), *FP32)
    assert len(kernels) == 3, kernels
    assert output.ravel().tolist() == [300_000, 700_000]
