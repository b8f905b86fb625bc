"""A file that is overwritten in place, as `cp` and exporters do, changes no result."""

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
def test_a_model_whose_file_was_overwritten_is_not_compiled(tmp_path, name, emptied):
    old, new = (export(tmp_path / str(k), k, "rows", name == "weights") for k in (1, 2))
    model = rp.Model(old)
    used, unused = (rp.Context(model, backend="cpu", specialize="eager") for _ in range(2))
    first = used(ones(1))["y"]
    old.with_name(name).write_bytes(b"" if emptied else new.with_name(name).read_bytes())
    assert_array_equal(used(ones(1))["y"], first)
    for compile_it in (
        lambda: rp.build(model, shapes={"x": (2, WIDTH)}, backend="cpu"),
        lambda: unused(ones(2)),
    ):
        with pytest.raises(rp.Error, match=f"{name}' was overwritten"):
            compile_it()


def test_a_model_whose_file_was_replaced_by_renaming_stays_as_it_was(tmp_path):
    old, new = (export(tmp_path / str(k), k) for k in (1, 2))
    model = rp.Model(old)
    new.rename(old)
    assert_array_equal(rp.Context(model, backend="cpu")(ones(1))["y"][0], np.arange(WIDTH))
