"""Plans and executors on bound buffers, and tensors that stay on a GPU."""

import gc
import subprocess
import weakref

import numpy as np
import pytest
import reprise as rp
from numpy.testing import assert_array_equal
from small_models import X, gather, history, layer, layer_of


@pytest.fixture
def build(backend, held_device):
    return lambda model, **options: rp.build(model.SerializeToString(), backend=backend, **options)


def test_queued_runs_each_read_their_own_upload(build):
    plan = rp.Plan(build(gather()))
    tickets = []
    for index in (0, 3, 2):
        plan.upload("i", [index])
        tickets.append(plan.submit(timed=True))
    assert plan.device_time(tickets[0]) >= 0
    with pytest.raises(rp.Error, match="lookup"):
        plan.wait(tickets[1])
    assert plan.download("y") == [30] and plan.is_complete()
    plan.close()
    with pytest.raises(rp.Error, match="reset"):
        plan.run()


def test_bound_arrays_are_used_where_they_lie_and_kept_alive():
    x, y = X.copy(), np.zeros((2, 4), "f4")
    plan = rp.Plan(rp.build(layer().SerializeToString(), backend="cpu"), {"x": x, "y": y})
    x *= -1
    plan.run()
    assert_array_equal(y, layer_of(-X))
    plan.bind("x", x := X.copy())
    held = weakref.ref(x)
    del x
    plan.submit()
    plan.wait()
    assert_array_equal(y, layer_of(X))
    assert held() is not None and plan.report()["counters"]["recordings"] == 1
    del plan
    gc.collect()
    assert held() is None


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("y", np.zeros((4, 2), "f4"), "shape"),
        ("y", np.zeros((2, 4), "i4"), "int32"),
        ("y", np.zeros((4, 2), "f4").T, "contiguous"),
        ("y", np.frombuffer(bytes(32), "f4").reshape(2, 4), "read-only"),
        ("x", X.astype(">f4"), "byte order"),
        ("x", X.tolist(), "not a list"),
        ("z", X, "only 'x', 'y'"),
    ],
)
def test_what_cannot_be_used_in_place_is_not_bound(name, value, words):
    with pytest.raises(rp.Error, match=words):
        rp.Plan(rp.build(layer().SerializeToString(), backend="cpu")).bind(name, value)


def test_a_sealed_executor_latches_a_fault(build):
    executor = rp.Executor(build(gather()))
    buffers = executor.bind()
    with pytest.raises(rp.Error, match="warm"):
        executor.seal()
    assert executor.faults.take().status == "state" and executor.faults.take() is None
    executor.warmup()
    executor.seal()
    for run, index in enumerate((2, 1), 1):
        buffers["i"][0] = index
        assert executor.execute() == run and buffers["y"][0] == 10 * (index + 1)
    for index in (3, 0):
        buffers["i"][0] = index
        with pytest.raises(rp.Error, match="lookup"):
            executor.execute()
    assert executor.faults.is_fatal and "lookup" in str(executor.faults.cause())


@pytest.fixture
def real_gpu(pytestconfig, backend):
    if backend != "cuda" or pytestconfig.getoption("--emulate"):
        pytest.skip("it needs a GPU")


def test_pytorch_tensors_on_the_host(build):
    torch = pytest.importorskip("torch")
    result = rp.Context(build(layer()))(x=torch.from_numpy(X.T.copy()).T)["y"]
    assert torch.equal(result, torch.from_numpy(layer_of(X)))


def test_a_run_waits_for_the_work_that_pytorch_has_queued(real_gpu, build):
    torch = pytest.importorskip("torch")
    engine, given = build(layer()), torch.from_numpy(X).cuda()
    x, y = torch.zeros_like(given), torch.zeros(2, 4, device="cuda")
    context, plan = rp.Context(engine), rp.Plan(engine, {"x": x, "y": y})
    context(x)
    for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
        for scale, run in enumerate((lambda: context(x)["y"], lambda: plan.run() or y), 1):
            with torch.cuda.stream(stream):
                torch.cuda._sleep(50_000_000)
                x.copy_(given * scale)
                result = run()
                assert result.is_cuda
                assert_array_equal(result.cpu(), layer_of(X * scale))


def test_cupy_arrays(real_gpu, build):
    cupy = pytest.importorskip("cupy")
    assert_array_equal(rp.Context(build(layer()))(cupy.asarray(X))["y"].get(), layer_of(X))


def test_profiles_share_a_state_that_grows(build):
    profiles = [{"x": [3]}, {"x": [1]}]
    sample = {"x": X[0], "y": X[0].sum(keepdims=True)}
    engine = build(
        history(), states={"past": "next"}, capacity=8, profiles=profiles, samples=[sample]
    )
    context = rp.Context(engine)
    context(X[0])
    assert context(X[1, :1])["y"] == X[0].sum() + X[1, 0]
    executor = rp.Executor(engine)
    buffers = [executor.bind(profile=k) for k in executor.profiles]
    for k in executor.profiles:
        executor.warmup(k)
    executor.seal()
    for k, total, length in ((0, 15, 3), (1, 20, 4), (1, 25, 5)):
        buffers[k]["x"][:] = 5
        executor.execute(k)
        assert (buffers[k]["y"].item(), executor.shape("next")) == (total, (length,))
    executor.close()


@pytest.mark.parametrize("installed", [True, False])
def test_a_tensorrt_plugin_library_is_recognised(tmp_path, installed):
    (tmp_path / "libnvinfer.c").write_text("int getInferLibVersion(void) { return 0; }")
    (tmp_path / "mine.c").write_text("int getInferLibVersion(void), (*v)() = getInferLibVersion;")
    name = f"libnvinfer.so.{int(installed)}"  # A process remembers the libraries that it has had.
    for line in (f"libnvinfer.c -o {name}", f"mine.c -o mine.so -L. -l:{name} -Wl,-rpath,$ORIGIN"):
        subprocess.run(["cc", "-shared", "-fPIC", *line.split()], cwd=tmp_path, check=True)
    if not installed:
        (tmp_path / name).unlink()
    with pytest.raises(rp.Error, match=r"mine\.so.*TensorRT plugin library.*rp_plugin"):
        rp.load_plugin(tmp_path / "mine.so")
