"""What tracing works out: functions, sequences, shapes from data, and fp16's known hazards."""

import numpy as np
import onnx.parser
import pytest
from case_folders import require_right, write_case
from op_cases import runtime


def parse(text, opset=21):
    return onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : {opset}, "own" : 1]>{text}'
    )


def listed(**numbers):
    return " ".join(
        f"{name} = Constant<value_ints = {value}>()"
        if isinstance(value, list)
        else f"{name} = Constant<value_int = {value}>()"
        for name, value in numbers.items()
    )


FUNCTION = '<domain: "own", opset_import: ["" : 21, "own" : 1]>'
SELECT = (
    "zero = Constant<value_float = 0.0>()  keep = Greater(k, zero)  s = Compress<axis = 0>(x, keep)"
)
COUNTED = "g (float[4, 6] x, float[4] k) => ({0}) {{ " + SELECT + " {1} }}"

ONE_ENGINE = {
    "functions with references, defaults and inputs left out": f"""
        g (float[4, 6] x, float[4] k) => (y, z) {{ y = own.outer<slope = 0.3>(x)
        z = own.outer(k) }}
        {FUNCTION} outer <slope> (a) => (b) {{ t = own.inner<alpha: float = @slope>(a)
        b = Neg(t) }}
        {FUNCTION} inner <alpha: float = 0.7> (a, low) => (b) {{
            t = LeakyRelu<alpha: float = @alpha>(a)  b = Clip(t, low) }}""",
    "sequences": f"""g (float[4, 6] x, float[4] k) => (y, z, n) {{ {listed(four=4, back=-2)}
        parts = SplitToSequence<axis = 1>(x, four)  last = SequenceAt(parts, back)
        more = SequenceInsert(parts, last, back)  fewer = SequenceErase(more)
        mapped = SequenceMap(fewer, k) <body = b (float[4, 4] p, float[4] q)
            => (float[4, 4] r) {{ r = Mul(p, q) }}>
        y = ConcatFromSequence<axis = -1, new_axis = 1>(mapped)  n = SequenceLength(more)
        at = ArgMax<keepdims = 0>(k)  rows = SplitToSequence<keepdims = 0>(x)
        z = SequenceAt(rows, at) }}""",
    "a loop that fills a sequence": f"""g (float[4, 6] x, float[4] k) => (y) {{ {listed(n=4)}
        none = SequenceEmpty()
        rows = Loop(n, , none) <body = b (int64 i, bool c, seq(float[6]) p)
            => (bool d, seq(float[6]) q) {{
            d = Identity(c)  row = Gather(x, i)  q = SequenceInsert(p, row) }}>
        y = ConcatFromSequence<axis = 0>(rows) }}""",
    "branches of two ranks under a shape": f"""g (float[4, 6] x, float[4] k) => (y) {{
        {listed(four=4, first=[0])}  n = Size(k)  is = Equal(n, four)
        y = If(is) <then_branch = a () => (p) {{ p = Unsqueeze(x, first) }},
                    else_branch = b () => (q) {{ q = Neg(k) }}> }}""",
    "a window and positions that data moves": f"""g (float[4, 6] x, float[4] k) => (y, z) {{
        {listed(two=2, one=1, axis=[1])}  at = ArgMax(k)  end = Add(at, two)
        y = Slice(x, at, end, axis)
        a = Squeeze(at)  b = Add(a, two)  z = Range(a, b, one) }}""",
    "an assignment through a mask": f"""g (float[4, 6] x, float[4] k) => (y) {{
        {listed(flat=[-1])}  row = Reshape(x, flat)  mean = ReduceMean<keepdims = 0>(k)
        mask = Greater(row, mean)  flags = Cast<to = 7>(mask)  n = ReduceSum(flags)
        values = Expand(mean, n)  found = NonZero(mask)  places = Transpose(found)
        y = ScatterND(row, places, values) }}""",
    "a slice whose end is a sum": f"""g (float[4, 6] x, float[4] k) => (y) {{
        {SELECT} {listed(first=[0])}
        flags = Cast<to = 7>(keep)  n = ReduceSum(flags)  y = Slice(x, first, n) }}""",
    "a count through reshapes": COUNTED.format(
        "y, z",
        f"""{listed(rest=[-1], pairs=[-1, 2])}
        n = Shape<end = 1>(s)  t = Transpose(s)  y = Reshape(t, rest)  z = Reshape(s, pairs)""",
    ),
    "a count padded to a fixed size": COUNTED.format(
        "y",
        f"""{listed(five=[5], none=[0])}
        n = Shape<end = 1>(s)  gap = Sub(five, n)  pads = Concat<axis = 0>(none, none, gap, none)
        p = Pad(s, pads)  y = Softmax<axis = 0>(p)""",
    ),
    "counts joined, multiplied and summed over": COUNTED.format(
        "y, z",
        """
        j = Concat<axis = 0>(s, x, s)  y = Softmax<axis = 0>(j)  t = Transpose(j)
        z = MatMul(t, y)""",
    ),
    "a branch on a count": COUNTED.format(
        "y",
        f"""{listed(none=0)}  n = Size(s)  empty = Equal(n, none)
        y = If(empty) <then_branch = a () => (p) {{ p = ReduceMin(x) }},
                       else_branch = b () => (q) {{ q = ReduceMean(s) }}>""",
    ),
}


def feeds(sweep):
    signs = ([1, -1, 2, 3], [-1, -2, -3, -4], [3, 1, 4, 2], [-1, 5, -2, -3])
    return [{"x": sweep.normal(4, 6), "k": np.array(k, np.float32)} for k in signs]


@pytest.mark.parametrize("name", ONE_ENGINE)
def test_one_engine_serves_all_data(sweep, name):
    sweep.engine(parse(ONE_ENGINE[name]), feeds(sweep))


UNBOUNDED = {
    "an input": "g (float[4, 6] x, int64[2] shape) => (y) { y = Reshape(x, shape) }",
    "a sum": f"""g (float[4, 6] x, int64[2] shape) => (y) {{ {listed(none=0, one=1)}
        n = ReduceSum<keepdims = 0>(shape)  y = Range(none, n, one) }}""",
    "a loop on the device": f"""g (float[4, 6] x, int64[2] shape) => (y) {{ {listed(one=[1])}
        n = ReduceMin<keepdims = 0>(shape)
        m = Loop(n, , one) <body = b (int64 i, bool c, int64[1] p) => (bool d, int64[1] q) {{
            d = Identity(c)  q = Add(p, p) }}>
        y = ConstantOfShape(m) }}""",
}


@pytest.mark.parametrize("name", UNBOUNDED)
def test_a_shape_without_a_bound_cannot_be_sealed_for_all_inputs(sweep, reprise, name):
    model = parse(UNBOUNDED[name])
    sweep.model(model, [{"x": sweep.normal(4, 6), "shape": np.array(s)} for s in ([3, 8], [2, 12])])
    sweep.check()
    done = reprise("bench", sweep.cases[0] / "model.onnx", "--sealed", status=2)
    assert "input 'shape'" in done.stderr


WINDOW = """g (float[6, 1, 2] x, int64[1] at) => (y) {{ {numbers}
    end = Add(at, three)  w = Slice(x, at, end, first, step)  {use} }}"""
USES_OF_A_WINDOW = {
    "recurrent": """m = Constant<value = float[1, 1, 2] {1, 2}>()
        r = Constant<value = float[1, 1, 1] {0.5}>()  y = RNN<hidden_size = 1>(w, m, r)""",
    "itself": "y = Identity(w)",
    "its sum": "y = ReduceSum(w, first)",
    "its shape": "y = Shape(w)",
    "a product of it": "t = Transpose<perm = [1, 2, 0]>(w)  p = Transpose<perm = [1, 0, 2]>(w)"
    "  y = MatMul(t, p)",
    "a join with it": "y = Concat<axis = 0>(w, x)",
}


def window(use, step=1):
    return parse(WINDOW.format(numbers=listed(three=3, first=[0], step=[step]), use=use))


@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize("name", USES_OF_A_WINDOW)
def test_a_window_that_data_moves_past_an_end_is_cut_short(sweep, name, step):
    x, starts = sweep.normal(6, 1, 2), (0, 3, 4, 5, 6, 9, -2, -4, -8, -20)
    sweep.engine(
        window(USES_OF_A_WINDOW[name], step), [{"x": x, "at": np.array([k])} for k in starts]
    )


def test_an_op_that_takes_no_count_takes_a_window_as_whole(sweep):
    model = window("line = Transpose<perm = [1, 0, 2]>(w)  [cell] y = DFT(line)")
    x = sweep.normal(6, 1, 2)
    sweep.engine(model, [{"x": x, "at": np.array([k])} for k in (0, 3)])
    sweep.failure(model, [x, np.array([4])], 1, "'cell'")
    sweep.check()


def test_a_loop_collects_windows(sweep):
    model = parse(f"""g (float[9] x, int64[1] at) => (y) {{
        {listed(two=2, count=500, three=3)}  go = Constant<value = bool {{1}}>()
        last, y = Loop(count, go, at) <body = b (int64 i, bool c, int64[1] from)
                => (bool d, int64[1] next, w) {{
            end = Add(from, two)  w = Slice(x, from, end)  next = Add(from, three)
            seven = Constant<value_ints = [7]>()  d = Less(next, seven) }}> }}""")
    sweep.engine(model, [{"x": sweep.normal(9), "at": np.array([k])} for k in (0, 2)])


def test_a_shape_from_random_numbers_fails_the_run_that_changes_it(reprise, tmp_path):
    model = parse("""g (float[1] most) => (y) { u = RandomUniform<shape = [1]>()  r = Mul(u, most)
        n = Cast<to = 7>(r)  y = ConstantOfShape(n) }""")
    onnx.save(model, tmp_path / "model.onnx")
    for most, status in ((0.5, 0), (1000, 1)):
        np.save(tmp_path / "input_0.npy", np.float32([most]))
        reprise("run", tmp_path / "model.onnx", "--inputs", tmp_path)
        done = reprise(
            "bench", tmp_path / "model.onnx", "--inputs", tmp_path, "--iterations", 5, status=status
        )
    assert "ConstantOfShape" in done.stderr


NORM = f"""{listed(last=[-1])}  two = Constant<value_float = 2.0>()
        tiny = Constant<value_float = 1e-5>()
    squares = Pow(d, two)  v = ReduceMean(squares, last)  e = Add(v, tiny)  r = Sqrt(e)
        n = Div(d, r)
    y = MatMul(n, w)"""
HAZARDS = {
    "squares past the range of fp16": f"""{listed(axis=[-1])}  k = Constant<value_float = 900.0>()
        p = MatMul(x, w)  h = Mul(p, k)  m = ReduceMean(h, axis)  d = Sub(h, m) {NORM}""",
    "a residual sum past it": f"""k = Constant<value_float = 15000.0>()
        b = Constant<value_float = 50000.0>()
        p = MatMul(x, w)  h = Mul(p, k)  a = Add(h, b)  q = MatMul(p, w)  i = Mul(q, k)
        d = Add(a, i) {NORM}""",
    "a pool on the way into a norm": f"""k = Constant<value_float = 90000.0>()
        p = MatMul(x, w)  h = Mul(p, k)  cube = Constant<value_ints = [1, 16, 64]>()
        i = Reshape(h, cube)  j = MaxPool<kernel_shape = [3], pads = [1, 1]>(i)
        d = Squeeze(j) {NORM}""",
    "a mask of the lowest float": """low = Constant<value_float = -3.4e38>()
        zero = Constant<value_float = 0.0>()
        hide = Less(x, zero)  mask = Where(hide, low, zero)  p = MatMul(x, w)  s = Add(p, mask)
        a = Softmax(s)  y = MatMul(a, w)""",
    "a table that holds the largest float": f"""{listed(rows=[3, 0, 2], axis=[1])}
        table = Constant<value_floats = [{", ".join(["3.4e38", "0.5"] * 8)}]>()
        column = Unsqueeze(table, axis)  p = MatMul(x, w)  s = Add(p, column)
        picked = Gather(s, rows)  y = Sigmoid(picked)""",
    "a mask on the way into a maximum": f"""low = Constant<value_float = -1e30>()
        zero = Constant<value_float = 0.0>()  {listed(axis=[1])}
        least = ReduceMin<keepdims = 0>(w, axis)  top = ReduceMax(w)  near = Mul(least, least)
        hide = Less(near, top)  mask = Where(hide, low, zero)  p = MatMul(x, w)  s = Add(p, mask)
        best = ReduceMax(s, axis)  worst = ReduceMin(s, axis)  e = Exp(worst)  y = Add(best, e)""",
}


@pytest.mark.parametrize("name", HAZARDS)
def test_fp16_keeps_the_range_of_norms_and_masks(sweep, reprise, tmp_path, name):
    model = parse(f"g (float[16, 64] x, float[64, 64] w) => (y) {{ {HAZARDS[name]} }}")
    feed = {"x": sweep.normal(16, 64), "w": sweep.normal(64, 64) / 8}
    data = [(feed.values(), runtime(model).run(None, feed))]
    case = write_case(tmp_path / "case", model, data, precision="fp16", rtol=5e-3, atol=5e-3)
    require_right(reprise, [case])
    reprise("check", case, "--against", "fp32")  # Here the CPU rounds too.
