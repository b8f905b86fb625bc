"""What every Python test shares: the options, and the command-line tool under test."""

import ctypes
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest
from bounds import SANITIZED, NoPackage
from resident import Resident

ROOT = Path(__file__).resolve().parent.parent
sys.path += [str(folder) for folder in sorted(ROOT.glob("tests/*/"))]  # For their helpers.


def pytest_addoption(parser):
    parser.addoption(
        "--backend", default="cpu", choices=["cpu", "cuda", "vulkan"], help="where models run"
    )
    parser.addoption("--emulate", metavar="TARGET", help="run on an emulated GPU, such as sm_90")
    parser.addoption("--build", default=ROOT / "build", type=Path, help="the build folder")
    parser.addoption("--target", help="the target to build for, in place of the device's own")
    parser.addoption("--cases", type=Path, help="a folder of further case folders to check")
    parser.addoption("--graphs", default=80, type=int, help="random graphs of each kind")
    parser.addoption("--first-graph", default=0, type=int, help="the seed of the first of them")
    parser.addoption("--models", action="store_true", help="also run the tests of real models")
    parser.addoption("--model-cache", type=Path, help="where they are kept; default: BUILD/models")
    parser.addoption("--random-weights", action="store_true", help="in them, and download nothing")
    parser.addoption("--wheel", action="store_true", help="also build and install the wheel")


def emulator_environment(build, target):
    """What makes a new process find an emulated GPU of this preset, and no real one."""
    folders = [str(build.resolve() / "tests/cuda/emulator"), os.environ.get("LD_LIBRARY_PATH")]
    return {"LD_LIBRARY_PATH": ":".join(filter(None, folders)), "STAND_IN_TARGET": target}


def pytest_configure(config):
    sys.path.insert(0, str(config.option.build.resolve() / "python"))
    if SANITIZED:
        sys.meta_path.insert(0, NoPackage)
    if config.option.emulate:
        config.option.backend = "cuda"
        os.environ.update(emulator_environment(config.option.build, config.option.emulate))
        for name in ("libcuda.so.1", "libnvrtc.so.13"):  # For this process too.
            ctypes.CDLL(config.option.build.resolve() / "tests/cuda/emulator" / name)


def pytest_collection_modifyitems(config, items):
    option = config.option
    wanted = {"models": option.models, "wheel": option.wheel, "cpu_only": option.backend == "cpu"}
    wanted["gpu_only"] = option.backend == "cuda" and not option.emulate
    left = {
        item for item in items for mark in item.iter_markers() if not wanted.get(mark.name, True)
    }
    config.hook.pytest_deselected(items=list(left))
    items[:] = [item for item in items if item not in left]


@dataclass
class Cli:
    """Runs `reprise`. Commands that use a device get the back end under test."""

    path: Path
    backend: str
    target: str | None
    scratch: pytest.TempPathFactory
    resident: Resident | None

    def __call__(self, command, *args, status=0, timeout=300, **options):
        """Returns the finished process, having checked its exit status unless that is None."""
        line = [str(self.path), command]
        if command in ("run", "bench", "check") and "--backend" not in args:
            line += ["--backend", self.backend]
            built = any(str(arg).endswith(".rpe") for arg in args[:1])
            if self.target and not built and "--target" not in args:
                line += ["--target", self.target]
        line += [str(arg) for arg in args]
        if self.resident and options in ({}, {"env": os.environ}) and self.resident.serves(line):
            done = self.resident.run(line, timeout)
        else:
            done = subprocess.run(line, capture_output=True, text=True, timeout=timeout, **options)
        assert status is None or done.returncode == status, done.stdout + done.stderr
        return done

    def run(self, model, inputs, *args):
        """Runs a model (a path or a ModelProto) on a list of arrays, and returns its outputs."""
        folder = self.scratch.mktemp("run")
        if isinstance(model, onnx.ModelProto):
            onnx.save(model, folder / "model.onnx")
            model = folder / "model.onnx"
        for k, array in enumerate(inputs):
            onnx.save_tensor(onnx.numpy_helper.from_array(array), folder / f"input_{k}.pb")
        self("run", model, "--inputs", folder, "--out", folder, *args)
        files = sorted(folder.glob("output_*"), key=lambda f: int(f.stem.split("_")[1]))
        return [
            np.load(f) if f.suffix == ".npy" else onnx.numpy_helper.to_array(onnx.load_tensor(f))
            for f in files
        ]

    def json(self, command, *args, flag="--json", **options):
        """Runs a command that writes a JSON file, and returns that."""
        path = self.scratch.mktemp("json") / "out.json"
        self(command, *args, flag, path, **options)
        return json.loads(path.read_text())


@pytest.fixture(scope="session")
def backend(pytestconfig):
    return pytestconfig.getoption("--backend")


@pytest.fixture(scope="session")
def held_device(backend):
    """Keeps a GPU's context, which takes long to make, between the tests of the Python package."""
    from reprise._device import Device, find_device

    return Device(find_device(backend, 0), None)


@pytest.fixture(scope="session")
def build_dir(pytestconfig):
    return pytestconfig.getoption("--build").resolve()


@pytest.fixture(scope="session")
def reprise(pytestconfig, build_dir, backend, tmp_path_factory):
    target = pytestconfig.getoption("--target")
    resident = Resident(
        [build_dir / "tests/resident", backend], tmp_path_factory.mktemp("resident")
    )
    # The validation layer judges each process as it ends.
    kept = resident if backend != "cpu" and "VK_INSTANCE_LAYERS" not in os.environ else None
    yield Cli(build_dir / "reprise", backend, target, tmp_path_factory, kept)
    assert not resident.stop()


@pytest.fixture
def gpu(reprise, backend, build_dir, tmp_path):
    """Runs a command on CUDA in fp16."""
    emulated = emulator_environment(build_dir, "sm_90") if backend != "cuda" else {}

    def call(command, model, *args, **options):
        line = [model, "--backend", "cuda", "--precision", "fp16", "--inputs", tmp_path, *args]
        return reprise(command, *line, env=os.environ | emulated, **options)

    return call
