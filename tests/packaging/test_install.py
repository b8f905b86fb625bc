"""What is installed works outside the checkout: the CMake and pkg-config files, .deb and wheel."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from conftest import ROOT
from small_models import layer, layer_of, saved

pytestmark = pytest.mark.cpu_only


def shell(*line, cwd=None, **variables):
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"} | variables
    options = {"capture_output": True, "text": True, "timeout": 900}
    done = subprocess.run(line, cwd=cwd, env=environment, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(build_dir, tmp_path_factory):
    """An installation that has been moved since."""
    folder = tmp_path_factory.mktemp("installed")
    shell("cmake", "--install", build_dir, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture
def engine(prefix, tmp_path):
    shell(prefix / "bin/reprise", "build", saved(layer(), tmp_path), "-o", tmp_path / "e.rpe")
    return tmp_path / "e.rpe"


def test_another_cmake_project_runs_a_sealed_engine(prefix, engine, tmp_path):
    source = shutil.copytree(ROOT / "examples/cmake", tmp_path / "project")
    shell("cmake", "-S", source, "-B", tmp_path, "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}")
    shell("cmake", "--build", tmp_path)
    printed = np.float32(shell(tmp_path / "deployed", engine).split())
    np.testing.assert_array_equal(printed, layer_of(np.ones((2, 3))).ravel())


def test_building_for_vulkan_needs_nothing_of_the_checkout(prefix, tmp_path):
    assert str(ROOT) not in shell("ldd", prefix / "lib/libreprise_glslang.so")
    line = "build", ROOT / "demo/digits.onnx", "-o", tmp_path / "e.rpe", "--target", "vulkan"
    assert "vulkan:" in shell(prefix / "bin/reprise", *line)


def test_pkg_config(prefix, engine, tmp_path):
    found = {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    flags = shell("pkg-config", "--cflags", "--libs", "reprise_rt", **found).split()
    shell("cc", ROOT / "examples/run_engine.c", "-o", tmp_path / "run", *flags)
    assert shell(tmp_path / "run", engine, LD_LIBRARY_PATH=str(prefix / "lib")).endswith(" 0 0\n")


@pytest.mark.parametrize("language", [["c", "-std=c11"], ["c++", "-std=c++11"]])
def test_each_header_compiles_alone(prefix, language):
    headers = sorted(prefix.glob("include/reprise/*.h"))
    assert prefix / "include/reprise/reprise.h" in headers
    warnings = "-Wall", "-Wextra", "-Wpedantic", "-Werror"
    shell("cc", "-fsyntax-only", *warnings, "-I", prefix / "include", "-x", *language, *headers)


def test_only_the_public_api_is_exported_under_a_versioned_name(prefix):
    text = " ".join(header.read_text() for header in prefix.glob("include/reprise/*.h"))
    declared = set(re.findall(r"RP_API [^;(]*?(rp_\w+)\(", text))
    exported = {}
    for name in ("reprise", "reprise_rt"):
        library = prefix / f"lib/lib{name}.so"
        assert re.search(rf"soname: \[lib{name}\.so\.\d", shell("readelf", "-d", library))
        exported[name] = set(shell("nm", "-D", "--defined-only", "-j", library).split())
    assert exported["reprise"] == declared and exported["reprise_rt"] < declared


def test_the_deb_names_its_dependencies_and_runs(build_dir, tmp_path):
    shell("cpack", "--config", build_dir / "CPackConfig.cmake", cwd=tmp_path)
    (package,) = tmp_path.glob("*.deb")
    assert "libjansson4" in shell("dpkg-deb", "--field", package, "Depends")
    shell("dpkg-deb", "--extract", package, tmp_path / "root")
    assert "ready" in shell(tmp_path / "root/usr/bin/reprise", "check", ROOT / "demo/digits.onnx")


@pytest.mark.wheel
@pytest.mark.parametrize("way", ["wheel", "git"])
def test_the_python_package_in_a_clean_environment(tmp_path, way):
    shell(sys.executable, "-m", "venv", tmp_path / "env")
    tools, source = tmp_path / "env/bin", f"git+{ROOT.as_uri()}"
    if way == "wheel":
        shell(tools / "pip", "wheel", "--no-deps", ROOT, cwd=tmp_path)
        (source,) = (f"{wheel}[cuda]" for wheel in tmp_path.glob("reprise-*.whl"))
    shell(tools / "pip", "install", source, "pillow")
    shutil.copytree(ROOT / "demo", tmp_path, dirs_exist_ok=True)
    script = """if True:
        import numpy, PIL.Image, reprise
        image = numpy.asarray(PIL.Image.open("seven.png"), "float32")[None, None] / 255
        print(reprise.load("digits.onnx")(image=image)["probabilities"].argmax())"""
    assert shell(tools / "python", "-c", script, cwd=tmp_path) == "7\n"
    line = tools / "reprise", "run", "digits.onnx", "--input", "seven.png"
    assert "at index 7" in shell(*line, cwd=tmp_path)
    target = "sm_90" if way == "wheel" else "vulkan"
    line = tools / "reprise", "build", "digits.onnx", "-o", "digits.rpe", "--target", target
    assert f"{target}:" in shell(*line, cwd=tmp_path)
