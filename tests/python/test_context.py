"""`reprise.load`, and the interfaces of onnxruntime and `onnx.backend` on top of it."""

import gc
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
import reprise as rp
from numpy.testing import assert_array_equal
from onnx import helper
from reprise import _c
from small_models import X, chain, gather, identity, layer, layer_of, model_of, saved, tensor


@pytest.fixture
def load(tmp_path, backend, held_device):
    return lambda model, **options: rp.load(saved(model, tmp_path), backend=backend, **options)


@pytest.mark.parametrize("specialize", ["lazy", "eager", "none"])
def test_a_model_takes_any_shape(load, specialize):
    model = load(layer("batch"), specialize=specialize)
    assert model.inputs == [rp.TensorInfo("x", "float32", ("batch", 3))]
    for rows in (2, 1, 2, 0, 2):
        assert_array_equal(model(x=X[:rows])["y"], layer_of(X[:rows]), strict=True)
        model.wait_pending()
    run = model.last_run()
    assert (run["run"], run["specialized"], run["reason"]) == (5, specialize != "none", "")


def test_a_portable_engine_takes_the_shapes_of_its_range(tmp_path, backend):
    profile = {"x": ((1, 3), (2, 3))}
    engine = rp.build(saved(layer("batch"), tmp_path), profiles=[profile], portable=True)
    context = rp.Context(engine, backend=backend, graph="disabled")
    assert not engine.programs
    assert_array_equal(context(X[:1])["y"], layer_of(X[:1]))
    assert not context.report()["graph"]["captured"]
    with pytest.raises(rp.Error, match=r"1\.\.2 x 3"):
        context(np.concatenate([X, X]))


def test_a_cache_spares_the_second_build(tmp_path):
    model, path, first = saved(layer(), tmp_path), tmp_path / "kernels", rp.Cache()
    rp.build(model, targets=["sm_90"], cache=first)
    first.save(path)
    for second in (rp.Cache(path), pickle.loads(pickle.dumps(first))):
        rp.build(model, targets=["sm_90"], cache=second)
        assert second.info()["hits"] == first.info()["kernels_compiled"] > 0
        assert second.info()["kernels_compiled"] == 0
    with pytest.warns(UserWarning, match="ignored"):
        assert rp.Cache(bytes(first)[:-1]).info()["kernels"] == 0


def test_a_result_is_never_overwritten_and_can_be_the_next_input(load):
    nodes = [helper.make_node("Add", ["x", "x"], ["y"])]
    double = load(model_of(nodes, [tensor("x", shape=[2, 3])], [tensor("y")]))
    results = [X]
    for _ in range(4):
        results.append(double(results[-1])["y"])
    assert_array_equal(results, [X * 2**k for k in range(5)])


class Foreign:
    """A tensor of some other library."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def misaligned(array):
    room = np.zeros(array.size + 1, array.dtype)
    room[1:] = array.ravel()
    return room[1:].reshape(array.shape)


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        misaligned,
        Foreign,
        np.ndarray.tolist,
        lambda x: x.astype(">f4"),
        lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
        lambda x: Foreign(x[::-1].copy()[::-1]),
    ],
)
def test_an_input_may_lie_in_memory_any_way(load, form):
    assert_array_equal(load(layer())(x=form(X))["y"], layer_of(X))


@pytest.mark.parametrize("array", [np.int64(-3), X > 0, X.astype(ml_dtypes.bfloat16)])
def test_other_types(load, array):
    assert_array_equal(load(identity(array.dtype, array.shape))(array)["y"], array, strict=True)


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({"x": X.astype("f8")}, "float64: convert it to float32"),
        ({"x": X.view("i4")}, "int32"),
        ({"x": X.T}, "axis 0 of input 'x' is 2, not 3"),
        ({"z": X}, "given 'z'"),
        ({"x": X, "z": X}, "'x', 'z'"),
        ({}, "'x' \\(float32"),
    ],
)
@pytest.mark.parametrize("first_call", [True, False])
def test_a_wrong_input_is_named(load, inputs, words, first_call):
    model = load(layer())
    if not first_call:
        model(X)
    with pytest.raises(rp.Error, match=words):
        model(**inputs)
    assert_array_equal(model(X)["y"], layer_of(X))


def test_a_fault_is_an_exception_and_the_next_call_works(load):
    model = load(gather())
    with pytest.raises(rp.Error, match="lookup") as caught:
        model(i=[3])
    assert pickle.loads(pickle.dumps(caught.value)).status == "fault"
    with pytest.raises(rp.Error, match="cannot hold"):
        model(i=[1.5])
    assert model(i=[1])["y"] == [20]


def test_an_input_whose_value_decides_a_shape(load):
    node = helper.make_node("Reshape", ["x", "to"], ["y"])
    inputs = [tensor("x", shape=[2, 3]), tensor("to", "int64", [2])]
    model = load(model_of([node], inputs, [tensor("y")]))
    for shape in ((3, 2), (6, 1), (3, 2)):
        assert_array_equal(model(X, np.array(shape))["y"], X.reshape(shape))


def test_an_output_whose_size_depends_on_data(load):
    node = helper.make_node("NonZero", ["x"], ["y"])
    model = load(model_of([node], [tensor("x", shape=[2, 3])], [tensor("y", "int64")]))
    assert model.output_bounds() == {"y": (2, 6)}
    for x in (X, np.maximum(X, 0), X * 0):
        assert_array_equal(model(x)["y"], np.array(np.nonzero(x)), strict=True)


def test_the_caller_gives_the_arena_that_these_shapes_need(load):
    model = chain(15)
    for port in (*model.graph.input, *model.graph.output):
        port.type.tensor_type.shape.dim[0].dim_param = "rows"
    context, x = load(model, allocation="user_managed", specialize="eager"), np.ones((64, 4), "f")
    assert context.settings["allocation"] == "user_managed"
    with pytest.raises(rp.Error, match="needs a shape"):
        context.arena_bytes({})
    with pytest.raises(rp.Error, match="need an arena"):
        context(x)
    context.set_arena(context.new_arena(context.arena_bytes({"v0": x.shape})))
    np.testing.assert_allclose(context(x)["v15"], 1 / 64)


def test_threads_may_share_a_context(load):
    model = load(layer())
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda k: model(X * k)["y"], range(100)))
    assert_array_equal(results, [layer_of(X * k) for k in range(100)])


def test_another_thread_runs_meanwhile(tmp_path):
    """With switching all but off, the other thread can get the GIL only if a run gives it up."""
    model, x = rp.load(saved(chain(200), tmp_path), backend="cpu"), np.ones((4, 4), "f4")
    plan = rp.Plan(rp.build(model.source, backend="cpu"), {"v0": x})
    go, seen, interval = threading.Event(), [], sys.getswitchinterval()
    thread = threading.Thread(target=lambda: (go.wait(), seen.append(True)))
    sys.setswitchinterval(1000)
    try:
        thread.start()
        go.set()
        assert any(plan.run() or seen for _ in range(10000))
    finally:
        sys.setswitchinterval(interval)
        thread.join()


def test_engines_and_contexts_pickle(tmp_path, backend):
    model, path = saved(layer("batch"), tmp_path), tmp_path / "model.rpe"
    rp.build(model, path, shapes={"x": (2, 3)}, backend=backend)
    pickled = pickle.dumps(rp.load(path, backend=backend))
    path.unlink()
    context = pickle.loads(pickled)
    assert_array_equal(context(X)["y"], layer_of(X))
    with pytest.raises(rp.Error, match="profile 0 takes 'x' 2 x 3"):
        context(X[:1])


@pytest.mark.parametrize("name", ["missing.onnx", "missing.rpe", "text.onnx", "text.rpe"])
def test_a_bad_file_is_named(tmp_path, name):
    (tmp_path / name.replace("missing", "text")).write_text("no model")
    with pytest.raises(rp.Error, match=name):
        rp.load(tmp_path / name)


def test_code_for_onnxruntime_moves_by_its_import(tmp_path):
    def script(ort, source):
        options = ort.SessionOptions()
        ort.set_default_logger_severity(2)
        options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
        options.intra_op_num_threads = 1
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
        session = ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])
        ports = [(p.name, p.type, p.shape) for p in session.get_inputs() + session.get_outputs()]
        results = session.run(None, {"x": X}) + session.run(["y"], {"x": X[:1]}, ort.RunOptions())
        ports.append(session.get_modelmeta().custom_metadata_map)
        return ports, session.get_providers(), [result.tolist() for result in results]

    labelled = layer("batch")
    helper.set_model_props(labelled, {"names": "{0: 'Bär'}", "stride": ""})
    for source in (str(saved(labelled, tmp_path)), layer(None).SerializeToString()):
        assert script(rp, source) == script(onnxruntime, source)
    with pytest.raises(rp.Error, match="CoreML"):
        rp.InferenceSession(source, providers=["CoreMLExecutionProvider"])


def test_a_model_or_an_engine_is_taken_in_any_form(tmp_path, backend):
    model, engine, shapes = layer("batch"), tmp_path / "model.engine", {"x": X.shape}
    rp.build(model, engine, backend=backend, profiles=shapes)
    for source in (model, model.SerializeToString(), engine, engine.read_bytes()):
        assert_array_equal(rp.load(source, backend=backend)(X)["y"], layer_of(X))
    assert rp.Plan(engine, backend=backend).program == rp.Engine(engine).programs[0]
    context = rp.Context(saved(model, tmp_path), backend=backend, shapes=shapes)
    for given, words in ((X[:1], "no profile takes"), ({"x": X}, "that dict")):
        with pytest.raises(rp.Error, match=words):
            context(given)
    with pytest.raises(rp.Error, match="it is a Reprise engine"):
        rp.Model(engine)


def test_the_onnx_backend(backend):
    import reprise.backend as adapter

    device = backend.upper()
    assert adapter.supports_device(device) and not adapter.supports_device("CUDA:99")
    assert_array_equal(adapter.prepare(layer(), device).run([X])["y"], layer_of(X))
    (result,) = adapter.run_node(helper.make_node("Sub", ["a", "b"], ["c"]), [X, X[0]], device)
    assert_array_equal(result, X - X[0])


def test_in_a_cycle_nothing_is_destroyed_before_what_borrows_it():
    destroyed = []
    cycle = [_c.owned(_c.ffi.new("int *", 1), lambda p: destroyed.append(p[0]))]
    cycle += [_c.owned(_c.ffi.new("int *", 2), lambda p: destroyed.append(p[0]), cycle[0]), cycle]
    del cycle
    gc.collect()
    assert destroyed == [2, 1]


def test_a_closed_context_says_so(load):
    model = load(layer())
    result = model(X)["y"]
    model.close()
    assert_array_equal(result, layer_of(X))
    with pytest.raises(rp.Error, match="closed"):
        model(X)
