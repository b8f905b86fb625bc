"""The core ops where the node cases stop: their attributes swept, their types, their old versions,
and the values at which implementations go wrong."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper
from op_cases import Weight, make_model, reference

END = np.iinfo(np.int64).max
SPECIAL = np.array([np.nan, np.inf, -np.inf, 0, -0.0, 1.5, -2.5, 100, -100], np.float32)
INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
SMALL_FLOATS = [
    *(ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2),
    *(ml_dtypes.float8_e5m2fnuz, ml_dtypes.float4_e2m1fn),
]


def ints(*numbers):
    return Weight(numbers, np.int64)


def code_of(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def gives(*outputs):
    return [outputs]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_nan_and_infinity_pass_through(sweep):
    x, one = SPECIAL, np.float32(1)
    for op in ("Relu", "LeakyRelu", "Elu", "Selu", "Sigmoid", "HardSigmoid", "Tanh", "Sign", "Erf"):
        sweep.op(op, x, oracle=reference)
    sweep.op("Softplus", x, oracle=gives(np.logaddexp(x, 0)))
    sweep.op("Clip", x, Weight(-one), one, oracle=gives(np.clip(x, -1, 1)))
    sweep.op("Clip", x, opset=7, min=0.0, max=6.0, oracle=gives(np.clip(x, 0, 6)))
    for op, function in (("Min", np.minimum), ("Max", np.maximum)):
        sweep.op(op, x[:, None], x, oracle=gives(function(x[:, None], x)))
        rows = np.array([np.roll(x, k) for k in range(9)])[:, :4]
        sweep.op(f"Reduce{op}", rows, ints(1), oracle=gives(function.reduce(rows, 1)[:, None]))
    pooled = np.maximum(x[1:], x[:-1])
    sweep.op("MaxPool", x[None, None], kernel_shape=[2], oracle=gives(pooled[None, None]))
    sweep.check()


def test_reductions_of_nothing_give_their_identities(sweep):
    identities = {"Sum": 0, "Prod": 1, "Max": -np.inf, "Min": np.inf, "L2": 0, "LogSumExp": -np.inf}
    for op, identity in identities.items():
        expected = np.full((2, 1), identity, np.float32)
        sweep.op(f"Reduce{op}", np.zeros((2, 0), np.float32), ints(-1), oracle=gives(expected))
    sweep.op("ReduceMax", np.zeros(0, np.int32), keepdims=0, oracle=gives(np.int32(-(2**31))))
    sweep.op("MatMul", sweep.normal(2, 0), sweep.normal(0, 3), oracle=gives(np.zeros((2, 3), "f")))
    sweep.op("ReduceMean", sweep.normal(2, 0), ints(1))
    sweep.op("Softmax", sweep.normal(0, 3))
    sweep.op("Concat", sweep.normal(0), y := sweep.normal(2, 3), axis=1, oracle=gives(y))
    sweep.check()


def test_old_versions_keep_their_meaning(sweep):
    x = sweep.normal(2, 4, 3, 2)
    for op, opset, axis in itertools.product(
        ("Softmax", "LogSoftmax", "Hardmax"), (7, 11, 13), (None, 2)
    ):
        sweep.op(op, x, opset=opset, axis=axis)
    sweep.op("Slice", x, opset=9, starts=[1, -2], ends=[END, 9], axes=[0, 2])
    sweep.op("Pad", x, opset=10, pads=[0, 1, -1, 0, 1, 0, 0, 2], value=3.0)
    sweep.op("Split", x, opset=11, outputs=2, split=[1, 3], axis=1)
    sweep.op("Unsqueeze", x, opset=11, axes=[-1, 1])
    sweep.op("Squeeze", x[:1, :, :1], opset=11)
    sweep.op("ReduceSum", x, opset=11, axes=[1, -1])
    sweep.op("Dropout", x, opset=7, ratio=0.3)
    sweep.op("DepthToSpace", x, opset=7, blocksize=2)
    sweep.op("Gemm", x[0, 0], x[1, 1], x[0, 0, 0], opset=7, transA=1, beta=0.5)
    statistics = [Weight(sweep.uniform(0.5, 2, 4, 3, 2)) for _ in range(4)]
    sweep.op("BatchNormalization", x, *statistics, opset=7, spatial=0)
    scale, bias = sweep.normal(2, 1), sweep.normal(2, 1)
    groups = x.reshape(2, 2, -1)
    y = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    y = (y * scale + bias).reshape(x.shape)
    sweep.op(
        "GroupNormalization", x, scale[:, 0], bias[:, 0], opset=18, num_groups=2, oracle=gives(y)
    )
    sweep.check()


def test_retired_ops(sweep):
    x = sweep.normal(2, 3, 5, 6)
    sweep.op("ImageScaler", x, opset=8, scale=0.5, bias=[1.0, -2.0, 3.0])
    sweep.op("Scale", x, opset=8, scale=3.0)
    for op in ("Affine", "ScaledTanh", "ParametricSoftplus"):
        sweep.op(op, x, opset=8, alpha=0.7, beta=1.5)
    for scale in (None, [2, 3]):
        sweep.op("Crop", x, opset=8, border=[1, 2, 0, 1], scale=scale)
    sweep.op("DynamicSlice", x, ints(1, -3), ints(9, -1), ints(1, 3), opset=9)
    sweep.check()


def test_slices_and_pads_at_their_edges(sweep):
    x = np.arange(7, dtype=np.int32)
    bounds = (-END - 1, -8, -7, -2, 0, 3, 7, END)
    for _ in range(24):
        start, end, step = sweep.pick(*bounds), sweep.pick(*bounds), sweep.pick(1, 2, -1, -3, END)
        # Unlike NumPy, ONNX moves a start before the first element to that element.
        expected = x[max(start, -7) : end : step]
        sweep.op("Slice", x, ints(start), ints(end), ints(0), ints(step), oracle=gives(expected))
    for mode, size in itertools.product(("reflect", "edge", "wrap"), (1, 2, 4)):
        y = x[:size]
        sweep.op("Pad", y, ints(9, 6), mode=mode, oracle=gives(np.pad(y, (9, 6), mode)))
        sweep.op("Pad", x, ints(-size, 5), mode=mode, oracle=gives(np.pad(x[size:], (0, 5), mode)))
    sweep.check()


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_keep_every_bit(sweep, dtype):
    limits = np.iinfo(dtype)
    numbers = [limits.max, limits.max - 2, limits.min + 1, 7, 3, *((-7, -3) if limits.min else ())]
    a, b = np.array(numbers, dtype)[:, None], np.array(numbers, dtype)
    quotient = ((a - np.fmod(a, b)) // b).astype(dtype)
    results = {"Add": a + b, "Sub": a - b, "Mul": a * b, "Div": quotient, "Mod": a % b}
    results |= {"Max": np.maximum(a, b), "Less": a < b, "Equal": a == b}
    nodes = [helper.make_node(op, ["a", "b"], [op]) for op in results]
    nodes += [helper.make_node("Mod", ["a", "b"], ["fmod"], fmod=1)]
    results["fmod"] = np.fmod(a, b)
    for to in (*INTEGERS, np.float32, np.float64, bool):
        nodes += [helper.make_node("Cast", ["b"], [np.dtype(to).name], to=code_of(to))]
        results[np.dtype(to).name] = b.astype(to)
    feed = {"a": a, "b": b}
    sweep.model(make_model(nodes, feed, results, 21), [feed], gives(*results.values()), 0)
    sweep.check()


def test_powers_and_products_keep_every_bit(sweep):
    base, exponent = np.array([[3], [-3], [1], [-1]]), np.array([0, 1, 2, 39])
    sweep.op("Pow", base, exponent, oracle=gives(base**exponent))
    sweep.op(
        "Pow", base, np.array([-1, -2]), oracle=gives(np.array([[0, 0], [0, 0], [1, 1], [-1, 1]]))
    )
    for dtype, unit in ((np.float32, 2.0**-23), (np.float64, 2.0**-52), (np.int64, 2**55)):
        x = (1 + sweep.integers(1, 9, 64, 64) * unit).astype(dtype)
        sweep.op("MatMul", x, Weight(np.eye(64), dtype), oracle=gives(x), tolerance=0)
    sweep.check()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", SMALL_FLOATS)
def test_every_code_of_a_small_float(sweep, dtype):
    codes = np.arange(2 ** ml_dtypes.finfo(dtype).bits, dtype=np.uint8).view(dtype)
    numbers = codes.astype(np.float32)
    sweep.op("Cast", codes, opset=23, to=TensorProto.FLOAT, oracle=gives(numbers), tolerance=0)
    finite = np.unique(numbers[np.isfinite(numbers)])
    ties = (finite[1:] + finite[:-1]) / 2
    x = np.concatenate(
        [finite, ties, np.nextafter(ties, 1e9), np.nextafter(ties, -1e9), finite * 1.1, SPECIAL[1:]]
    )
    for saturate in (0, 1):
        expected = (np.clip(x, finite[0], finite[-1]) if saturate else x).astype(dtype)
        sweep.op(
            "Cast",
            x,
            opset=23,
            to=code_of(dtype),
            saturate=saturate,
            oracle=gives(expected),
            tolerance=0,
        )
    sweep.check()


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_cast_to_16_bits_rounds_even_inside_a_kernel(sweep, dtype):
    bits = np.arange(1 << 16, dtype=np.uint16)
    bits = bits[np.isfinite(bits.view(dtype).astype(np.float32))]
    sweep.op(
        "BitCast", bits, opset=26, to=code_of(dtype), oracle=gives(bits.view(dtype)), tolerance=0
    )
    sweep.op("BitCast", bits.view(dtype), opset=26, to=TensorProto.UINT16, oracle=gives(bits))
    x = np.append(sweep.normal(99) * 300, np.float32(1e6))
    nodes = [
        helper.make_node("Cast", [a], [b], to=code_of(t))
        for a, b, t in (("x", "h", dtype), ("h", "y", "f"))
    ]
    with np.errstate(over="ignore"):
        sweep.model(
            make_model(nodes, {"x": x}, ["y"], 21),
            [{"x": x}],
            gives(x.astype(dtype).astype("f")),
            0,
        )
    sweep.check()


def test_a_cast_to_a_float_and_back_rounds(sweep):
    odd = np.arange(99) * 7
    for x, dtype in [
        (odd / 3, np.float32),
        (np.int32(odd + (1 << 24)), np.float32),
        (odd + (1 << 24), np.float32),
        (odd + (1 << 53), np.float64),
    ]:
        nodes = [
            helper.make_node("Cast", ["x"], ["f"], to=code_of(dtype)),
            helper.make_node("Cast", ["f"], ["y"], to=code_of(x.dtype)),
        ]
        expected = x.astype(dtype).astype(x.dtype)
        sweep.model(make_model(nodes, {"x": x}, ["y"], 21), [{"x": x}], gives(expected), 0)
    sweep.check()


def test_quantisers_saturate_and_round_to_even(sweep):
    x = np.concatenate([np.arange(-300, 300) / 4, [1e9, -1e9, np.inf, -np.inf]]).astype(np.float32)
    for dtype in (np.uint8, np.int8, np.uint16, np.int16, ml_dtypes.int4, ml_dtypes.uint4):
        limits, zero = ml_dtypes.iinfo(dtype), np.array(3, dtype)
        q = np.clip(np.rint(x * 2) + 3, limits.min, limits.max).astype(np.int32)
        sweep.op("QuantizeLinear", x, Weight(0.5, "f"), Weight(zero), oracle=gives(q.astype(dtype)))
        y = (q - 3).astype(np.float32) / 2
        sweep.op(
            "DequantizeLinear", Weight(q.astype(dtype)), np.float32(0.5), zero, oracle=gives(y)
        )
    for axis, block, shape in ((0, None, [3]), (-1, None, [5]), (1, 2, [3, 3]), (0, 2, [2, 5])):
        scale, zero = sweep.uniform(0.01, 0.1, *shape), sweep.integers(0, 255, *shape, dtype="B")
        sweep.op("QuantizeLinear", sweep.normal(3, 5), scale, zero, axis=axis, block_size=block)
        q = sweep.integers(0, 255, 3, 5, dtype="B")
        sweep.op("DequantizeLinear", q, scale, zero, axis=axis, block_size=block)
    sweep.op("DynamicQuantizeLinear", np.zeros(4, np.float32), outputs=3)
    sweep.check()


def test_integer_products_are_exact_past_24_bits(sweep):
    a, b = (
        sweep.integers(200, 255, 3, 1100, dtype="B"),
        sweep.integers(100, 127, 1100, 8, dtype="b"),
    )
    rows, columns = sweep.integers(0, 9, 3, dtype="B"), sweep.integers(-128, -120, 8, dtype="b")
    product = (a.astype(np.int32) - rows[:, None]) @ (b.astype(np.int32) - columns)
    sweep.op("MatMulInteger", a, Weight(b), rows, Weight(columns), oracle=gives(product))
    for channels, side, group in ((130, 3, 1), (130, 3, 2), (2, 17, 1)):
        x = sweep.integers(200, 255, 1, channels, side + 1, side, dtype="B")
        w = Weight(sweep.integers(200, 255, 4, channels // group, side, side, dtype="B"))
        sweep.op("ConvInteger", x, w, np.uint8(2), np.uint8(1), group=group, pads=[1, 0, 1, 1])
    x, w = (
        sweep.integers(0, 255, 1, 4, 6, 5, dtype="B"),
        sweep.integers(0, 255, 6, 2, 3, 3, dtype="B"),
    )
    scales, bias = (
        np.exp2(sweep.integers(-8, -6, 6)).astype("f"),
        sweep.integers(-999, 999, 6, dtype="i"),
    )
    one, middle = np.float32(1), np.uint8(120)
    sweep.op(
        "QLinearConv",
        x,
        one,
        middle,
        w,
        scales,
        middle,
        one * 4,
        middle,
        bias,
        group=2,
        pads=[1] * 4,
    )
    sweep.check()


def test_windows(sweep):
    for _ in range(12):
        rank = sweep.int(1, 3)
        x, kernel = sweep.normal(2, 4, *sweep.ints(rank, 5, 8)), sweep.ints(rank, 2, 3)
        window = {
            "kernel_shape": kernel,
            "strides": sweep.ints(rank, 1, 3),
            "dilations": sweep.ints(rank, 1, 2),
        }
        pads = {"pads": sweep.ints(2 * rank, 0, 1), "ceil_mode": sweep.int(0, 1)}
        sweep.op("MaxPool", x, outputs=2, storage_order=sweep.int(0, 1), **window, **pads)
        sweep.op("AveragePool", x, count_include_pad=sweep.int(0, 1), **window, **pads)
        sweep.op("LpPool", x, p=sweep.int(1, 3), **window, **pads)
        window["dilations"] = None
        window["strides"] = sweep.ints(rank, 1, 2)
        full = [
            s * (n - 1) + k for s, n, k in zip(window["strides"], x.shape[2:], kernel, strict=True)
        ]
        padding = sweep.pick(
            {"auto_pad": "SAME_UPPER"},
            {"auto_pad": "SAME_LOWER"},
            {"output_shape": [n - sweep.int(0, 3) for n in full]},
        )
        sweep.op(
            "ConvTranspose", x, Weight(sweep.normal(4, 3, *kernel)), group=2, **window, **padding
        )
    sweep.op("GlobalLpPool", x, opset=21, p=3)
    sweep.op("LRN", sweep.normal(1, 7, 2, 2), size=3, alpha=0.5)
    sweep.check()


def test_einsum(sweep):
    sizes = dict(zip("abcdA", (2, 3, 4, 5, 3), strict=True))
    for equation in ("ab,bc,cd->ad", "aab->ba", "aa", "bA", "ab,cd->ac", "a,a,a->", "abc,b", ",a"):
        inputs = [
            sweep.normal(*(sizes[c] for c in term)) for term in equation.split("->")[0].split(",")
        ]
        sweep.op("Einsum", *inputs, equation=equation, oracle=gives(np.einsum(equation, *inputs)))
    a, b = sweep.normal(2, 1, 3, 4), sweep.normal(5, 4, 2)
    for equation in ("...ab, ...bc -> c...a", "...ab,...bc"):
        sweep.op("Einsum", a, b, equation=equation, oracle=gives(np.einsum(equation, a, b)))
    sweep.check()


def test_scalars_high_ranks_and_many_inputs(sweep):
    x, scalar = sweep.normal(2, 1, 3, 2, 1, 2, 2, 3, 2), sweep.normal()
    sweep.op("Transpose", x, perm=[8, 0, 3, 1, 7, 2, 6, 4, 5])
    sweep.op("MatMul", x, sweep.normal(2, 1, 1, 2, 4))
    sweep.op("ReduceMean", x, ints(0, 3, 7))
    sweep.op("ReduceSum", scalar)
    sweep.op("Expand", scalar, ints(2, 1))
    sweep.op("Reshape", scalar.reshape(1, 1), ints())
    sweep.op("Concat", *(sweep.normal(2, k % 3) for k in range(300)), axis=1)
    sweep.op("Sum", *(sweep.normal(3) for _ in range(300)), tolerance=1e-4)
    sweep.check()


F, ONE = np.zeros((2, 3), np.float32), np.float32(1)


@pytest.mark.parametrize(
    ("op", "inputs"),
    [
        ("Gather", [F, np.array([2])]),
        ("Gather", [F, np.array([-3], np.int32)]),
        ("Gather", [F[:0], np.array([0])]),
        ("GatherElements", [F, np.array([[0, 1, 2]])]),
        ("GatherND", [F, np.array([[1, END]])]),
        ("ReverseSequence", [F, np.array([1, 2, 3])]),
        ("NegativeLogLikelihoodLoss", [F, np.array([0, 3])]),
        ("Div", [np.array([1]), np.array([0])]),
        ("Mod", [np.array([1], np.uint8), Weight([0], np.uint8)]),
        ("QuantizeLinear", [SPECIAL, Weight(ONE)]),
    ],
)
def test_bad_data_fails_the_run_and_names_the_node(sweep, op, inputs):
    named = {f"x{k}": x for k, x in enumerate(inputs)}
    model = make_model([helper.make_node(op, named, ["y"], name="culprit")], named, ["y"], 22)
    sweep.failure(model, [x for x in inputs if not isinstance(x, Weight)], 1, "culprit")
    sweep.check()


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "words"),
    [
        ("Relu", [F], {"leak": 0.1}, "attribute 'leak'"),
        ("Relu", [F, F], {}, "input 1"),
        ("Add", [F], {}, "input 1 is missing"),
        ("Add", [F, F.T], {}, "2x3 does not broadcast with 3x2"),
        ("Add", [F, F.astype(np.int32)], {}, "float32 and int32"),
        ("MatMul", [F, F], {}, "2x3 and 2x3"),
        ("Reshape", [F, ints(4, -1)], {}, "2x3 cannot become"),
        ("Softmax", [F], {"axis": 2}, "axis 2"),
        ("Softmax", [F], {"axis": "last"}, "must be an integer"),
        ("Pad", [F, ints(0, 0, 0, 0)], {"mode": "mirror"}, "'mirror'"),
        ("Cast", [F], {"to": TensorProto.STRING}, "string"),
        ("Conv", [F[None], F[None, :1]], {}, "do not suit"),
        ("Einsum", [F], {"equation": "abc"}, "3 axes"),
        ("Expand", [F, ints(2**40, 1, 1)], {}, "limit"),
        ("Unsqueeze", [F, ints(*range(15))], {}, "limit of 16 axes"),
    ],
)
def test_a_bad_node_is_refused_with_its_name_and_the_cause(sweep, op, inputs, attributes, words):
    named = {f"x{k}": x for k, x in enumerate(inputs)}
    node = helper.make_node(op, named, ["y"], name="culprit", **attributes)
    given = [x for x in inputs if not isinstance(x, Weight)]
    sweep.failure(make_model([node], named, ["y"], 22), given, 2, "culprit", words)
    sweep.check()
