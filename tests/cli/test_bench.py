"""`reprise bench` and the benchmark that drives it. They check what is reported, not how fast."""

import json
import os
import subprocess
import sys
import time

import numpy as np
import pytest
from conftest import ROOT, emulator_environment
from onnx import helper
from small_models import X, chain, gather, history, layer, layer_of, model_of, saved, tensor

from bench import weights
from bench.records import relative_error

QUICK = "--warmup", "0", "--iterations", "20"


def test_every_figure_is_there_and_in_order(reprise, tmp_path):
    found = reprise.json("bench", saved(layer(), tmp_path), *QUICK)
    for figures in (found, found["without_transfers"]):
        assert figures["iterations"] == sum(figures["histogram_us"]["counts"]) == 20
        assert figures["throughput_per_s"] > 0
        for times in (figures["latency_us"], figures["device_us"]):
            ordered = [times[key] for key in ("min", "median", "p99", "p999", "max")]
            assert ordered == sorted(ordered)
            assert 0 < times["min"] <= times["mean"] <= times["max"]


@pytest.mark.parametrize("options", [[], ["--sealed"]])
def test_it_runs_on_the_inputs_given(reprise, tmp_path, options):
    np.save(tmp_path / "input_0.npy", X)
    line = saved(layer("batch"), tmp_path), "--inputs", tmp_path, "--out", tmp_path, *options
    assert reprise.json("bench", *line, *QUICK)["latency_us"]["median"] > 0
    np.testing.assert_array_equal(np.load(tmp_path / "output_0.npy"), layer_of(X))


@pytest.mark.cpu_only
def test_a_table_that_a_step_picks_from_is_not_counted_whole(reprise, tmp_path):
    model = gather(np.zeros(10000, "f4"))
    (step,) = reprise.json("bench", saved(model, tmp_path), *QUICK, "--profile")["steps"]
    assert step["bytes"] < 100


def test_a_profiler_sees_each_step_under_its_nodes(reprise, build_dir, tmp_path):
    environment = os.environ | {
        "NVTX_INJECTION64_PATH": str(build_dir / "tests/cli/profiler/libprofiler.so")
    }
    if reprise.backend != "cuda":
        environment |= emulator_environment(build_dir, "sm_90")
    np.save(tmp_path / "input_0.npy", np.int64([1]))
    line = saved(gather(), tmp_path), "--inputs", tmp_path, "--backend", "cuda", "--direct"
    said = reprise("run", *line, env=environment).stdout
    assert "[node 'lookup' (Gather)\noutput 'y']\n[finish]" in said


def test_a_rate_spaces_the_runs(reprise, tmp_path):
    start = time.monotonic()
    reprise("bench", saved(layer(), tmp_path), *QUICK, "--rate", "100")
    assert time.monotonic() - start > 0.19


def test_each_step_stands_beside_its_roofline(reprise, tmp_path):
    found = reprise.json("bench", saved(chain(30), tmp_path), *QUICK, "--profile")
    assert len(found["steps"]) == found["step_count"] >= 3
    peaks = found["peaks"]
    for step in found["steps"]:
        bounds = step["bytes"] / peaks["bytes_per_s"], step["flops"] / peaks["fp32_flops_per_s"]
        assert step["roofline_us"] == pytest.approx(max(bounds) * 1e6)
        assert step["time_us"] >= 0 and "link" in step["nodes"][0]


@pytest.mark.parametrize(
    ("output", "expected"), [([2, -4], 0), ([3, -4], 0.25), ([np.nan, -4], np.nan)]
)
def test_an_error_is_relative_to_the_largest_reference(output, expected):
    good, reference = np.ones(3), np.float32([2, -4])
    error = relative_error([good, np.float32(output), good], [good, reference, good])
    np.testing.assert_equal(error, expected)


@pytest.mark.cpu_only
def test_the_benchmark_compares_outputs(reprise, tmp_path):
    """A one-layer stand-in for the policy's graph spares it PyTorch."""
    node = helper.make_node("MatMul", ["observation", "w"], ["action"])
    ports = [tensor("observation", shape=[1, 235])], [tensor("action")]
    model = model_of([node], *ports, w=weights.noise("w", (235, 12)))
    np.savez(weights.recipe_of(saved(model, tmp_path, "policy_mlp.onnx")), parts="[]")
    line = [sys.executable, "-m", "bench", "policy_mlp", "--backend", "cpu", "--rounds", "1"]
    line += ["--peers", "onnxruntime", "--seconds", "0.01", "--build", reprise.path.parent]
    line += ["--work", tmp_path, "--json", tmp_path / "results.json"]

    def row(status):
        done = subprocess.run(line, cwd=ROOT, capture_output=True, text=True, timeout=100)
        assert done.returncode == status, done.stderr
        return json.loads((tmp_path / "results.json").read_text())["rows"][0], done.stdout

    found, table = row(0)
    assert found["sides"]["reprise"]["error"] < 1e-5 and "speed-up" in table
    reference = tmp_path / "policy_mlp/test_data_set_0/output_0.npy"
    np.save(reference, np.load(reference) * 1.001)
    found, table = row(1)
    assert "wrong" in found["failure"] and "speed-up" not in table


def test_a_context_empties_a_state_that_has_grown_full(reprise, tmp_path):
    state = ["--state", "past=next:8", "--shape", "x=3", "--specialize", "eager"]
    figures = reprise.json("bench", saved(history(), tmp_path), *state, "--iterations", 20)
    assert figures["iterations"] == 20
