"""A context keeps state across calls, whichever of its programs serves them."""

import numpy as np
import pytest
import reprise
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper, numpy_helper
from onnxruntime import InferenceSession
from op_cases import parse
from small_models import history, saved

FILTER = """filter (float[2] total, float[n, 2] x, int64[1] pick)
    => (float[2] next, float[n, 2] y, float[1] picked) <int64[1] rows = {0}> {
    sum = ReduceSum<keepdims = 0>(x, rows)  next = Add(total, sum)
    y = Add(x, total)  picked = Gather(next, pick)
}"""
MASKED = """masked (float[new] x, float[total] mask, float[length] past)
    => (float[1] y, float[total] next) {
    next = Concat<axis = 0>(past, x)  kept = Mul(next, mask)  y = ReduceSum(kept)
}"""
TOTAL, FIRST = {"total": "next"}, np.int64([0])


@pytest.mark.parametrize("specialize", ["lazy", "eager", "none"])
@pytest.mark.parametrize("source", ["model", "portable", "built"])
def test_state_outlasts_changes_of_shape(tmp_path, backend, held_device, source, specialize):
    path, options = saved(parse(FILTER), tmp_path), {"backend": backend, "specialize": specialize}
    if source == "model":
        context = reprise.load(path, states=TOTAL, **options)
    else:
        how = {"portable": True} if source == "portable" else {"backend": backend}
        profiles = [{"x": ((1, 2), (3, 2), (9, 2))}]
        context = reprise.Context(
            reprise.build(path, states=TOTAL, profiles=profiles, **how), **options
        )
    assert [port.name for port in context.inputs + context.outputs] == ["x", "pick", "y", "picked"]
    total = np.zeros(2, np.float32)
    for rows in (3, 1, 9, 3, 1):
        x = np.arange(2 * rows, dtype=np.float32).reshape(rows, 2)
        assert_array_equal(context(x, FIRST)["y"], x + total)
        total += x.sum(0)
        context.wait_pending()
    assert_array_equal(context.state()["total"], total)
    context.reset_state(total=np.float32([5, 7]))
    assert_array_equal(context(x, FIRST)["y"], np.add(x, [5, 7]))
    context.reset_state()
    assert_array_equal(context(x, FIRST)["y"], x)


def test_a_failed_run_leaves_the_state_invalid_and_a_refused_one_does_not(tmp_path, backend):
    context = reprise.load(saved(parse(FILTER), tmp_path), backend=backend, states=TOTAL)
    x = np.float32([[1, 2]])
    context(x, FIRST)
    with pytest.raises(reprise.Error, match="axis 1"):
        context(np.float32([[1, 2, 3]]), FIRST)
    assert context(x, FIRST)["picked"] == 2
    with pytest.raises(reprise.Error, match="out of range"):
        context(x, np.int64([2]))
    with pytest.raises(reprise.Error, match="reset it"):
        context(x, FIRST)
    context.reset_state()
    assert context(x, FIRST)["picked"] == 1


def test_a_state_grows_by_any_amount_up_to_its_capacity(tmp_path, backend):
    path = saved(history(), tmp_path)
    context = reprise.load(path, backend=backend, states={"past": "next"}, capacity=8)
    values = np.float32([1, 2, 4, 8, 16, 32, 64])
    for start, end in ((0, 3), (3, 4), (4, 7)):
        assert_allclose(context(values[start:end])["y"], values[:end].sum())
    assert_array_equal(context.state()["past"], values)
    with pytest.raises(reprise.Error, match="capacity"):
        context(values[:3])
    with pytest.raises(reprise.Error, match="only runs add"):
        context.reset_state(past=values)
    assert context(values[:1])["y"] == 1


def test_a_mask_is_given_at_the_capacity(tmp_path, backend):
    path, states = saved(parse(MASKED), tmp_path), {"past": "next"}
    profiles = [{"x": ((1,), (1,), (4,))}]
    engine = reprise.build(path, backend=backend, states=states, capacity=6, profiles=profiles)
    context, mask = reprise.Context(engine, backend=backend), np.float32([1, 0, 1, 1, 1, 1])
    assert context(np.float32([1, 2, 4]), mask)["y"] == 5
    assert context(np.float32([8]), mask)["y"] == 13
    with pytest.raises(reprise.Error, match="capacity of 6"):
        context(np.float32([8]), mask[:5])


def test_a_state_has_one_shape(tmp_path, backend):
    with pytest.raises(reprise.Error, match="'past' needs one shape"):
        reprise.load(saved(history(), tmp_path), backend=backend, states={"past": "next"})


def test_a_window_that_data_moves_can_be_the_next_state(tmp_path, backend):
    model = parse("""g (float[2] old, float[5] x, int64[1] at) => (float[2] next, float[2] y)
        <int64[1] two = {2}> { end = Add(at, two)  next = Slice(x, at, end)  y = Neg(old) }""")
    context = reprise.load(saved(model, tmp_path), backend=backend, states={"old": "next"})
    x = np.arange(5, dtype=np.float32)
    context(x, np.int64([3]))
    assert_array_equal(context(x, FIRST)["y"], [-3, -4])
    with pytest.raises(reprise.Error, match=r"'next'.*do not agree"):
        context(x, np.int64([4]))


def test_states_share_a_length_beside_random_numbers(tmp_path, backend):
    model = parse("""g (float[new] x, float[held] keys, float[held] values)
        => (float[1] y, float[1] draw, float[all] more_keys, float[all] more_values) {
        more_keys = Concat<axis = 0>(keys, x)  v = Neg(x)  more_values = Concat<axis = 0>(values, v)
        p = Mul(more_keys, more_values)  y = ReduceSum(p)  draw = RandomUniform<shape = [1]>() }""")
    states = {"keys": "more_keys", "values": "more_values"}
    context = reprise.load(saved(model, tmp_path), backend=backend, states=states, capacity=8)
    results = [context(np.float32(x)) for x in ([1, 2], [3], [4, 5], [6])]
    assert [result["y"][0] for result in results] == [-5, -14, -55, -91]
    assert len({result["draw"][0] for result in results}) == 4


# A decoder's layer, with a table of positions and a causal mask that are cut to its cache's length.
DECODER = """decoder (float[new, 4] x, float[total] mask, float[held, 4] past)
    => (float[new, 4] y, float[total, 4] next)
    <int64[2] sides = {24, 24}, int64[1] zero = {0}, float one = {1}, float step = {0.1},
     float first = {0}, float last = {2.35}, int64[1] columns = {1}> {
    ones = Expand(one, sides)  table = Trilu<upper = 0>(ones)  ramp = Range(first, last, step)
    old = Shape<end = 1>(past)  added = Shape<end = 1>(x)  all = Add(old, added)
    cut = Slice(ramp, old, all)  positions = Unsqueeze(cut, columns)  moved = Add(x, positions)
    keys = Log(moved)  next = Concat<axis = 0>(past, keys)
    starts = Concat<axis = 0>(old, zero)  ends = Concat<axis = 0>(all, all)
    causal = Slice(table, starts, ends)
    scores = Gemm<transB = 1>(x, next)  seen = Mul(scores, causal)  kept = Mul(seen, mask)
    weights = Softmax(kept)  y = MatMul(weights, next)
}"""


@pytest.mark.parametrize("specialize", ["lazy", "none"])
@pytest.mark.parametrize("most", [None, 7, 30])
def test_one_generic_program_grows_a_state_by_any_amount(tmp_path, backend, specialize, most):
    path, capacity = saved(parse(DECODER), tmp_path), 20
    options = {"profiles": [{"x": ((1, 4), (4, 4), (most, 4))}]} if most else {}
    options |= {"states": {"past": "next"}, "capacity": capacity, "specialize": specialize}
    context, oracle = reprise.load(path, backend=backend, **options), InferenceSession(path)
    past, mask = np.zeros((0, 4), np.float32), np.float32(np.arange(capacity) != 2)
    for rows in (2, 7, 1, 5, 3, 2):  # It ends full.
        x = np.random.default_rng(rows).random((rows, 4), np.float32) + 1
        y, past = oracle.run(None, {"x": x, "mask": mask[: len(past) + rows], "past": past})
        assert_allclose(context(x, mask)["y"], y, 1e-4, 1e-5)
        assert_allclose(context.state()["past"], past, 1e-4, 1e-5)
        assert not (most and context.last_run()["waited"])
        if specialize == "none":
            assert not context.last_run()["specialized"]
        if specialize == "none" and most:
            assert context.report()["state"][0]["in_place"] or most > capacity
    with pytest.raises(reprise.Error, match="capacity"):
        context(x[:1], mask)


# As onnxruntime's model builder writes a decoder: the lengths come from the mask.
GROUPED = """grouped (float[1, new, 64] x, int64[1, total] mask, float[1, 1, held, 16] past_k,
    float[1, 1, held, 16] past_v)
    => (float[] y, float[1, 1, total, 16] next_k, float[1, 1, total, 16] next_v)
    <int64[1] one = {1}, int64 second = {1}> {
    sum = ReduceSum<keepdims = 0>(mask, one)  last = Sub(sum, one)  lengths = Cast<to = 6>(last)
    shape = Shape(mask)  size = Gather(shape, second)  all = Cast<to = 6>(size)
    y, next_k, next_v = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1,
        do_rotary = 1>(x, "", "", past_k, past_v, lengths, all, cosines, sines)
}"""


@pytest.mark.parametrize("specialize", ["eager", "none"])
def test_grouped_attention_keeps_its_cache_as_state(tmp_path, backend, specialize):
    model, random = parse(GROUPED), np.random.default_rng(0)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    for name in ("cosines", "sines"):
        model.graph.initializer.append(numpy_helper.from_array(random.random((12, 8), "f"), name))
    path, mask = saved(model, tmp_path), np.ones((1, 12), np.int64)
    options = {"states": {"past_*": "next_*"}, "capacity": 12, "specialize": specialize}
    context, oracle = reprise.load(path, backend=backend, **options), InferenceSession(path)
    keys = values = np.zeros((1, 1, 0, 16), np.float32)
    for tokens in (4, 1, 6, 1):
        x, seen = random.random((1, tokens, 64), "f"), mask[:, : keys.shape[2] + tokens]
        y, keys, values = oracle.run(None, {"x": x, "mask": seen, "past_k": keys, "past_v": values})
        assert_allclose(context(x, mask)["y"], y, 1e-4, 1e-5)
    assert_allclose(context.state()["past_k"], keys, 1e-4, 1e-5)


def test_the_tool_times_a_generic_program_with_a_mask(reprise, tmp_path):
    line = "--state past=next:6 --shape x=2 --specialize none --duration 0.01 --warmup 0"
    times = reprise.json("bench", saved(parse(MASKED), tmp_path), *line.split())
    assert times["latency_us"]["median"] > 0
