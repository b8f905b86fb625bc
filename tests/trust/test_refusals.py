"""Files and sizes that cannot be right are refused by name, within 10 seconds and 2 GiB.

The ONNX reader's own limits are in conformance/test_model_files.py.
"""

import numpy as np
import pytest
from bounds import QUICK_AND_SMALL
from onnx import helper, numpy_helper
from op_cases import parse
from small_models import layer, model_of, saved, single, tensor

pytestmark = pytest.mark.cpu_only
node = helper.make_node
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"


@pytest.fixture
def refusal(reprise, tmp_path):
    def message(command, path, *more):
        more += ("-o", tmp_path / "out.rpe", "--backend", "cpu") if command == "build" else ()
        done = reprise(command, path, *more, status=2, **QUICK_AND_SMALL)
        return done.stdout + done.stderr

    return message


@pytest.mark.parametrize("command", ["build", "run", "bench", "check", "inspect"])
def test_each_command_names_what_is_wrong_with_a_file(reprise, refusal, tmp_path, command):
    model, engine = saved(layer(), tmp_path), tmp_path / "model.rpe"
    reprise("build", model, "--target", "cpu", "-o", engine)
    for path in (model, engine):
        whole = path.read_bytes()
        for data, cause in (
            (b"", "empty"),
            (POINTER, "Git LFS pointer"),
            (whole[: len(whole) // 2], "cut short"),
            (b"ftrt" + whole, "TensorRT engine"),
        ):
            path.write_bytes(data)
            message = refusal(command, path)
            assert cause in message and path.name in message


def test_a_dimension_of_2_to_the_40_is_refused_wherever_it_comes_from(refusal, tmp_path):
    huge, x, y = 2**40, tensor("x", shape=[1]), tensor("y")
    for model in (
        layer(batch=huge),
        model_of([node("Expand", ["x", "n"], ["y"])], [x], [y], n=[huge]),
        model_of([node("Tile", ["x", "n"], ["y"])], [x], [y], n=[huge]),
        model_of([node("Pad", ["x", "n"], ["y"])], [x], [y], n=[0, huge]),
        model_of([node("ConstantOfShape", ["n"], ["y"])], [], [y], n=[huge]),
        model_of([node("Range", ["a", "n", "d"], ["y"])], [], [y], a=0, n=huge, d=1),
        model_of([node("Resize", ["x", "", "", "n"], ["y"])], [x], [y], n=[huge]),
    ):
        assert "limit of 2^36 elements" in refusal("build", saved(model, tmp_path))
    path = saved(layer(batch="n"), tmp_path)
    assert "limit of 2^36 elements" in refusal("bench", path, "--shape", f"x={huge}x3")
    with open(tmp_path / "x.npy", "wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (huge, 3)}
        np.lib.format.write_array_header_1_0(file, header)
    assert "cut short" in refusal("run", path, "--input", tmp_path / "x.npy")


def test_constant_folding_is_limited(refusal, tmp_path):
    side = 2**13
    nodes = [
        node("Range", ["zero", "count", "one"], ["line"]),
        node("Reshape", ["line", "square"], ["m"]),
        node("MatMul", ["m", "m"], ["w"], "costly"),
        node("Add", ["x", "w"], ["y"]),
    ]
    numbers = {"zero": np.float32(0), "count": np.float32(side**2), "one": np.float32(1)}
    model = model_of(nodes, [tensor("x", shape=[1])], [tensor("y")], square=[side] * 2, **numbers)
    message = refusal("build", saved(model, tmp_path))
    assert "limit of 2^38 terms" in message and "'costly'" in message


def sparse(size):
    one = [numpy_helper.from_array(array) for array in (np.float32([1]), np.int64([0]))]
    return single("Constant", sparse_value=helper.make_sparse_tensor(*one, [size]))


F = "float32"
PAST = {
    "limit of 2^24": single("MaxPool", (F, [1, 1, 4]), kernel_shape=[1], dilations=[2**24 + 1]),
    "limit of 2^31": single("HannWindow", 2**31),
    "limit of 32768": single("RNN", (F, [32769, 1, 1]), (F, [1, 1, 1]), (F, [1, 1, 1])),
    "limit of 4096 tensors": parse(
        """g (float[4097] x, int64 k) => (y) { s = SplitToSequence(x)  y = SequenceAt(s, k) }"""
    ),
    "limit of 16384 passes": parse(
        """g (float x) => (y) {
          n = Constant<value_int = 20000>()  one = Constant<value_int = 1>()
          sum = Loop<body = b (int64 k, bool c, int64 s) => (bool d, int64 t) {
            d = Identity(c)  t = Add(s, one) }>(n, "", one)
          y = Range(one, sum, one) }"""
    ),
    "limit of 4 GiB": parse(
        """g (float x) => (y) {
          n = Constant<value_float = 2e9>()  one = Constant<value_float = 1.0>()
          axis = Constant<value_int = 0>()  line = Range(one, n, one)  sums = CumSum(line, axis)
          top = ReduceMax(sums)  y = Add(x, top) }"""
    ),
    "at most 1073741824 bytes": sparse(2**28 + 1),
    "limit of 1048576 numbers": single("Reshape", (F, [1]), ("int64", [2**20 + 1])),
    "limit of 5792": single("DFT", (F, [1, 5801, 1])),
    "limit of 4": single("GridSample", (F, [1] * 7), (F, [1] * 6 + [5]), mode="cubic"),
    "limit of 6": single("DeformConv", (F, [1] * 9), (F, [1] * 9), (F, [1, 7] + [1] * 7)),
}


@pytest.mark.parametrize("words", PAST)
def test_each_further_limit_is_named(refusal, tmp_path, words):
    assert words in refusal("build", saved(PAST[words], tmp_path))


def test_files_that_onnxruntimes_tools_have_spoiled_say_how_to_make_them_again(refusal, tmp_path):
    model = parse("g (float[2] x) => (uint8[2] y) { y = QuantizeLinear(x, scale) }")
    model.graph.initializer.append(numpy_helper.from_array(np.float32(np.inf), "scale"))
    assert "infinite attention mask" in refusal("build", saved(model, tmp_path))
    model = parse(
        "g (float[1, 8, 2, 2] x) => (float[] y) { y = com.microsoft.nchwc.ReorderInput(x) }"
    )
    assert "ORT_ENABLE_EXTENDED" in refusal("build", saved(model, tmp_path))
