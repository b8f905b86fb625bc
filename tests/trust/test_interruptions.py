"""A kill, a full disk or Ctrl-C in the middle of a build loses nothing and leaves nothing."""

import contextlib
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from bounds import SANITIZED
from conftest import emulator_environment
from onnx import helper
from small_models import layer, model_of, saved, tensor

pytestmark = pytest.mark.cpu_only


def endless():
    """Its constants take hours to compute, and no single one is past a limit."""
    nodes = [
        helper.make_node("Range", ["zero", "count", "one"], ["line"]),
        helper.make_node("Reshape", ["line", "square"], ["m0"]),
        *(helper.make_node("MatMul", [f"m{k}", f"m{k}"], [f"m{k + 1}"]) for k in range(2000)),
        helper.make_node("Add", ["x", "m2000"], ["y"]),
    ]
    numbers = {"zero": np.float32(0), "count": np.float32(2048**2), "one": np.float32(1)}
    return model_of(nodes, [tensor("x", shape=[1])], [tensor("y")], square=[2048] * 2, **numbers)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def is_writing(process, folder):
    with contextlib.suppress(FileNotFoundError):
        files = [os.readlink(link) for link in Path(f"/proc/{process.pid}/fd").iterdir()]
        return any(file.startswith(f"{folder}/") and "(deleted)" in file for file in files)


def interrupted(line, folder, sent, **environment):
    """Signals the command once it is at work on a file in the folder, which is also its TMPDIR."""
    process = subprocess.Popen(
        line,
        env=os.environ | {"TMPDIR": str(folder)} | environment,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        while not is_writing(process, folder):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.01)
        time.sleep(0.1)
        process.send_signal(sent)
        errors = process.communicate(timeout=30)[1].decode()
    finally:
        process.kill()
    assert process.returncode == -sent, errors
    return errors


@pytest.mark.parametrize("sent", [signal.SIGKILL, signal.SIGINT])
def test_a_signal_leaves_the_old_files_whole(reprise, tmp_path, folder, sent):
    files = ["--target", "cpu", "-o", folder / "a.rpe", "--companion", folder / "a.rpc"]
    reprise("build", saved(layer(), tmp_path), *files)
    before = contents(folder)
    interrupted([reprise.path, "build", saved(endless(), tmp_path), *files], folder, sent)
    assert contents(folder) == before


def test_ctrl_c_leaves_no_temporary_engine(reprise, tmp_path, folder):
    line = [reprise.path, "bench", saved(endless(), tmp_path), "--backend", "cpu"]
    interrupted(line, folder, signal.SIGINT)
    assert contents(folder) == {}


@pytest.mark.skipif(SANITIZED, reason="Python is not built with the sanitizer")
def test_ctrl_c_stops_a_build_in_python(build_dir, tmp_path, folder):
    script = "import reprise, sys; reprise.build(sys.argv[1], targets=['cpu'])"
    line = [sys.executable, "-c", script, saved(endless(), tmp_path)]
    errors = interrupted(line, folder, signal.SIGINT, PYTHONPATH=str(build_dir / "python"))
    assert "KeyboardInterrupt" in errors
    assert contents(folder) == {}


def room_for(size):
    """Writes past this size fail, as they do on a full disk."""

    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    return limit


@pytest.mark.parametrize("split", [False, True])
def test_a_full_disk_leaves_the_old_files_whole(reprise, tmp_path, folder, split):
    files = ["--target", "cpu", "-o", folder / "a.rpe"]
    files += ["--companion", folder / "a.rpc"] if split else []
    model = saved(layer(batch=3), tmp_path, "new.onnx")
    reprise("build", model, *files)
    needed = max(map(len, contents(folder).values()))
    reprise("build", saved(layer(), tmp_path), *files)
    before = contents(folder)
    for size in [*range(0, needed, 256), needed - 1]:
        done = reprise("build", model, *files, status=2, preexec_fn=room_for(size))
        assert f"cannot write {folder}/a.rp" in done.stderr
        assert contents(folder) == before


def test_tuning_that_ends_badly_leaves_the_old_file_whole(reprise, build_dir, tmp_path, folder):
    gpu = emulator_environment(build_dir, "sm_90")
    line = ["tune", saved(layer(), tmp_path), "--backend", "cuda", "-o", folder / "tuning.json"]
    reprise(*line, "--duration=0.01", env=os.environ | gpu)
    before = contents(folder)
    full = {"env": os.environ | gpu, "preexec_fn": room_for(64)}
    assert "cannot write" in reprise(*line, "--duration=0.01", status=2, **full).stderr
    assert contents(folder) == before
    line[1] = saved(endless(), tmp_path, "endless.onnx")
    (tmp_path / "temporary").mkdir()  # The emulator's compiler leaves files there.
    for sent in signal.SIGKILL, signal.SIGINT:
        interrupted([reprise.path, *line], tmp_path / "temporary", sent, **gpu)
        assert before["tuning.json"] and contents(folder) == before


def test_a_full_disk_leaves_the_old_cache_whole(reprise, tmp_path, folder):
    engine = tmp_path / "a.rpe"
    reprise("build", saved(layer(), tmp_path), "--target=cpu", "-o", engine)
    line = ["bench", engine, "--cache", folder / "kernels", "--duration=0", "--warmup=0"]
    reprise(*line)
    before = contents(folder)
    assert "the cache was not saved" in reprise(*line, preexec_fn=room_for(16)).stderr
    assert before["kernels"] and contents(folder) == before
