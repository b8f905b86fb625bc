"""Quantised models reach the products of bytes."""

import numpy as np
import onnxruntime as ort
import pytest
import reprise as rp
from numpy.testing import assert_allclose, assert_array_equal
from onnx.helper import make_node
from small_models import model_of, single, tensor

pytestmark = pytest.mark.cpu_only
RNG = np.random.default_rng(0)


def codes(dtype, *shape):
    return RNG.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def plan_of(model, **options):
    return rp.Plan(rp.build(model.SerializeToString(), backend="cpu"), **options)


def run(plan, **feed):
    for name, value in feed.items():
        plan.upload(name, value)
    plan.run()
    return plan.download("y")


def kernels(plan):
    return [step["kernel"].split()[0] for step in plan.report()["steps"]]


def expected(model, **feed):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(model.SerializeToString(), options).run(None, feed)[0]


@pytest.mark.parametrize("depth", [17, 1537])
@pytest.mark.parametrize("a_type", ["uint8", "int8"])
@pytest.mark.parametrize("b_type", ["uint8", "int8"])
def test_matmul_integer_is_one_exact_product(depth, a_type, b_type):
    a, b, b_zero = codes(a_type, 2, 5, depth), codes(b_type, depth, 70), codes(b_type, 70)
    a_zero = codes(a_type, 1)
    plan = plan_of(single("MatMulInteger", (a_type, a.shape), b, (a_type, [1]), b_zero))
    assert kernels(plan).count("bytes") == 1
    assert_array_equal(
        run(plan, i0=a, i2=a_zero), (a.astype(int) - a_zero) @ (b.astype(int) - b_zero)
    )


@pytest.mark.parametrize(("channels", "groups"), [(3, 1), (40, 1), (64, 2)])
def test_conv_integer_pads_with_its_zero_point(channels, groups):
    x, w = codes("uint8", 2, channels, 6, 7), codes("uint8", 10, channels // groups, 3, 3)
    zeros = np.uint8(77), np.uint8(131)
    model = single("ConvInteger", ("uint8", x.shape), w, *zeros, pads=[1, 2, 0, 1], group=groups)
    model.graph.output[0].CopyFrom(tensor("y", "int32"))
    plan = plan_of(model)
    assert kernels(plan).count("bytes") == 1
    assert_array_equal(run(plan, i0=x), expected(model, i0=x))


def dynamically_quantized(rows):
    nodes = [make_node("DynamicQuantizeLinear", ["x"], ["q", "scale", "zero"])]
    for name in "uv":  # Siblings, which are merged.
        nodes += [
            make_node("MatMulInteger", ["q", name, "zero", f"{name}0"], [f"{name}1"]),
            make_node("Cast", [f"{name}1"], [f"{name}2"], to=1),
            make_node("Mul", [f"{name}2", "scale"], [f"{name}3"]),
        ]
    nodes += [make_node("Concat", ["u3", "v3"], ["y"], axis=1)]
    weights = {"u": codes("uint8", 300, 40), "v": codes("uint8", 300, 24)}
    zeros = {"u0": np.uint8(120), "v0": codes("uint8", 24)}
    return model_of(nodes, [tensor("x", shape=[rows, 300])], [tensor("y")], **weights, **zeros)


@pytest.mark.parametrize("rows", [1, 9, 150])
def test_dynamic_quantization(rows):
    model, x = dynamically_quantized(rows), RNG.standard_normal((rows, 300), "f4")
    plan = plan_of(model)
    assert "bytes" in kernels(plan)
    assert_allclose(run(plan, x=x), expected(model, x=x), rtol=1e-6)
    x[-1, -1] = np.nan
    with pytest.raises(rp.Error, match="NaN"):
        run(plan, x=x)


def test_dynamic_quantization_with_open_rows():
    model = dynamically_quantized("rows")
    profiles = [{"x": ((1, 300), (4, 300), (9, 300))}]
    engine = rp.build(model.SerializeToString(), backend="cpu", profiles=profiles)
    context = rp.Context(engine, backend="cpu", specialize="none")
    for rows in (7, 5):
        x = RNG.standard_normal((rows, 300), "f4")
        assert_allclose(context(x=x)["y"], expected(model, x=x), rtol=1e-6)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_a_quantized_block_with_a_pool_and_a_residual(dtype):
    """Its scales are powers of two, so that floats and integers give the same result."""

    def through_bytes(x, y, *between):
        quantize = make_node("QuantizeLinear", [x, "scale", "zero"], [f"{x}q"])
        pools = [
            make_node(op, [f"{x}q"], [f"{x}p"], kernel_shape=[3, 3], pads=[1] * 4) for op in between
        ]
        last = f"{x}p" if between else f"{x}q"
        return [quantize, *pools, make_node("DequantizeLinear", [last, "scale", "zero"], [y])]

    nodes = [
        make_node("DequantizeLinear", ["w", "scales"], ["weights"], axis=0),
        *through_bytes("x", "first"),
        make_node("Conv", ["first", "weights"], ["second"]),
        *through_bytes("second", "a", "MaxPool"),
        make_node("Conv", ["a", "weights"], ["b"], pads=[1] * 4),
        *through_bytes("b", "c"),
        make_node("Add", ["a", "c"], ["d"]),
        *through_bytes("d", "y"),
    ]
    x = RNG.standard_normal((1, 20, 9, 8), "f4")
    model = model_of(
        nodes,
        [tensor("x", shape=x.shape)],
        [tensor("y")],
        scale=np.float32(1 / 32),
        zero=np.array(100 if dtype == "uint8" else -30, dtype),
        w=codes("int8", 20, 20, 3, 3),
        scales=np.float32(0.5) ** RNG.integers(10, 13, 20).astype("f4"),
    )
    plan = plan_of(model)
    assert {"bytes", "pool"} <= set(kernels(plan))
    assert_array_equal(run(plan, x=x), expected(model, x=x))


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("groups", [1, 40])
@pytest.mark.parametrize("after", [[], ["Relu"], ["Add"]])
def test_any_scales_move_only_results_next_to_a_tie(dtype, groups, after):
    def through_bytes(x, y, scale):
        return [
            make_node("QuantizeLinear", [x, scale, "zero"], [f"{x}q"]),
            make_node("DequantizeLinear", [f"{x}q", scale, "zero"], [y]),
        ]

    nodes = [
        make_node("DequantizeLinear", ["w", "scales"], ["weights"], axis=0),
        make_node("DequantizeLinear", ["v", "scales"], ["mixer"], axis=0),
        *through_bytes("x", "first", "fine"),
        make_node("Conv", ["first", "mixer"], ["second"]),
        *through_bytes("second", "a", "fine"),
        make_node("Conv", ["a", "weights", "bias"], ["b"], pads=[1] * 4, group=groups),
        *[make_node(op, ["b", "a"][: 1 + (op == "Add")], ["c"]) for op in after],
        *through_bytes("c" if after else "b", "d", "coarse"),
        make_node("Conv", ["d", "mixer"], ["y"]),
    ]
    x = RNG.standard_normal((1, 40, 19, 23), "f4")
    model = model_of(
        nodes,
        [tensor("x", shape=x.shape)],
        [tensor("y")],
        fine=np.float32(0.0313),
        coarse=np.float32(0.0471),
        zero=np.array(101 if dtype == "uint8" else -27, dtype),
        w=codes("int8", 40, 40 // groups, 3, 3) // (8 if groups == 1 else 1),
        v=(np.eye(40)[..., None, None] * 120).astype("int8"),
        scales=RNG.uniform(0.005, 0.01, 40).astype("f4"),
        bias=RNG.standard_normal(40, "f4"),
    )
    plan = plan_of(model)
    names = [step["kernel"] for step in plan.report()["steps"] if "x" in step["kernel"]]
    assert [name.split()[0] for name in names[:2]] == [
        "bytes",
        "depthwise8" if groups > 1 else "bytes",
    ]
    assert not any("epilogue" in name for name in names[:2])
    apart = np.abs(run(plan, x=x) - expected(model, x=x))
    assert apart.max() < 1.21 * 0.0471  # One step of the codes, through the last layer.
    assert (apart > 1e-5).mean() < 2e-3
