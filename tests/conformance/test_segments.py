"""Shapes that no capacity bounds: the model runs in segments, and says at which node and why."""

import dataclasses

import numpy as np
import onnx
import pytest
from op_cases import parse, runtime


@pytest.fixture
def reprise(reprise):
    """Only a context runs segments, and it compiles for its own device."""
    return dataclasses.replace(reprise, target=None)


NUMBERS = """none = Constant<value_int = 0>()  one = Constant<value_int = 1>()
    first = Constant<value_ints = [0]>()  last = Constant<value_ints = [1]>()"""
TOTAL = f"{NUMBERS}  s = Abs(x)  t = ReduceSum<keepdims = 0>(s)  n = Cast<to = 7>(t)"

# Each has the node at which it is first cut, and the number of its segments.
MODELS = {
    "a range": (
        f"""g (float[N, 96] x) => (y) {{ {TOTAL}  [cut] r = Range(none, n, one)
            f = Cast<to = 1>(r)  c = Unsqueeze(f, last)  m = ReduceMax(x, first)
            y = Mul(c, m) }}""",
        2,
    ),
    "outputs on both sides, twice, and passed through": (
        f"""g (float[N, 96] x) => (y, s, x, y, n, first) {{ {TOTAL}  k = Unsqueeze(n, first)
            [cut] z = ConstantOfShape(k)  p = Reshape(s, flat)  y = Concat<axis = 0>(z, p)
            flat = Constant<value_ints = [-1]>() }}""",
        2,
    ),
    "two cuts in a row": (
        f"""g (float[N, 96] x) => (y) {{ {TOTAL}  [cut] r = Range(none, n, one)
            f = Cast<to = 1>(r)  c = Unsqueeze(f, last)  w = ReduceMax(s, first)  d = Add(c, w)
            v = Sin(d)  a = Abs(v)  u = ReduceMean<keepdims = 0>(a)
            ten = Constant<value_float = 10.0>()  e = Mul(u, ten)
            m = Cast<to = 7>(e)  y = Range(none, m, one) }}""",
        3,
    ),
    "a sequence across the cut": (
        f"""g (float[N, 96] x) => (y) {{ {TOTAL}  both = SequenceConstruct(s, x)
            [cut] r = Range(none, n, one)  top = ReduceMax<keepdims = 0>(r)
            two = Constant<value_int = 2>()  k = Mod(top, two)  f = Cast<to = 1>(k)
            p = ConcatFromSequence<axis = 0>(both)  q = SequenceInsert(both, z)  z = Mul(x, f)
            all = ConcatFromSequence<axis = 0>(q)  y = Concat<axis = 0>(p, all) }}""",
        2,
    ),
    "branches of two ranks": (
        f"""g (float[N, 96] x) => (y) {{ {TOTAL}  limit = Constant<value_int = 100>()
            few = Less(n, limit)
            [cut] y = If(few) <then_branch = a () => (p) {{ p = ReduceMax<keepdims = 0>(s, last) }},
                else_branch = b () => (q) {{ q = Neg(s) }}> }}""",
        2,
    ),
}


def frames():
    random = np.random.default_rng(3)
    sizes = ((4, 1), (4, 0.1), (4, 0), (7, 1), (4, 1))
    return [random.standard_normal((n, 96), np.float32) * np.float32(size) for n, size in sizes]


def saved(name, folder):
    model = parse(MODELS[name][0])
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx", runtime(model)


def require_same(got, wanted):
    for a, b in zip(got, wanted, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-5, strict=True)


@pytest.mark.parametrize("name", MODELS)
def test_one_context_serves_every_frame(package, tmp_path, backend, name):
    path, session = saved(name, tmp_path)
    context = package.load(path, backend=backend)
    for x in frames():
        got = context(x=x)
        require_same([got[o.name] for o in session.get_outputs()], session.run(None, {"x": x}))
    report = context.report()
    assert not report["graph"]["captured"]
    assert "node 'cut'" in report["graph"]["reason"]
    assert len(report["segments"]) == MODELS[name][1]


def test_check_build_and_the_report_name_the_node(reprise, tmp_path):
    path, session = saved("a range", tmp_path)
    because = "because of node 'cut' (Range): a shape here depends on data, and no capacity bounds"
    done = reprise("check", path, "--shape", "4x96")
    assert done.stdout.startswith("ready")
    assert f"cannot be sealed, {because}" in done.stdout
    engine = tmp_path / "model.rpe"
    done = reprise("build", path, "-o", engine, "--shape", "4x96", "--backend", reprise.backend)
    assert because in done.stderr
    assert because in reprise("check", engine).stdout
    for x in frames()[:3]:
        require_same(reprise.run(engine, [x]), session.run(None, {"x": x}))
    np.save(tmp_path / "input_0.npy", x)
    graph = reprise.json("run", engine, "--inputs", tmp_path, flag="--report")["graph"]
    assert not graph["captured"]
    assert because in graph["reason"]
    assert "node 'cut'" in reprise("bench", path, "--shape", "4x96", "--sealed", status=2).stderr


@pytest.mark.parametrize("op", ["DFT(line)", "RNN<hidden_size = 3>(some, w, r)"])
def test_a_count_cuts_the_model_only_at_an_op_that_cannot_take_it(sweep, reprise, op):
    model = parse(f"""g (float[9, 1, 2] x, bool[9] keep, float[1, 3, 2] w, float[1, 3, 3] r)
        => (y) {{ some = Compress<axis = 0>(x, keep)  line = Transpose<perm = [1, 0, 2]>(some)
        [use] y = {op} }}""")
    feed = {"x": sweep.normal(9, 1, 2), "keep": None}
    feed |= {"w": sweep.normal(1, 3, 2), "r": sweep.normal(1, 3, 3)}
    sweep.model(model, [feed | {"keep": np.arange(9) % n == 0} for n in (1, 2, 5)])
    sweep.check()
    assert ("'use'" in reprise("check", sweep.cases[0] / "model.onnx").stdout) == ("DFT" in op)


def test_a_context_that_requires_one_graph_refuses(package, tmp_path, backend):
    context = package.load(saved("a range", tmp_path)[0], backend=backend, graph="required")
    with pytest.raises(package.Error, match="node 'cut'"):
        context(x=frames()[0])


@pytest.mark.parametrize("name", MODELS)
def test_the_command_line_runs_each(sweep, name):
    sweep.model(parse(MODELS[name][0]), [{"x": x} for x in frames()[1:3]])
    sweep.check()


def test_a_portable_engine_needs_no_value_of_a_shape_input(reprise, tmp_path):
    onnx.save(parse("g (float[6] x, int64[2] s) => (y) { y = Reshape(x, s) }"), tmp_path / "m.onnx")
    reprise("build", tmp_path / "m.onnx", "-o", tmp_path / "m.rpe", "--portable")
    x = np.arange(6, dtype=np.float32)
    for shape in ([2, 3], [6, 1]):
        require_same(reprise.run(tmp_path / "m.rpe", [x, np.array(shape)]), [x.reshape(shape)])


def test_the_command_line_can_require_one_graph(reprise, tmp_path):
    path, _ = saved("a range", tmp_path)
    np.save(tmp_path / "input_0.npy", frames()[0])
    line = "run", path, "--inputs", tmp_path, "--backend", reprise.backend, "--require-graph"
    assert "one graph is required, but it runs in segments" in reprise(*line, status=2).stderr


def test_the_run_that_makes_the_segments_says_that_it_waited(package, tmp_path, backend):
    model = parse(f"""g (float[4] x) => (y) {{ {TOTAL}  r = Range(none, n, one)
        y = ReduceSum(r) }}""")
    onnx.save(model, tmp_path / "model.onnx")
    context = package.load(tmp_path / "model.onnx", backend=backend)
    for waited in (True, False):
        assert context(np.ones(4, np.float32))["y"] == 6
        assert context.last_run()["waited"] == waited
