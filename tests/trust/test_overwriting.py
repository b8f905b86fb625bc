"""A file that is overwritten in place, as `cp` and exporters do, changes no result."""

import os

import numpy as np
import onnx
import pytest
import reprise as rp
from numpy.testing import assert_array_equal
from onnx import helper
from small_models import model_of, tensor

pytestmark = pytest.mark.cpu_only
WIDTH = 4096


def export(folder, scale, rows=1, external=False):
    x, y = (tensor(name, shape=[rows, WIDTH]) for name in "xy")
    weights = np.arange(WIDTH, dtype="f4") * scale
    model = model_of([helper.make_node("Mul", ["x", "w"], ["y"])], [x], [y], w=weights)
    folder.mkdir()
    onnx.save(model, folder / "model.onnx", save_as_external_data=external, location="weights")
    return folder / "model.onnx"


def ones(rows):
    return np.ones((rows, WIDTH), "f4")


@pytest.mark.parametrize("emptied", [False, True])
def test_an_engine_in_use_keeps_its_weights(tmp_path, emptied):
    old, new = tmp_path / "old.rpe", tmp_path / "new.rpe"
    rp.build(export(tmp_path / "old", 1), old, backend="cpu")
    rp.build(export(tmp_path / "new", 2), new, backend="cpu")
    engine, y = rp.Engine(old), ones(1)
    executor = rp.Executor(engine, backend="cpu")
    executor.bind({"x": ones(1), "y": y})
    executor.warmup()
    executor.seal()
    old.write_bytes(b"" if emptied else new.read_bytes())
    executor.execute()
    assert_array_equal(y[0], np.arange(WIDTH))
    assert_array_equal(rp.Context(engine, backend="cpu")(ones(1))["y"], y)


@pytest.mark.parametrize("emptied", [False, True])
@pytest.mark.parametrize("name", ["model.onnx", "weights"])
def test_a_model_keeps_its_weights(tmp_path, name, emptied):
    old, new = (export(tmp_path / str(k), k, "rows", name == "weights") for k in (1, 2))
    model = rp.Model(old)
    old.with_name(name).write_bytes(b"" if emptied else new.with_name(name).read_bytes())
    for source in (model, rp.build(model, shapes={"x": (2, WIDTH)}, backend="cpu")):
        assert_array_equal(rp.Context(source, backend="cpu")(ones(2))["y"][1], np.arange(WIDTH))


def test_data_past_a_gibibyte_is_kept_in_a_scratch_file(tmp_path, reprise):
    path = export(tmp_path / "large", 1, external=True)
    os.truncate(path.with_name("weights"), 2**30)
    done = reprise("check", path, status=2, env=os.environ | {"TMPDIR": str(tmp_path / "missing")})
    assert "Set TMPDIR" in done.stdout + done.stderr
    model = rp.Model(path)
    os.truncate(path.with_name("weights"), 0)
    assert_array_equal(rp.Context(model, backend="cpu")(ones(1))["y"][0], np.arange(WIDTH))


def test_a_build_does_not_replace_the_models_own_data(tmp_path):
    path = export(tmp_path / "model", 1, external=True)
    with pytest.raises(rp.Error, match="would overwrite"):
        rp.build(path, path.with_name("weights"), backend="cpu")
    assert_array_equal(rp.load(path, backend="cpu")(ones(1))["y"][0], np.arange(WIDTH))
