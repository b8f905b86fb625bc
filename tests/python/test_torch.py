"""PyTorch's and CuPy's tensors, on the device under test, and the order of their streams."""

import numpy as np
import pytest
import reprise as rp
from numpy.testing import assert_array_equal
from onnx import helper
from small_models import X, identity, layer, layer_of, model_of, tensor

torch = pytest.importorskip("torch")


@pytest.fixture
def where(backend, held_device, pytestconfig):
    return "cuda" if backend == "cuda" and not pytestconfig.option.emulate else "cpu"


def context_of(model, backend):
    return rp.Context(rp.Model(model.SerializeToString()), backend=backend)


def test_a_view_that_pytorch_negates_lazily_has_its_sign(backend, where):
    x = torch.tensor(X, device=where)
    negated, context = torch.complex(x, x).conj().imag, context_of(layer(), backend)
    for given, wanted in ((x, X), (negated, -X), (x._neg_view(), -X)):
        assert_array_equal(context(given)["y"].cpu(), layer_of(wanted))
    with pytest.raises(rp.Error, match="resolve_neg"):
        rp.Plan(rp.build(layer(), backend=backend), {"x": x._neg_view()}, backend=backend)


def test_results_are_new_tensors_beside_the_inputs(backend, where):
    model = context_of(layer("batch"), backend)
    inputs = [X, -X, X[:1], 2 * X, X[:0]]
    results = [model(torch.tensor(x, device=where))["y"] for x in inputs]
    for result, x in zip(results, inputs, strict=True):
        assert result.device.type == where
        assert_array_equal(result.cpu(), layer_of(x))
    assert_array_equal(model(X)["y"], layer_of(X), strict=True)


@pytest.mark.parametrize("form", [lambda x: x.T.contiguous().T, lambda x: torch.cat([x, x])[2:]])
def test_a_tensor_may_lie_in_memory_any_way(backend, where, form):
    result = context_of(layer(), backend)(form(torch.tensor(X, device=where)))["y"]
    assert_array_equal(result.cpu(), layer_of(X))


@pytest.mark.parametrize("dtype", ["bfloat16", "bool", "int64"])
def test_other_types(backend, where, dtype):
    x = torch.tensor(X > 0, device=where).to(getattr(torch, dtype))
    result = context_of(identity(dtype, [2, 3]), backend)(x)["y"]
    assert result.dtype == x.dtype and torch.equal(result, x)


def test_an_output_whose_size_depends_on_data(backend, where):
    node = helper.make_node("NonZero", ["x"], ["y"])
    model = context_of(
        model_of([node], [tensor("x", shape=[2, 3])], [tensor("y", "int64")]), backend
    )
    x = torch.tensor(X, device=where).relu()
    assert torch.equal(model(x)["y"], x.nonzero().T)


def test_a_plan_works_in_the_tensors_own_memory(where):
    x, y = torch.tensor(X, device=where), torch.zeros(2, 4, device=where)
    engine = rp.build(layer().SerializeToString(), backend=where)
    plan = rp.Plan(engine, {"x": x, "y": y}, backend=where)
    x.neg_()
    plan.run()
    assert_array_equal(y.cpu(), layer_of(-X))


@pytest.mark.gpu_only
@pytest.mark.parametrize("way", ["context", "plan", "lent", "executor"])
@pytest.mark.parametrize("default_stream", [True, False])
def test_a_run_comes_after_the_work_that_is_queued(way, default_stream, held_device):
    stream = (
        torch.cuda.default_stream() if default_stream and way != "lent" else torch.cuda.Stream()
    )
    engine = rp.build(layer().SerializeToString(), backend="cuda")
    with torch.cuda.stream(stream):
        x, y = torch.tensor(X, device="cuda"), torch.zeros(2, 4, device="cuda")
        if way == "context":
            context = rp.Context(engine)
            run = lambda: y.copy_(context(x)["y"])  # noqa: E731
        elif way == "executor":
            executor = rp.Executor(engine)
            executor.bind({"x": x, "y": y})
            executor.warmup()
            executor.seal()
            run = executor.execute
        else:
            lent = stream.cuda_stream if way == "lent" else None
            run = rp.Plan(engine, {"x": x, "y": y}, stream=lent).run
        for turn in range(1, 4):
            torch.cuda._sleep(20_000_000)  # Cycles, which hold back the next line.
            x.mul_(-2)
            run()
            assert_array_equal(y.cpu(), layer_of(X * np.float32(-2) ** turn))


@pytest.mark.gpu_only
def test_cupy_arrays_and_their_stream(held_device):
    cupy = pytest.importorskip("cupy")
    model = context_of(layer(), "cuda")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.asarray(X.T.copy()).T
        for turn in range(1, 4):
            with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
                torch.cuda._sleep(20_000_000)
            x *= -2
            assert_array_equal(model(x)["y"].get(), layer_of(X * np.float32(-2) ** turn))
