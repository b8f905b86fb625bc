"""`reprise build` and `devices`, and how the tool takes its command line."""

import json
import os
import pty
import subprocess

import numpy as np
import onnx
import pytest
from conftest import ROOT
from onnx import helper
from small_models import X, chain, layer, layer_of, model_of, saved, tensor

pytestmark = pytest.mark.cpu_only


def test_an_engine_runs_without_its_model(reprise, tmp_path):
    model = saved(layer("batch"), tmp_path)
    engine = tmp_path / "model.rpe"
    reprise("build", model, "-o", engine, "--shape", "x=2x3", "--backend", reprise.backend)
    model.unlink()
    np.testing.assert_array_equal(reprise.run(engine, [X])[0], layer_of(X))


@pytest.mark.parametrize("target", ["cpu", "sm_90"])
def test_builds_give_the_same_bytes_from_any_folder(reprise, tmp_path, target):
    (tmp_path / "copy.onnx").write_bytes((ROOT / "demo/digits.onnx").read_bytes())
    options = "--target", target, "--precision", "fp16"
    reprise("build", ROOT / "demo/digits.onnx", "-o", tmp_path / "a.rpe", *options)
    reprise("build", "copy.onnx", "-o", "b.rpe", *options, cwd=tmp_path)
    assert (tmp_path / "a.rpe").read_bytes() == (tmp_path / "b.rpe").read_bytes()


def test_all_unsupported_ops_are_listed_and_the_old_engine_is_kept(reprise, tmp_path):
    nodes = [
        helper.make_node("Frobnicate", ["x"], ["t"], "first", domain="acme"),
        helper.make_node("Twiddle", ["t"], ["y"], "second", domain="acme"),
    ]
    model = model_of(nodes, [tensor("x", shape=["open"])], [tensor("y")])
    model.opset_import.append(helper.make_opsetid("acme", 1))
    engine = tmp_path / "model.rpe"
    engine.write_text("the last good build")
    message = reprise("build", saved(model, tmp_path), "-o", engine, status=2).stderr
    assert all(word in message for word in ("Frobnicate", "first", "Twiddle", "second"))
    assert engine.read_text() == "the last good build"
    assert sorted(file.name for file in tmp_path.iterdir()) == ["model.onnx", "model.rpe"]


@pytest.mark.parametrize("name", ["notes.onnx", "notes.rpe", "notes"])
@pytest.mark.parametrize("content", ["", "Dear diary, this is no model.\n", None])
def test_a_file_that_is_no_model_is_named(reprise, tmp_path, name, content):
    if content is not None:
        (tmp_path / name).write_text(content * 9)
    assert str(tmp_path / name) in reprise("run", tmp_path / name, status=2).stderr


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("build model.onnx", "-o FILE.rpe"),
        ("build model.onnx -o e.rpe", "--shape NAME="),
        ("build model.onnx -o e.rpe --shape x=2x4", "?x3"),
        ("build model.onnx -o e.rpe --shape x=2xx3", "not a shape"),
        ("build model.onnx -o e.rpe --shape z=2x3", "'x'"),
        ("build model.onnx -o e.rpe --shape 2x3 --target sm_3", "sm_3"),
        ("build model.onnx -o no/such/folder.rpe --shape 2x3", "no/such/folder.rpe"),
        ("build model.onnx -o ./model.onnx --shape 2x3", "overwrite"),
        ("bench model.onnx --json model.onnx", "overwrite"),
        ("bench model.onnx --iterations 2.5", "whole number"),
        ("run model.onnx --precision int8", "fp16"),
        ("run model.onnx --frob", "--frob"),
        ("run model.onnx --input", "needs a value"),
        ("run model.onnx other.onnx", "other.onnx"),
        ("run", "no model"),
        ("frob", "no command 'frob'"),
    ],
)
def test_bad_usage_is_explained(reprise, tmp_path, line, words):
    model = saved(layer("batch"), tmp_path)
    assert words in reprise(*line.split(), status=2, cwd=tmp_path).stderr
    assert onnx.load(model) == layer("batch")


def test_a_description_of_the_devices_is_a_target(reprise, tmp_path):
    cpu = reprise.json("devices")["devices"][-1]
    assert cpu["backend"] == "cpu"
    orin, file = {"target": "sm_87", "multiprocessors": 8}, tmp_path / "robot.json"
    file.write_text("\ufeff" + json.dumps({"devices": [orin, cpu]}))
    line = "build", saved(layer(), tmp_path), "-o", tmp_path / "e.rpe", "--target", file
    built = reprise(*line).stdout
    assert "sm_87:" in built and "cpu:" not in built
    file.write_text(json.dumps({"devices": [orin | {"features": ["clusters"]}]}))
    assert "no feature 'clusters'" in reprise(*line, status=2).stderr


def test_progress_shows_on_a_terminal_alone(reprise, tmp_path):
    line = ["bench", saved(chain(2), tmp_path), "--backend", "cpu", "--duration", "0.2"]
    assert "\033" not in reprise(*line).stderr
    ours, theirs = pty.openpty()
    subprocess.run([reprise.path, *line], stderr=theirs, stdout=subprocess.DEVNULL, check=True)
    os.close(theirs)
    assert b"warming up" in os.read(ours, 4096)
    os.close(ours)


def test_the_manual_has_every_option(reprise):
    manual, usage = (ROOT / "docs/cli.md").read_text(), reprise("--help").stdout
    commands = [line.split()[0] for line in usage.splitlines() if line.startswith("  ")]
    assert "build" in commands
    for command in set(commands) - {"trtexec"}:
        assert f"reprise {command}" in manual
        for word in reprise(command, "--help").stdout.split():
            assert not word.startswith("--") or word.rstrip("`;,:") in manual


def test_no_result_replaces_a_file_that_is_read(reprise, tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(layer(), path, save_as_external_data=True, location="weights", size_threshold=0)
    np.save(tmp_path / "input_0.npy", np.ones((2, 3), np.float32))
    (tmp_path / "tuning.json").write_text("{}")
    (tmp_path / "link").symlink_to("weights")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    for line in (
        "build model.onnx -o link",
        "build model.onnx -o new.rpe --companion weights",
        "build model.onnx -o tuning.json --tuning tuning.json",
        "inspect model.onnx --html weights",
        "run model.onnx --inputs . --report input_0.npy",
    ):
        assert "would overwrite" in reprise(*line.split(), status=2, cwd=tmp_path).stderr
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before
