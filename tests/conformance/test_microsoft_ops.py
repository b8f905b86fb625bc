"""The ops that onnxruntime's optimiser and quantiser write."""

import functools
import math

import numpy as np
import pytest
from onnx import helper
from op_cases import MICROSOFT, Weight, make_model, runtime


@pytest.fixture
def op(sweep):
    return functools.partial(sweep.op, domain=MICROSOFT)


def padding(s, batch, tokens, keys):
    lengths = s.integers(1, keys, batch, dtype=np.int32)
    by_key = (np.arange(keys) < lengths[:, None]).astype(np.int32)
    return s.pick(None, lengths, by_key, np.repeat(by_key[:, None], tokens, 1))


@pytest.mark.parametrize(("tokens", "past", "rotated"), [(5, 0, 0), (1, 3, 0), (4, 2, 4)])
def test_attention_with_rotary(sweep, tokens, past, rotated):
    """onnxruntime has this on CUDA alone, so the oracle is its own parts, put together."""
    s, heads, depth = sweep, 2, 8
    weights = {"w": Weight(s.normal(6, 48) / 2), "bias": Weight(s.normal(48))}
    feed = {"x": s.normal(2, tokens, 6), "past": s.normal(2, 2, heads, past, depth)}
    common = {"domain": MICROSOFT, "num_heads": heads}
    turning = common | {"rotary_embedding_dim": rotated}
    whole = helper.make_node(
        "Attention", ["x", "w", "bias", "", "past"], ["y", "present"], do_rotary=1, **turning
    )
    half = (rotated or depth) // 2
    angles = np.outer(np.arange(past + tokens), 10000 ** (-np.arange(half) / half))
    parts = [
        helper.make_node("RotaryEmbedding", [n, "first", "cos", "sin"], [n.upper()], **turning)
        for n in "qk"
    ]
    names = ["Q", "K", "v", "", "", "", "keys", "values"]
    parts.append(helper.make_node("MultiHeadAttention", names, ["y", "ks", "vs"], **common))
    projected = np.split(feed["x"] @ weights["w"].array + weights["bias"].array, 3, -1)
    given = dict(zip(("q", "k", "v", "keys", "values"), (*projected, *feed["past"]), strict=True))
    given |= {"cos": np.float32(np.cos(angles)), "sin": np.float32(np.sin(angles))}
    given["first"] = np.array([past])
    y, *present = runtime(make_model(parts, given, ["y", "ks", "vs"], 21)).run(None, given)
    model = make_model([whole], feed | weights, ["y", "present"], 21)
    s.model(model, [feed], [[y, np.stack(present)]])
    s.check()


def test_attention(sweep, op):
    s = sweep
    for _ in range(30):
        batch, tokens, past, heads = s.int(1, 2), s.pick(1, 7), s.pick(0, 3), s.int(1, 3)
        width, keys = heads * 4, past + tokens
        common = {"num_heads": heads, "unidirectional": s.int(0, 1), "scale": s.pick(None, 0.3)}
        mask, bias = (
            padding(s, batch, tokens, keys),
            s.pick(None, s.normal(s.pick(1, batch), heads, tokens, keys)),
        )
        cache = s.normal(2, batch, heads, past, 4) if past else None
        op(
            "Attention",
            s.normal(batch, tokens, 6),
            Weight(s.normal(6, 3 * width) / 2),
            s.normal(3 * width),
            mask,
            cache,
            None if past else bias,
            outputs=2 if past else 1,
            **common,
        )
        op(
            "MultiHeadAttention",
            *(s.normal(batch, tokens, width) for _ in "qkv"),
            s.pick(None, s.normal(3 * width)),
            mask,
            bias,
            *(cache if past else []),
            outputs=3 if past else 1,
            **common,
        )
    op(
        "Attention",
        s.normal(2, 5, 6),
        s.normal(6, 28) / 2,
        s.normal(28),
        np.int32([4, 5, 1, 2]),
        num_heads=2,
        qkv_hidden_sizes=[8, 8, 12],
    )
    op(
        "MultiHeadAttention",
        s.normal(2, 3, 8),
        s.normal(2, 2, 9, 4),
        s.normal(2, 2, 9, 4),
        s.normal(24),
        num_heads=2,
    )
    op(
        "QAttention",
        s.integers(0, 255, 2, 5, 8, dtype=np.uint8),
        Weight(s.integers(-60, 60, 8, 24, dtype=np.int8)),
        s.normal(24),
        Weight(0.01, np.float32),
        Weight(s.uniform(0.01, 0.02, 24)),
        np.int32([3, 5]),
        Weight(120, np.uint8),
        num_heads=2,
    )
    s.check()


def test_grouped_attention_and_rotation(sweep, op):
    s = sweep
    for _ in range(40):
        tokens, past, shared = s.pick(1, 5), s.pick(0, 4), s.int(1, 2)
        batch, heads, total = 1 if past and tokens > 1 else 2, shared * s.int(1, 3), past + tokens
        parts = [s.normal(batch, tokens, 16 * h) for h in (heads, shared, shared)]
        lengths = s.integers(0, past, batch) if tokens == 1 else np.full(batch, total - 1)
        rotates, tables = s.int(0, 1), [Weight(s.normal(12, 8)) for _ in "cs"]
        op(
            "GroupQueryAttention",
            *s.pick(parts, [np.concatenate(parts, -1), None, None]),
            *(s.normal(batch, shared, past, 16) if past else None for _ in "kv"),
            lengths.astype(np.int32),
            Weight(total, np.int32),
            *(tables if rotates else [None, None]),
            None,
            s.pick(None, s.normal(1, heads, tokens, total)),
            s.pick(None, None, s.normal(heads)),
            outputs=3,
            num_heads=heads,
            kv_num_heads=shared,
            do_rotary=rotates,
            rotary_interleaved=s.int(0, 1),
            local_window_size=s.pick(None, 2),
            softcap=s.pick(None, 3.0),
            smooth_softmax=s.pick(None, 1),
            tolerance=3e-5,
        )
    for _ in range(12):
        depth = s.pick(4, 8)
        op(
            "RotaryEmbedding",
            s.pick(s.normal(2, 3, 32), s.normal(2, 4, 3, 8)),
            s.pick(s.integers(0, 5, 1), s.integers(0, 9, 2, 3)),
            s.normal(10, depth // 2),
            s.normal(10, depth // 2),
            interleaved=s.int(0, 1),
            **({} if depth == 8 else {"num_heads": 4, "rotary_embedding_dim": 4}),
        )
    s.check()


def test_fusions(sweep, op):
    s = sweep
    x, row = s.normal(2, 5, 12), functools.partial(s.normal, 12)
    op("Gelu", x)
    op("BiasGelu", x, row())
    op("QuickGelu", x, alpha=1.3)
    s.op("SimplifiedLayerNormalization", x, row(), epsilon=0.1)
    for bias in [None, row()]:
        op("FastGelu", x, bias)
        skip = s.normal(*s.pick((2, 5, 12), (5, 12)))
        op("SkipLayerNormalization", x, skip, row(), row(), bias, outputs=[1, 0, 0, 1])
        op("SkipSimplifiedLayerNormalization", x, skip, row(), bias, outputs=[1, 0, 0, 1])
    for segments in [None, s.integers(0, 1, 2, 5, dtype=np.int32)]:
        op(
            "EmbedLayerNormalization",
            s.integers(0, 19, 2, 5, dtype=np.int32),
            segments,
            s.normal(20, 12),
            s.normal(9, 12),
            None if segments is None else s.normal(2, 12),
            row(),
            row(),
            np.int32([[1, 1, 1, 0, 0], [1] * 5]),
            None if segments is None else s.integers(0, 8, 1, 5, dtype=np.int32),
            outputs=3,
        )
    for name, parameters in [
        ("Relu", None),
        ("LeakyRelu", [0.2]),
        ("Clip", [-1.0, 2.0]),
        ("HardSigmoid", [0.1, 0.4]),
    ]:
        op(
            "FusedConv",
            s.normal(1, 3, 6, 6),
            Weight(s.normal(4, 3, 3, 3)),
            s.normal(4),
            s.pick(None, s.normal(1, 4, 6, 6)),
            pads=[1] * 4,
            activation=name,
            activation_params=parameters,
        )
    op(
        "FusedGemm",
        x[0],
        s.normal(7, 12),
        s.normal(7),
        transB=1,
        activation="LeakyRelu",
        activation_alpha=0.3,
    )
    for _ in range(12):
        flags = {name: s.int(0, 1) for name in ["transA", "transB", "transBatchA", "transBatchB"]}
        op("FusedMatMul", s.normal(3, 3, 3, 3), s.normal(3, 3, 3, 3), alpha=0.5, **flags)
    s.check()


def test_fusions_for_diffusion(sweep, op):
    """onnxruntime has these for CUDA alone, so they are checked against their formulas."""
    s = sweep
    x, skip, (gamma, beta, bias) = s.normal(2, 3, 5, 12), s.normal(2, 12), s.normal(3, 12)

    def normalized(x):
        groups = x.reshape(2, 15, 4, 3)
        centred = groups - groups.mean((1, 3), keepdims=True)
        return (centred / np.sqrt(groups.var((1, 3), keepdims=True) + 1e-5)).reshape(
            x.shape
        ) * gamma + beta

    first, y, total = (0, 3, 1, 2), normalized(x), x + skip[:, None, None] + bias
    op(
        "GroupNorm",
        x.transpose(first),
        gamma,
        beta,
        groups=4,
        activation=1,
        channels_last=0,
        oracle=[[(y / (1 + np.exp(-y))).transpose(first)]],
    )
    op(
        "SkipGroupNorm",
        x,
        gamma,
        beta,
        skip,
        bias,
        groups=4,
        activation=0,
        outputs=2,
        oracle=[[normalized(total), total]],
    )
    op("BiasAdd", x[0], bias, x[1], oracle=[[x[0] + bias + x[1]]])
    left, right = np.split(x[0] + bias, 2, -1)
    op(
        "BiasSplitGelu",
        x[0],
        bias,
        oracle=[[left * right * (1 + np.vectorize(math.erf, "f")(right / 2**0.5)) / 2]],
    )
    s.check()


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_quantized_ops(sweep, op, dtype):
    s, low = sweep, np.iinfo(dtype).min

    def step(scale=0.05):
        return Weight(s.uniform(scale, 2 * scale)), Weight(s.int(low + 100, low + 150), dtype)

    def tensor(*shape):
        return s.integers(low, low + 255, *shape, dtype=dtype), *step()

    for name in ["QLinearAdd", "QLinearMul"]:
        op(name, *tensor(2, 3, 4), *tensor(3, 1), *step(0.2))
    op("QLinearSigmoid", *tensor(50), *step(0.01))
    op("QLinearLeakyRelu", *tensor(50), *step(), alpha=0.2)
    op("QLinearSoftmax", *tensor(3, 9), Weight(1 / 256, np.float32), Weight(low, dtype), opset=13)
    op("QLinearConcat", *step(), *tensor(2, 3), *tensor(2, 4), axis=1)
    op("QLinearWhere", s.normal(2, 3) > 0, *tensor(2, 3), *tensor(3), *step())
    op("QuantizeLinear", s.normal(20), *step())
    op("DequantizeLinear", *tensor(20))
    for last in [0, 1]:
        op("QLinearGlobalAveragePool", *tensor(2, 3, 4, 5), *step(0.02), channels_last=last)
        op(
            "QLinearAveragePool",
            *tensor(2, 6, 4, 5),
            *step(),
            kernel_shape=[3, 2],
            pads=[1, 0, 1, 0],
            channels_last=last,
        )
    weights, scales = (
        Weight(s.integers(-60, 60, 8, 5, dtype=np.int8)),
        Weight(s.uniform(0.01, 0.02, 5)),
    )
    (a, a_scale, a_zero), zeros = tensor(3, 8), Weight(np.zeros(5, np.int8))
    for output in [(), step(0.2)]:
        op(
            "QGemm",
            a,
            a_scale,
            a_zero,
            weights,
            scales,
            zeros,
            Weight(s.integers(-999, 999, 5, dtype=np.int32)),
            *output,
            alpha=0.5,
        )
    op("MatMulIntegerToFloat", a, weights, a_scale, scales, a_zero, zeros, s.normal(5))
    op("DynamicQuantizeMatMul", s.normal(2, 3, 8), weights, scales, zeros, s.normal(5))
    s.check()


def test_weights_of_few_bits(sweep, op):
    s = sweep
    for _ in range(24):
        bits, size, depth, width = (
            s.pick(2, 4, 4, 8),
            s.pick(16, 32),
            s.pick(32, 40, 96),
            s.int(1, 9),
        )
        blocks = -(-depth // size)

        def packed(*shape):
            return Weight(s.integers(0, 255, *shape, dtype=np.uint8))

        zeros = s.pick(
            None,
            packed(width, -(-blocks * bits // 8)),
            Weight(s.uniform(0, 9, width, blocks)) if bits == 4 else None,
        )
        scales = Weight(s.uniform(-1, 1, width, blocks) / 2**bits)
        op(
            "MatMulNBits",
            s.normal(2, 3, depth),
            packed(width, blocks, size * bits // 8),
            scales,
            zeros,
            None,
            s.pick(None, s.normal(width)),
            K=depth,
            N=width,
            bits=bits,
            block_size=size,
        )
        op(
            "GatherBlockQuantized",
            packed(width, blocks * size * bits // 8),
            s.integers(-width, width - 1, 2, 3),
            scales,
            s.pick(None, packed(width, -(-blocks * bits // 8))),
            bits=bits,
            block_size=size,
        )
    s.check()


def test_what_the_dynamic_and_four_bit_quantisers_write(sweep, op):
    s = sweep

    def codes(*shape):
        return Weight(s.integers(0, 255, *shape, dtype=np.uint8))

    for kind, depth, width in ((0, 32, 3), (1, 48, 5), (1, 7, 3)):
        scales = Weight(s.uniform(0.1, 1, -(-depth * width // 16)))
        sizes = {"K": depth, "N": width, "block_size": 16, "quant_type": kind}
        op("MatMulBnb4", s.normal(2, 3, depth), codes(-(-depth * width // 2)), scales, **sizes)
    op("NhwcMaxPool", codes(2, 7, 6, 3).array, kernel_shape=[3, 2], strides=[2, 1], pads=[1] * 4)
    ids = [s.integers(0, most, 2, 5, dtype=np.int32) for most in (8, 1)]
    tables = (codes(9, 8), codes(6, 8), codes(2, 8), codes(8), codes(8))
    mask, scales = np.int32([[1, 1, 1, 0, 0], [1] * 5]), [s.uniform(0.01, 0.02) for _ in tables]
    zeros = [codes() for _ in tables]
    op("QEmbedLayerNormalization", *ids, *tables, mask, *scales, *zeros, outputs=2)
    for sides, each in ((1, ()), (2, ()), (2, (16,))):
        # Small weights, since onnxruntime's products saturate at 16 bits on some processors.
        w, r = (Weight(s.integers(-50, 50, sides, n, 16, dtype=np.int8)) for n in (6, 4))
        zero = Weight(np.zeros((sides, *each), np.int8))
        scales = [v for _ in "wr" for v in (Weight(s.uniform(0.01, 0.02, sides, *each)), zero)]
        direction = "bidirectional" if sides == 2 else "reverse"
        inputs = (s.normal(4, 1, 6), w, r, s.normal(sides, 32), *[None] * 4, *scales)
        op("DynamicQuantizeLSTM", *inputs, outputs=3, hidden_size=4, direction=direction)
    s.check()
