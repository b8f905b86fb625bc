"""The example plugins, built outside the tree against the installed headers, as users load them."""

import shutil
import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest
import reprise as rp
from conftest import ROOT

pytestmark = pytest.mark.xdist_group("plugins")  # One worker builds them.
HEADER = '<ir_version: 10, opset_import: ["": 21, "example": 1]>'


def cmake(*line):
    done = subprocess.run(["cmake", *line], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def libraries(build_dir, tmp_path_factory, backend, pytestconfig):
    folder = tmp_path_factory.mktemp("plugins")
    source = shutil.copytree(ROOT / "examples/plugins", folder / "source")
    thrust = backend == "cuda" and not pytestconfig.option.emulate
    cmake("--install", build_dir, "--prefix", folder / "prefix")
    options = f"-DCMAKE_PREFIX_PATH={folder / 'prefix'}", f"-DWITH_THRUST={thrust}"
    cmake("-S", source, "-B", folder, *options)
    cmake("--build", folder, "-j")
    found = {path.stem.removeprefix("lib"): path for path in folder.glob("lib*.so")}
    for path in found.values():
        rp.load_plugin(path)
    return found


def saved(text, folder):
    onnx.save(onnx.parser.parse_model(HEADER + text), folder / "model.onnx")
    return folder / "model.onnx"


def plan_of(model, backend, **options):
    return rp.Plan(rp.build(model, backend=backend), backend=backend, **options)


def run(plan, **inputs):
    for name, array in inputs.items():
        plan.upload(name, array)
    plan.run()
    return plan.download("y")


def test_a_plugin_replaces_a_local_function_and_takes_its_defaults(libraries, backend, tmp_path):
    text = """
    g (float[3, 100] x) => (float[3, 100] y) {
      a = example.Scale(x)
      y = example.Scale<factor = 0.5>(a)
    }
    <domain: "example", opset_import: ["": 21]>
    Scale <factor: float = 6.0> (x) => (y) { y = Sin(x) }
    """
    x = np.random.default_rng(0).standard_normal((3, 100), np.float32)
    plan = plan_of(saved(text, tmp_path), backend)
    np.testing.assert_array_equal(run(plan, x=x), x * 6 * 0.5)
    kernels = [step["kernel"] for step in plan.report()["steps"]]
    assert kernels == ["plugin example.Scale version 1"] * 2


ATTENTION = """
g (float[2, 50, 3, 8] value, int64[2, 2] shapes, float[2, 7, 3, 2, 4, 2] locations,
   float[2, 7, 3, 2, 4] weights) => (float[2, 7, 3, 8] y) <int64[2] starts = {0, 42}> {
  y = example.DeformableAttention(value, shapes, starts, locations, weights)
}
"""
GRID_SAMPLE = """
<ir_version: 10, opset_import: ["": 21]>
g (float[6, 8, h, w] image, float[6, 7, 4, 2] grid) => (float[6, 8, 7, 4] y) {
  y = GridSample(image, grid)
}
"""


def attention_by_grid_sample(value, shapes, locations, weights):
    sample = onnxruntime.InferenceSession(onnx.parser.parse_model(GRID_SAMPLE).SerializeToString())
    total = 0
    for level, part in enumerate(np.split(value, [42], axis=1)):
        image = part.transpose(0, 2, 3, 1).reshape(6, 8, *shapes[level])
        grid = 2 * locations[:, :, :, level].swapaxes(1, 2).reshape(6, 7, 4, 2) - 1
        samples = sample.run(None, {"image": image, "grid": grid})[0].reshape(2, 3, 8, 7, 4)
        total += np.einsum("nhdqp,nqhp->nqhd", samples, weights[:, :, :, level])
    return total


def test_deformable_attention(libraries, backend, tmp_path):
    random = np.random.default_rng(1)
    inputs = {
        "value": random.standard_normal((2, 50, 3, 8), np.float32),
        "shapes": np.array([[6, 7], [4, 2]]),
        "locations": random.random((2, 7, 3, 2, 4, 2), np.float32) * 1.6 - 0.3,
        "weights": random.random((2, 7, 3, 2, 4), np.float32),
    }
    plan = plan_of(saved(ATTENTION, tmp_path), backend)
    np.testing.assert_allclose(run(plan, **inputs), attention_by_grid_sample(**inputs), atol=1e-5)
    with pytest.raises(rp.Error, match=r"DeformableAttention.*plugin") as failure:
        run(plan, shapes=np.array([[6, 7], [3, 3]]))
    assert failure.value.status == "fault"


@pytest.mark.cpu_only
def test_a_kernel_compiles_for_gpus_with_and_without_dependent_launch(libraries, tmp_path):
    engine = rp.build(saved(ATTENTION, tmp_path), targets=["sm_75", "sm_90"])
    assert [program.steps for program in engine.programs] == [1, 1]


def test_check_runs_the_example_of_each_plugin(libraries, reprise):
    plugins = [f"--plugin={libraries[name]}" for name in ("skeleton", "deformable_attention")]
    lines = reprise("check", *plugins).stdout.splitlines()
    assert lines[:2] == ["ready    example.Scale", "ready    example.DeformableAttention"]


@pytest.mark.cpu_only
def test_an_engine_names_its_plugin_and_loads_none(libraries, reprise, tmp_path):
    model = saved("g (float[4] x) => (float[4] y) { y = example.Scale(x) }", tmp_path)
    engine, library = tmp_path / "model.rpe", shutil.copy(libraries["skeleton"], tmp_path)
    assert "example.Scale" in reprise("check", model, status=2).stdout
    reprise("build", model, "--backend", "cpu", "--plugin", library, "-o", engine)
    assert b"libskeleton" not in engine.read_bytes()
    (needed,) = reprise.json("inspect", engine)["plugins"]
    assert (needed["name"], needed["version"], needed["form"]) == ("example.Scale", 1, "host")
    refusal = reprise("bench", engine, status=2, cwd=tmp_path).stderr
    assert "needs version 1 of the plugin example.Scale" in refusal
    options = "--sealed", "--iterations", 10, "--plugin", "libskeleton.so"
    reprise("bench", engine, *options, cwd=tmp_path)
    assert "cannot load the plugin" in reprise("check", "--plugin", model, status=2).stderr


def test_a_context_runs_a_plugin_at_any_shape(libraries, backend, tmp_path):
    text = "g (float[n] x) => (float[n] y) { a = Neg(x) y = example.Scale<factor = 3.0>(a) }"
    context = rp.load(saved(text, tmp_path), backend=backend)
    for count in 5, 300, 5:
        x = np.arange(count, dtype=np.float32)
        np.testing.assert_array_equal(context(x=x)["y"], -3 * x)


def argsort(op, folder):
    text = "g (float[50000] x) => (int64[50000] y) { a = Neg(x) b = example.OP(a) y = Neg(b) }"
    return saved(text.replace("OP", op), folder)


@pytest.mark.gpu_only
def test_thrust_in_three_versions(libraries, tmp_path):
    with pytest.raises(rp.Error, match=r"DeclaredArgSort.*ruins its capture.*scratch") as refusal:
        plan_of(argsort("DeclaredArgSort", tmp_path), "cuda")
    print(refusal.value)
    x = np.random.default_rng(2).standard_normal(50000, np.float32)
    for op, captured in ("NaiveArgSort", False), ("ArgSort", True):
        plan = plan_of(argsort(op, tmp_path), "cuda", whole_graph=captured)
        assert plan.report()["graph"]["captured"] == captured
        for keys in x, x[::-1].copy():
            np.testing.assert_array_equal(-run(plan, x=keys), np.argsort(-keys, kind="stable"))
        engine = rp.build(argsort(op, tmp_path), backend="cuda")
        executor = rp.Executor(engine, allowed_plugins=[] if captured else [f"example.{op}"])
        buffers = executor.bind()
        buffers["x"][:] = 0
        executor.warmup()
        executor.seal()
        buffers["x"][:] = x
        executor.execute()
        np.testing.assert_array_equal(-buffers["y"], np.argsort(-x, kind="stable"))


@pytest.mark.gpu_only
def test_the_tool_on_the_thrust_plugins(libraries, reprise, tmp_path):
    library = "--plugin", libraries["thrust_argsort"]
    done = reprise("check", *library, status=1)
    print(done.stdout, done.stderr)
    assert [line.split()[0] for line in done.stdout.splitlines()] == ["ready", "wrong", "ready"]
    bench = argsort("NaiveArgSort", tmp_path), *library, "--sealed", "--iterations", 10
    assert "allow it by name" in reprise("bench", *bench, status=1).stderr
    reprise("bench", *bench, "--allow-plugin", "example.NaiveArgSort")
