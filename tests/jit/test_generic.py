"""Generic programs compute what exact ones do, or are refused with the node's name.

Each model runs at its own shapes inside larger capacities. In turn, the axes of each size vary.
"""

import re

import numpy as np
import onnx
import pytest
import reprise
from graph_steps import generate
from onnx import helper, numpy_helper
from onnxruntime import InferenceSession
from op_cases import MICROSOFT, Weight, make_model, parse
from small_models import saved
from test_node_cases import CASES, tensors

pytestmark = pytest.mark.usefixtures("held_device")


def opened(model, inputs, sizes):
    """The model with the axes of these sizes open, its profile, and the inputs that it keeps."""
    model, profile, kept = onnx.ModelProto.FromString(model.SerializeToString()), {}, []
    for k, (port, x) in enumerate(zip(list(model.graph.input), inputs, strict=True)):
        if k and x.ndim <= 1 and x.size <= 8 and x.size not in sizes:  # Perhaps a shape.
            model.graph.initializer.append(numpy_helper.from_array(x, port.name))
            continue
        for dim, size in zip(port.type.tensor_type.shape.dim, x.shape, strict=False):
            if size in sizes:
                dim.dim_param = f"n{size}"
        low = [1 if size in sizes else size for size in x.shape]
        high = [size + 1 + size % 3 if size in sizes else size for size in x.shape]
        profile[port.name] = (low, high, high) if x.ndim else ()
        kept.append(x)
    return model, profile, kept


def count_generic(model, inputs, folder, backend, choices=None, tolerance=1e-3):
    """Checks each choice of sizes that a generic program serves, and gives how many do."""
    options = {"backend": backend, "threads": 1}
    expected = reprise.load(saved(model, folder), **options)(*inputs).values()
    sizes = sorted({size for x in inputs for size in x.shape} - {0})
    served = 0
    for chosen in choices or [*([size] for size in sizes), sizes][: 2 * len(sizes)]:
        variant, profile, kept = opened(model, inputs, chosen)
        try:
            path = saved(variant, folder, "open.onnx")
            context = reprise.load(path, profiles=[profile], specialize="none", **options)
        except reprise.Error as error:
            assert "no generic program" in str(error) and "node" in str(error), error
            continue
        for got, wanted in zip(context(*kept).values(), expected, strict=True):
            np.testing.assert_allclose(got, wanted, tolerance, tolerance, strict=True)
        served += not context.last_run()["specialized"]
    return served


@pytest.mark.parametrize("kind", ["general", "counted", "layers"])
def test_random_graphs(pytestconfig, tmp_path, backend, kind):
    first, count = (pytestconfig.getoption(name) for name in ("--first-graph", "--graphs"))
    served = 0
    for seed in range(first, first + count // 4):
        model, data_sets, _ = generate(kind, seed)
        print("seed", seed)
        served += count_generic(model, data_sets[0][0], tmp_path, backend)
    assert served > count // 4


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    "family",
    [
        "conv",
        "pool",
        "resize",
        "upsample",
        "attention",
        "rotary",
        "depthtospace",
        "softmax",
        "lstm",
        "gru",
        "gridsample",
        "affine_grid",
        "dft",
    ],
)
def test_node_cases(tmp_path, backend, family):
    served = 0
    for case in CASES:
        if family not in case.name or re.search("expanded|linear_att|flex", case.name):
            continue
        inputs = tensors(case.name, "input")
        if all(x.dtype.name in ("float32", "int64", "bool", "uint8") for x in inputs):
            print(case.name)
            served += count_generic(onnx.load(case / "model.onnx"), inputs, tmp_path, backend)
    assert served > 1


random = np.random.default_rng(0)


def normal(*shape):
    return random.standard_normal(shape, np.float32)


def weight(*shape):
    return Weight(normal(*shape) / 3)


IMAGE, SIDES, TOKENS = normal(1, 4, 9, 14), [9, 14], [3, 7]
MASK = np.int32(np.arange(7) < np.array([[7], [2], [5]]))
HEADS = {"domain": MICROSOFT, "num_heads": 2}
LAYERS = [
    ("Conv", [IMAGE, weight(5, 4, 3, 4)], {"auto_pad": "SAME_UPPER", "strides": [2, 3]}, SIDES),
    (
        "Conv",
        [IMAGE, weight(4, 1, 5, 2)],
        {"auto_pad": "SAME_LOWER", "strides": [3, 2], "group": 4},
        SIDES,
    ),
    (
        "ConvTranspose",
        [IMAGE, weight(4, 2, 4, 3)],
        {"strides": [2, 2], "pads": [1, 0, 1, 1]},
        SIDES,
    ),
    ("MaxPool", [IMAGE], {"kernel_shape": [2, 3], "strides": [2, 2], "ceil_mode": 1}, SIDES),
    (
        "AveragePool",
        [IMAGE],
        {"kernel_shape": [3, 4], "strides": [2, 3], "auto_pad": "SAME_UPPER"},
        SIDES,
    ),
    ("Resize", [IMAGE, None, Weight([1, 1, 2, 0.5], "f")], {}, SIDES),
    ("Resize", [IMAGE, None, Weight([1, 1, 2, 1.5], "f")], {"mode": "linear"}, SIDES),
    ("Resize", [IMAGE, None, None, Weight([1, 4, 20, 5])], {"mode": "cubic"}, SIDES),
    ("Attention", [normal(3, 7, 8), weight(8, 24), weight(24), MASK], HEADS, TOKENS),
    (
        "Attention",
        [normal(3, 7, 8), weight(8, 24), weight(24), np.int32([7, 2, 5])],
        HEADS | {"unidirectional": 1},
        TOKENS,
    ),
    ("MultiHeadAttention", [*normal(3, 3, 7, 8), weight(24), MASK], HEADS, TOKENS),
    (
        "EmbedLayerNormalization",
        [MASK, None, weight(2, 8), weight(16, 8), None, weight(8), weight(8)],
        {"domain": MICROSOFT},
        TOKENS,
    ),
    ("RNN", [normal(7, 3, 4), weight(1, 5, 4), weight(1, 5, 5)], {"hidden_size": 5}, TOKENS),
    (
        "GRU",
        [normal(7, 3, 4), weight(1, 15, 4), weight(1, 15, 5), None, np.int32([7, 2, 5])],
        {"direction": "reverse"},
        TOKENS,
    ),
    (
        "LSTM",
        [normal(3, 7, 4), weight(2, 20, 4), weight(2, 20, 5), None, None, normal(3, 2, 5)],
        {"direction": "bidirectional", "layout": 1},
        TOKENS,
    ),
    *(
        ("GridSample", [IMAGE, normal(1, 14, 9, 2)], {"mode": mode, "padding_mode": padding}, SIDES)
        for mode, padding in (("linear", "zeros"), ("nearest", "border"), ("cubic", "reflection"))
    ),
    ("Det", [normal(3, 7, 5, 5)], {}, TOKENS),
    ("DFT", [normal(3, 7, 8, 2)], {}, TOKENS),
    ("STFT", [normal(3, 17, 1), Weight(2), weight(8)], {}, [3, 17]),
    (
        "GroupNorm",
        [normal(1, 9, 14, 4), weight(4), weight(4)],
        {"domain": MICROSOFT, "groups": 2},
        SIDES,
    ),
    (
        "RotaryEmbedding",
        [normal(3, 7, 8), np.int64(MASK), weight(4, 2), weight(4, 2)],
        HEADS,
        TOKENS,
    ),
]


@pytest.mark.parametrize(("op", "inputs", "attributes", "sizes"), LAYERS)
def test_layers_take_varying_sizes(tmp_path, backend, op, inputs, attributes, sizes):
    """The shift in front leaves something other than zeros past the counts."""
    named = {f"x{k}": x for k, x in enumerate(inputs) if x is not None}
    names = [f"x{k}" if x is not None else "" for k, x in enumerate(inputs)]
    shift = "Cos" if inputs[0].dtype.kind == "f" else "Identity"
    nodes = [
        helper.make_node(shift, ["x0"], ["shifted"]),
        helper.make_node(op, ["shifted", *names[1:]], ["y"], **attributes),
    ]
    given = [x for x in named.values() if not isinstance(x, Weight)]
    assert (
        count_generic(make_model(nodes, named, ["y"], 21), given, tmp_path, backend, [sizes]) == 1
    )


@pytest.mark.parametrize("groups", [2, 3])
@pytest.mark.parametrize("images", [0, 2])
def test_a_group_norm_as_exporters_spell_it(tmp_path, backend, images, groups):
    """The norm may also cut across channels, or across images."""
    numbers = ", ".join(["2", "0.5", "1"][:groups])
    model = parse(f"""g (float[4, 4, 9, 14] x) => (float[] y)
        <int64[3] to = {{{images}, {groups}, -1}}, float[{groups}] each = {{{numbers}}}> {{
        shifted = Cos(x)  flat = Reshape(shifted, to)
        normed = InstanceNormalization(flat, each, each)  sides = Shape(x)
        y = Reshape(normed, sides) }}""")
    assert count_generic(model, [normal(4, 4, 9, 14)], tmp_path, backend, [SIDES]) == 1


SIZES = {
    "same_padding": """half = Div(float_side, two)  up = Ceil(half)  even = Mul(up, two)
        lack = Sub(even, float_side)  pad = Cast<to = 7>(lack)
        pads = Concat<axis = 0>(zero, zero, zero, pad)  y = Pad(x, pads)""",
    "a_third": """part = Div(float_side, three)  end = Cast<to = 7>(part)
        y = Slice(x, zero, end, one)""",
    "towards_zero": """less = Sub(two, float_side)  part = Div(less, three)
        end = Cast<to = 7>(part)  y = Slice(x, zero, end, one)""",
    "float_range": "end = Squeeze(float_side)  y = Range(half_step, end, three)",
    "channels_left_over": """wide = Concat<axis = 1>(x, x, x)  flat = Reshape(wide, rest)
        sides = Shape(x)  to = Concat<axis = 0>(sides, rest)  cube = Reshape(flat, to)
        y = Split<axis = 2, num_outputs = 1>(cube)""",
}


@pytest.mark.parametrize("name", SIZES)
def test_arithmetic_on_sizes(tmp_path, backend, name):
    path = saved(
        parse(f"""g (float[h, w] x) => (float[] y) <float two = {{2}}, float three = {{3}},
        float half_step = {{0.5}}, int64[1] zero = {{0}}, int64[1] one = {{1}},
        int64[1] rest = {{-1}}> {{ side = Shape<start = 1>(x)  float_side = Cast<to = 1>(side)
        {SIZES[name]} }}"""),
        tmp_path,
    )
    profiles = [{"x": ((1, 1), (3, 12), (3, 12))}]
    context = reprise.load(path, profiles=profiles, backend=backend, specialize="none")
    oracle = InferenceSession(path)
    for width in range(1, 13):
        x = normal(2, width)
        np.testing.assert_array_equal(context(x)["y"], oracle.run(None, {"x": x})[0], strict=True)


def test_padding_to_an_even_size_does_not_inflate_a_capacity(backend):
    halve = """side{k} = Shape<start = 1>(x{k})  float{k} = Cast<to = 1>(side{k})
        half{k} = Div(float{k}, two)  up{k} = Ceil(half{k})  whole{k} = Cast<to = 7>(up{k})
        even{k} = Add(whole{k}, whole{k})  lack{k} = Sub(even{k}, side{k})
        pads{k} = Concat<axis = 0>(zero, zero, zero, lack{k})  padded{k} = Pad(x{k}, pads{k})
        x{next} = Slice(padded{k}, one, far, one, step)  """
    model = parse(f"""g (float[1, w] x0) => (float[] x4) <float two = {{2}}, int64[1] zero = {{0}},
        int64[1] one = {{1}}, int64[1] step = {{2}}, int64[1] far = {{9999}}> {{
        {"".join(halve.format(k=k, next=k + 1) for k in range(4))} }}""")
    profiles = [{"x0": ((1, 1), (1, 64))}]
    context = reprise.load(model, profiles=profiles, backend=backend, specialize="none")
    for width in (64, 63, 49, 48, 17, 1):
        x = normal(1, width)
        np.testing.assert_array_equal(
            context(x)["x4"], np.pad(x, [(0, 0), (0, -width % 16)])[:, 15::16], strict=True
        )
        assert context.report()["tensors"][1]["shape"][1] <= 6


def test_a_model_that_cannot_be_generic_says_why_and_still_runs(tmp_path, backend):
    x = normal(3, 3)
    model = make_model([helper.make_node("Det", ["x"], ["y"], "volume")], {"x": x}, ["y"], 21)
    model, profile, _ = opened(model, [x], [3])
    options = {"profiles": [profile], "backend": backend}
    with pytest.raises(reprise.Error, match=r"node 'volume' \(Det\).*let the context specialise"):
        reprise.load(saved(model, tmp_path), specialize="none", **options)
    context = reprise.load(saved(model, tmp_path), **options)
    np.testing.assert_allclose(context(x)["y"], np.linalg.det(x), 1e-4)
    run = context.report()["context"]["last_run"]
    assert run["specialized"] and run["waited"] and "'volume'" in run["not_generic"]


def test_an_exact_profile_before_a_range_keeps_its_own_program(backend):
    model = parse("g (float[n] x) => (float[n] y) { y = Neg(x) }")
    profiles = [{"x": (1,)}, {"x": ((1,), (9,))}]
    context = reprise.load(model, profiles=profiles, backend=backend, specialize="none")
    for size in (1, 5, 1):
        assert context(np.ones(size, "f"))["y"].tolist() == [-1] * size
        assert context.last_run()["specialized"] == (size == 1)


def test_an_image_smaller_than_a_window_fails_the_run(tmp_path, backend):
    node = helper.make_node("MaxPool", ["x"], ["y"], "pool", kernel_shape=[3, 3])
    model, profile, _ = opened(make_model([node], {"x": IMAGE}, ["y"], 21), [IMAGE], SIDES)
    context = reprise.load(saved(model, tmp_path), profiles=[profile], backend=backend)
    with pytest.raises(reprise.Error, match="'pool'"):
        context(normal(1, 4, 2, 5))
    assert context(normal(1, 4, 3, 5))["y"].shape == (1, 4, 1, 3)


def test_sizes_that_do_not_fit_are_refused_before_the_run(tmp_path, backend):
    """Halved and doubled again, an image meets itself only if its sides are even."""
    nodes = [
        helper.make_node("MaxPool", ["x"], ["half"], kernel_shape=[2, 2], strides=[2, 2]),
        helper.make_node("Resize", ["half", "", "scales"], ["double"]),
        helper.make_node("Concat", ["double", "x"], ["y"], "skip", axis=1),
    ]
    named = {"x": IMAGE, "scales": Weight([1, 1, 2, 2], "f")}
    model, profile, _ = opened(make_model(nodes, named, ["y"], 21), [IMAGE], SIDES)
    context = reprise.load(saved(model, tmp_path), profiles=[profile], backend=backend)
    with pytest.raises(reprise.Error, match=r"'skip'.*do not fit together"):
        context(IMAGE)
    assert context.report()["context"]["pending"] == 0
    np.testing.assert_array_equal(context(IMAGE[:, :, :8])["y"][:, 4:], IMAGE[:, :, :8])


def test_only_elements_that_are_there_can_overflow_fp16(tmp_path, backend):
    """Past the count, x is zero, and so the product's operand is 1e6."""
    x = 1 + np.abs(normal(20, 64))
    nodes = [
        helper.make_node("Add", ["x", "epsilon"], ["near"]),
        helper.make_node("Reciprocal", ["near"], ["inverse"]),
        helper.make_node("MatMul", ["inverse", "w"], ["y"]),
    ]
    named = {"x": x, "epsilon": Weight(1e-6, "f"), "w": weight(64, 64)}
    model, profile, _ = opened(make_model(nodes, named, ["y"], 21), [x], [20])
    options = {"profiles": [profile], "precision": "fp16", "specialize": "none"}
    context = reprise.load(saved(model, tmp_path), backend=backend, **options)
    np.testing.assert_allclose(context(x)["y"], 1 / x @ named["w"].array, atol=1e-2)
    if backend == "cuda":
        with pytest.raises(reprise.Error, match="overflowed"):
            context(0 * x)


def test_what_lies_past_a_count_stays_out_of_a_convolutions_tiles(backend):
    """Past the count, x is zero. No window reaches there, but a tile of Winograd's does."""
    x = 1 + np.abs(normal(1, 32, 403))
    nodes = [
        helper.make_node("Reciprocal", ["x"], ["inverse"]),
        helper.make_node("Conv", ["inverse", "w"], ["y"]),
    ]
    model = make_model(nodes, {"x": x, "w": weight(64, 32, 3)}, ["y"], 21)
    wanted = InferenceSession(model.SerializeToString()).run(None, {"x": x})[0]
    model, profile, _ = opened(model, [x], [403])
    context = reprise.load(model, profiles=[profile], backend=backend, specialize="none")
    np.testing.assert_allclose(context(x)["y"], wanted, atol=1e-4)


def test_many_open_axes_get_close_capacities(tmp_path, backend):
    x = normal(*[3] * 9)
    model, _, _ = opened(
        make_model([helper.make_node("Neg", ["x"], ["y"])], {"x": x}, ["y"], 21), [x], [3]
    )
    for dim in model.graph.input[0].type.tensor_type.shape.dim:
        dim.Clear()
    context = reprise.load(saved(model, tmp_path), backend=backend, specialize="none")
    np.testing.assert_array_equal(context(x)["y"], -x)
    assert context.report()["context"]["last_run"]["serves"] == "'x' " + " x ".join(["1..3"] * 9)


@pytest.mark.parametrize("specialize", ["lazy", "eager"])
def test_compiled_programs_share_the_weights_of_the_engines_own(tmp_path, backend, specialize):
    model = parse("wide (float[n, 256] x) => (float[n, 256] y) { y = MatMul(x, w) }")
    weights = np.random.default_rng(0).standard_normal((256, 256), np.float32)
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    profiles = [{"x": ((32, 256), (48, 256), (64, 256))}]
    engine = reprise.build(saved(model, tmp_path), backend=backend, profiles=profiles)
    context = reprise.Context(engine, backend=backend, specialize=specialize)
    np.testing.assert_allclose(context(np.eye(40, 256, dtype="f"))["y"], weights[:40], atol=1e-6)
    context.wait_pending()
    assert context.report()["context"]["weight_bytes"] < 1.1 * weights.nbytes


def test_the_steps_of_a_recurrent_layer_share_one_copy_of_its_weights(backend):
    x, recurrence = normal(20, 8, 4), weight(1, 128, 128)
    named = {"x": x, "w": weight(1, 128, 4), "r": recurrence}
    model = make_model([helper.make_node("RNN", [*named], ["y"])], named, ["y"], 21)
    context, most = reprise.load(model, backend=backend), 2 * recurrence.array.nbytes
    context(x)
    assert context.report()["context"]["weight_bytes"] < most
    for target in ("sm_90", "vulkan"):
        assert reprise.build(model, targets=[target]).programs[0].weight_bytes < most


def test_layers_that_share_a_kernel_keep_their_own_weights_and_faults(tmp_path, backend):
    model = parse("""g (int64[4] i) => (float[4] y)
        <float[4] first = {0, 1, 2, 9}, float[4] second = {1, 0, 1, 0},
         float[4] third = {5, 6, 7, 8}> {
        [one] a = Gather(first, i)  s = CumSum(a, zero)  j = Cast<to = 7>(s)
        [two] b = Gather(second, j)  t = CumSum(b, zero)  k = Cast<to = 7>(t)
        [three] c = Gather(third, k)  y = CumSum(c, zero)  zero = Constant<value_int = 0>() }""")
    context = reprise.load(saved(model, tmp_path), backend=backend)
    assert context(np.int64([0, 1, 0, 1]))["y"].tolist() == [6, 12, 18, 25]
    for given, node in (([0, 0, 0, 4], "'one'"), ([0, 0, 0, 3], "'two'"), ([0] * 4, "'three'")):
        with pytest.raises(reprise.Error, match=node):
            context(np.int64(given))
