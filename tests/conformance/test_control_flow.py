"""Branches and loops that data decides. Each engine is built once, with no sample, and then meets
inputs that take different paths."""

import numpy as np
import onnx
import pytest
from op_cases import parse


def vectors(*scales, size=6):
    return [{"x": np.linspace(0.5, 1.5, size, dtype=np.float32) * np.float32(s)} for s in scales]


POSITIVE = """sum = ReduceSum<keepdims = 0>(x)  zero = Constant<value_float = 0.0>()
    up = Greater(sum, zero)"""
FOREVER = (
    "n = Constant<value_int = 9223372036854775807>()  hundred = Constant<value_float = 100.0>()"
)
BELOW = "top = ReduceMax<keepdims = 0>({0})  {1} = Less(top, hundred)"
START = FOREVER + BELOW.format("x", "go").replace("top", "first")

MODELS = {
    "cheap branches": f"""g (float[6] x) => (y) {{ {POSITIVE}
        y = If(up) <then_branch = a () => (p) {{ p = Sqrt(x) }}, else_branch = b () => (q) {{
            q = Identity(x) }}> }}""",
    "a branch whose index is in range only when it is taken": f"""g (float[6] x) => (y) {{
        {POSITIVE}
        y = If(up) <then_branch = a () => (p) {{ p = Neg(x) }}, else_branch = b () => (q) {{
            i = Cast<to = 7>(x)  low = Constant<value_int = -6>()  j = Max(i, low)
                q = Gather(x, j) }}> }}""",
    "branches that differ in size": f"""g (float[6] x) => (y, z) {{ {POSITIVE}
        y = If(up) <then_branch = a () => (p) {{ p = Concat<axis = 0>(x, x) }},
                    else_branch = b () => (q) {{ m = Constant<value_float = -3.0>()  c = Less(x, m)
                        q = Compress(x, c) }}>
        z = ReduceSum(y) }}""",
    "a loop that swaps what it carries and collects": f"""g (float[6] x) => (a, b, all, counts) {{
        {START}
        one = Constant<value_float = 1.0>()  w = Abs(x)
        a, b, all, counts = Loop(n, go, x, w) <body = body (int64 i, bool c, float[6] p, float[6] q)
            => (bool more, p2, q2, float[6] row, int64 k) {{
            p2 = Identity(q)  r = Add(p, q)  s = Abs(r)  q2 = Add(s, one)
                {BELOW.format("q2", "more")}  row = Mul(p, w)  k = Identity(i) }}> }}""",
    "a loop whose value grows": f"""g (float[6] x) => (y) {{ {START}
        y = Loop(n, go, x) <body = body (int64 i, bool c, float[N] p) => (bool more, q) {{
            s = ReduceL1(p)  q = Concat<axis = 0>(p, s)  {BELOW.format("q", "more")} }}> }}""",
    "a branch and a loop within a loop": f"""g (float[6] x) => (y) {{ {START}  {POSITIVE}
        y = Loop(n, go, x) <body = body (int64 i, bool c, float[6] p) => (bool more, q) {{
            q = If(up) <then_branch = a () => (r) {{
                    r = Loop(i, , p) <body = inner (int64 j, bool d, float[6] u) => (bool d2, v) {{
                        d2 = Identity(d)  v = Add(u, x) }}> }},
                else_branch = b () => (t) {{ m = Abs(p)  t = Add(m, m) }}>
            {BELOW.format("q", "more")} }}> }}""",
    "a scan over what was selected": """g (float[6] x) => (y, all) {
        one = Constant<value_float = 1.0>()  c = Greater(x, one)  some = Compress(x, c)
        y, all = Scan(x, some) <num_scan_inputs = 1, scan_input_directions = [1],
            scan_output_directions = [1], scan_output_axes = [1],
            body = body (float[6] p, float e) => (q, float[6] row) { m = Mul(p, e)  q = Sin(m)
                row = Identity(q) }> }""",
    "a long loop": """g (float[6] x) => (y) { n = Constant<value_int = 300000>()
        y = Loop(n, , x) <body = body (int64 i, bool c, float[6] p) => (bool more, q) {
            more = Identity(c)  q = Neg(p) }> }""",
}


@pytest.mark.parametrize("name", MODELS)
def test_one_engine_takes_every_path(sweep, monkeypatch, name):
    if name == "a long loop":  # lavapipe would wake a thread for each step's one workgroup.
        monkeypatch.setenv("LP_NUM_THREADS", "0")
    scales = {"a long loop": [1], "a scan over what was selected": [1, 3, 0.7]}.get(
        name, [1, -4, 200, -0.1, 30]
    )
    sweep.engine(parse(MODELS[name]), vectors(*scales), tolerance=1e-4)


def test_a_loop_that_outgrows_its_capacity_fails_and_is_named(reprise, tmp_path):
    model = parse(
        MODELS["a loop that swaps what it carries and collects"].replace("Add(s, one)", "Sin(s)")
    )
    model.graph.node[-1].name = "endless"
    onnx.save(model, tmp_path / "model.onnx")
    np.save(tmp_path / "input_0.npy", vectors(1)[0]["x"])
    message = reprise("run", tmp_path / "model.onnx", "--inputs", tmp_path, status=1).stderr
    assert "endless" in message and "capacity" in message


def test_branches_of_two_ranks_run_but_cannot_be_sealed(sweep, reprise, tmp_path):
    model = parse(f"""g (float[6] x) => (y) {{ {POSITIVE}
        y = If(up) <then_branch = a () => (p) {{ p = Identity(sum) }}, else_branch = b () => (q) {{
            q = Neg(x) }}> }}""")
    sweep.model(model, vectors(1, -1))
    sweep.check()
    onnx.save(model, tmp_path / "model.onnx")
    message = reprise("bench", tmp_path / "model.onnx", "--sealed", status=2).stderr
    assert "(If)" in message or "If node" in message
    assert "input 'x'" in message and "scalar" in message


def test_each_pass_draws_new_numbers(reprise):
    model = parse("""g (int64 n) => (y) {
        y = Loop(n, ) <body = body (int64 i, bool c) => (bool more, r) { more = Identity(c)
            r = RandomUniform<shape = [4], seed = 1.0>() }> }""")
    (drawn,) = reprise.run(model, [np.array(5)])
    assert len(np.unique(drawn)) == 20


def test_a_shape_that_no_capacity_bounds_follows_the_samples_through_control_flow(sweep):
    model = parse(
        MODELS["a branch and a loop within a loop"].replace("=> (y)", "=> (z)")[:-1]
        + """
        size = Constant<value_ints = [90]>()  many = Tile(y, size)  k = Constant<value_ints = [2]>()
        best, where = TopK(many, k)  total = ReduceL1<keepdims = 0>(best)
        limit = Cast<to = 7>(total)  begin = Constant<value_int = 0>()
        step = Constant<value_int = 7>()  z = Range(begin, limit, step) }"""
    )
    sweep.model(model, vectors(1, -4, 200))
    sweep.check()
