"""Libraries that are given as plugins: those of TensorRT, and those with several versions."""

import subprocess

import numpy as np
import pytest
from conftest import ROOT
from onnx import helper
from small_models import model_of, saved, tensor

pytestmark = pytest.mark.cpu_only


@pytest.fixture
def library(tmp_path):
    def compiled(source):
        line = ["cc", "-shared", "-fPIC", f"-I{ROOT}/include", "-xc", "-", "-o", tmp_path / "a.so"]
        subprocess.run(line, input=source, text=True, check=True)
        return tmp_path / "a.so"

    return compiled


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("int getInferLibVersion;", "TensorRT plugin library"),
        ("int getCreators;", "TensorRT plugin library"),
        ("int getPluginCreators;", "TensorRT plugin library"),
        ("extern int _ZN8nvinfer1x; int *x = &_ZN8nvinfer1x;", "TensorRT plugin library"),
        ("int other;", "no RP_PLUGIN_EXPORT"),
    ],
)
def test_a_library_without_plugins_is_told_apart(reprise, library, source, cause):
    assert cause in reprise("check", "--plugin", library(source), status=2).stderr


VERSIONS = """
#include "reprise/plugin.h"
static rp_status describe(rp_plugin_node *node) {
  node->outputs[0].tensor = node->inputs[0];
  return RP_OK;
}
#define GIVES(name, domain, number)                                                          \\
  static rp_status run_##name(const rp_plugin_call *call) {                                  \\
    return *(float *)call->outputs[0] = number, RP_OK;                                       \\
  }                                                                                          \\
  static const rp_plugin name = {sizeof name, RP_PLUGIN_ABI, domain, "Op", number, 1, 0, 1,  \\
                                 .describe = describe, .host = run_##name};
GIVES(two, "a", 2) GIVES(three, "a", 3) GIVES(one, "a", 1) GIVES(none, "a", 0)
GIVES(longer, "ab", 8) GIVES(other, "b", 9)
"""


def test_the_highest_version_of_the_domain_serves(reprise, library, tmp_path):
    plugins = library(VERSIONS + "RP_PLUGIN_EXPORT(&two, &three, &one, &longer, &other)")
    for attributes, version in ({}, 3), ({"plugin_version": 1}, 1):
        node = helper.make_node("Op", ["x"], ["y"], domain="a", **attributes)
        model = model_of([node], [tensor("x", shape=[1])], [tensor("y")])
        model.opset_import.append(helper.make_opsetid("a", 1))
        path = saved(model, tmp_path)
        assert reprise.run(path, [np.zeros(1, "f4")], "--plugin", plugins) == [version]


def test_one_faulty_plugin_refuses_its_library(reprise, library):
    plugins = library(VERSIONS + "RP_PLUGIN_EXPORT(&one, &none, &two)")
    assert "version must be 1 or more" in reprise("check", "--plugin", plugins, status=2).stderr
