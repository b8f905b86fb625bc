"""What becomes one step on CUDA, and that it stays right. Without a GPU, one is emulated."""

import json

import numpy as np
import onnxruntime
import pytest
from on_gpu import expected, noise, run, weights, write
from onnx import TensorProto
from onnx.helper import make_node as node

from bench.records import relative_error


def norm(x, y):
    """RMS, spelled out as exporters do."""
    return [
        node("Mul", [x, x], [f"{y}.squares"]),
        node("ReduceMean", [f"{y}.squares", "last"], [f"{y}.mean"]),
        node("Sqrt", [f"{y}.mean"], [f"{y}.root"]),
        node("Div", [x, f"{y}.root"], [y]),
    ]


def gated_block():
    nodes = [
        *norm("x", "n"),
        node("MatMul", ["n", "gate"], ["a"]),
        node("MatMul", ["n", "up"], ["b"]),
        node("Tanh", ["a"], ["t"]),
        node("Mul", ["t", "b"], ["h"]),
        node("MatMul", ["h", "down"], ["d"]),
        node("Add", ["x", "d"], ["y"]),
    ]
    constants = {"gate": weights(64, 96), "up": -weights(64, 96), "down": weights(96, 64)}
    return nodes, {"x": noise(1, 64)}, constants


def gated_rows():
    """With many rows the gate and the value are columns of one product."""
    nodes, _, constants = gated_block()
    constants["up"] = constants["up"][::-1].copy()
    return nodes, {"x": noise(70, 64)}, constants


def few_queries():
    nodes = [
        node("Transpose", ["k"], ["kt"], perm=[0, 2, 1]),
        node("MatMul", ["q", "kt"], ["s"]),
        node("Softmax", ["s"], ["p"]),
        node("MatMul", ["p", "v"], ["y"]),
    ]
    return nodes, {"q": noise(2, 7, 16) / 4, "k": noise(2, 160, 16), "v": noise(2, 160, 8)}, {}


def repeated_work():
    """Two equal products, of which one will do, and two sums that need nothing of each other."""
    nodes = [
        node("MatMul", ["x", "w"], ["a"]),
        node("MatMul", ["x", "w"], ["b"]),
        node("ReduceSum", ["a", "last"], ["rows"]),
        node("ReduceMax", ["b", "first"], ["columns"]),
        node("Mul", ["rows", "columns"], ["y"]),
    ]
    return nodes, {"x": noise(6, 6), "w": weights(6, 6)}, {"first": np.int64([0])}


def concatenation():
    nodes = [
        node("Conv", ["x", "a"], ["p"]),
        node("Conv", ["p", "b"], ["q"]),
        node("Concat", ["p", "q"], ["both"], axis=1),
        node("Conv", ["both", "c"], ["y"]),
    ]
    shapes = {"a": (32, 4, 1, 1), "b": (32, 32, 1, 1), "c": (8, 64, 1, 1)}
    return nodes, {"x": noise(1, 4, 48, 48)}, {k: weights(*v) for k, v in shapes.items()}


def last_token():
    """Only a thin slice of each product is needed, and then the norm joins the second."""
    nodes = [
        node("MatMul", ["x", "a"], ["p"]),
        *norm("p", "n"),
        node("MatMul", ["n", "b"], ["q"]),
        node("Gather", ["q", "last"], ["y"]),
    ]
    return nodes, {"x": noise(20, 16)}, {"a": weights(16, 32), "b": weights(32, 24)}


def rotated_projections():
    """As a decoder's: each half of a head is mixed with the other."""
    nodes = norm("x", "n")
    for part in "qk":
        nodes += [
            node("MatMul", ["n", f"w{part}"], [part]),
            node("Split", [part], [f"{part}0", f"{part}1"], axis=1, num_outputs=2),
            node("Neg", [f"{part}1"], [f"{part}2"]),
            node("Concat", [f"{part}2", f"{part}0"], [f"{part}3"], axis=1),
            node("Mul", [part, "cos"], [f"{part}4"]),
            node("Mul", [f"{part}3", "sin"], [f"{part}5"]),
            node("Add", [f"{part}4", f"{part}5"], [f"{part}6"]),
        ]
    nodes.append(node("Mul", ["q6", "k6"], ["y"]))
    inputs = {"x": noise(1, 48), "cos": np.cos(noise(1, 32)), "sin": np.sin(noise(1, 32))}
    return nodes, inputs, {"wq": weights(48, 32), "wk": weights(48, 32)[::-1].copy()}


def padding_mask():
    """It is exported with a row for each query."""
    nodes = [
        node("Tanh", ["mask"], ["bias"]),
        node("Expand", ["bias", "square"], ["rows"]),
        node("Erf", ["rows"], ["wide"]),
        node("MatMul", ["x", "w"], ["s"]),
        node("Add", ["s", "wide"], ["t"]),
        node("MatMul", ["t", "w"], ["u"]),
        node("Add", ["u", "wide"], ["y"]),
    ]
    constants = {"w": weights(64, 64), "square": np.int64([64, 64])}
    return nodes, {"x": noise(64, 64), "mask": noise(1, 64)}, constants


@pytest.mark.parametrize(
    ("make", "links"),
    [
        (gated_block, [2]),
        (few_queries, [2]),
        (repeated_work, [3]),
        (concatenation, [1, 1, 1]),
        (last_token, [2]),
    ],
)
def test_work_joins(gpu, tmp_path, make, links):
    nodes, inputs, constants = make()
    model = write(tmp_path, nodes, inputs, constants)
    output, kernels = run(gpu, model)
    assert [len(kernel.split(" > ")) for kernel in kernels] == links, kernels
    assert relative_error([output], expected(model, inputs)) < 3e-3


@pytest.mark.parametrize(
    ("make", "first"), [(rotated_projections, "rows 64x48 "), (padding_mask, "map 64x1 ")]
)
def test_work_is_done_once(gpu, tmp_path, make, first):
    nodes, inputs, constants = make()
    model = write(tmp_path, nodes, inputs, constants)
    output, kernels = run(gpu, model)
    assert kernels[0].startswith(first), kernels
    assert relative_error([output], expected(model, inputs)) < 3e-3


@pytest.mark.parametrize("padding", [0, 1])
def test_a_convolution_reads_a_wide_input_from_a_copy_that_is_channels_last(gpu, tmp_path, padding):
    inputs = {"x": noise(1, 24, 26, 30)}
    nodes = [node("Conv", ["x", "w"], ["y"], pads=[padding] * 4)]
    model = write(tmp_path, nodes, inputs, {"w": noise(16, 24, 3, 3)})
    output, kernels = run(gpu, model)
    assert [kernel.split()[0] for kernel in kernels] == ["map", "product"]
    assert relative_error([output], expected(model, inputs)) < 3e-3
    inputs["x"][0, 5, 7, 9] = 1e6
    np.save(tmp_path / "input_0.npy", inputs["x"])
    assert "overflowed" in gpu("run", model, status=1).stderr


def test_a_gated_unit_of_many_rows_is_one_product(gpu, tmp_path):
    nodes, inputs, constants = gated_rows()
    model = write(tmp_path, nodes, inputs, constants)
    output, kernels = run(gpu, model)
    assert sum("product" in kernel for kernel in kernels) == 2, kernels
    assert relative_error([output], expected(model, inputs)) < 3e-3


@pytest.mark.parametrize("reader", ["Softmax", "ReduceMin", "ReduceMean", "Pad"])
def test_channels_that_pad_a_product_are_hidden_from_other_readers(gpu, tmp_path, reader):
    """The sigmoid is above zero everywhere, so a channel of zeros would change each of these."""
    read = {
        "Softmax": node(reader, ["s"], ["r"], axis=1),
        "Pad": node(reader, ["s", "ends", "two"], ["r"]),
    }.get(reader, node(reader, ["s", "channels"], ["r"]))
    nodes = [
        node("Conv", ["x", "a"], ["p"]),
        node("Sigmoid", ["p"], ["s"]),
        node("Conv", ["s", "b"], ["q"], pads=[1] * 4),
        read,
        node("ReduceSum", ["q", "channels"], ["sum"]),
        node("Mul", ["r", "sum"], ["y"]),
    ]
    constants = {"a": weights(27, 4, 1, 1), "b": weights(16, 27, 3, 3), "two": np.float32(2)}
    constants |= {"channels": np.int64([1]), "ends": np.int64([0, 0, 0, 0, 0, 3, 0, 0])}
    inputs = {"x": noise(1, 4, 40, 40)}
    model = write(tmp_path, nodes, inputs, constants)
    output, kernels = run(gpu, model)
    assert any(f"x{9 * 32} " in kernel for kernel in kernels), kernels
    assert relative_error([output], expected(model, inputs)) < 3e-3


def test_attention_over_few_keys_keeps_a_hidden_row_to_itself(gpu, tmp_path):
    """The mask is causal, so most rows see none of some warps' keys. One row sees none at all."""
    nodes = [node("MatMul", ["x", f"w{name}"], [name]) for name in "qkv"] + few_queries()[0]
    nodes[-2:-1] = [node("Add", ["s", "mask"], ["t"]), node("Softmax", ["t"], ["p"])]
    constants = {f"w{name}": np.roll(weights(32, 64), k) for k, name in enumerate("qkv")}
    inputs = {"x": noise(12, 197, 32) / 2}
    inputs["mask"] = np.triu(np.full((197, 197), -np.inf, np.float32), 1)
    inputs["mask"][50] = -np.inf
    model = write(tmp_path, nodes, inputs, constants)
    output, kernels = run(gpu, model)
    assert any(" short" in kernel for kernel in kernels), kernels
    assert np.isnan(output[:, 50]).all()
    seen = [[np.delete(y, 50, axis=1)] for y in (output, *expected(model, inputs))]
    assert relative_error(*seen) < 3e-3


def test_attention_and_the_update_of_its_cache_are_one_step(gpu, tmp_path):
    nodes, inputs, _ = few_queries()
    updates = [node("Where", ["here", f"new_{x}", f"past_{x}"], [x]) for x in "kv"]
    inputs = {"q": inputs["q"], "past_k": inputs["k"], "past_v": inputs["v"]}
    inputs |= {"new_k": noise(2, 1, 16), "new_v": noise(2, 1, 8)}
    here = {"here": (np.arange(160) == 77)[:, None]}
    model = write(tmp_path, updates + nodes, inputs, here, ["y", "k", "v"])
    output, kernels = run(gpu, model)
    assert len(kernels) == 1, kernels
    wanted = onnxruntime.InferenceSession(model).run(None, inputs)
    assert relative_error([output], wanted[:1]) < 3e-3
    for k in (1, 2):
        np.testing.assert_array_equal(np.load(tmp_path / f"output_{k}.npy"), wanted[k])


@pytest.mark.parametrize("size", [1e-15, 1, 1e15])
def test_a_norm_inside_a_product_takes_a_vector_beyond_the_range_of_fp16(gpu, tmp_path, size):
    inputs = {"x": noise(1, 256) * np.float32(size)}
    nodes = [
        *norm("x", "n"),
        node("MatMul", ["n", "a"], ["p"]),
        node("MatMul", ["p", "b"], ["y"]),
    ]
    model = write(tmp_path, nodes, inputs, {"a": weights(256, 1024), "b": weights(1024, 8)})
    output, kernels = run(gpu, model)
    assert len(kernels) == 1
    assert relative_error([output], expected(model, inputs)) < 1e-3


def test_a_chain_reads_all_of_a_state_before_it_replaces_it(gpu, tmp_path):
    nodes = [
        node("MatMul", ["h", "a"], ["p"]),
        node("Add", ["p", "x"], ["q"]),
        node("Tanh", ["q"], ["next"]),
        node("MatMul", ["next", "b"], ["r"]),
        node("Add", ["r", "h"], ["y"]),
    ]
    inputs = {"x": noise(1, 96)[:, ::-1].copy(), "h": noise(1, 96)}
    constants = {"a": weights(96, 96), "b": weights(96, 96).T.copy()}
    model = write(tmp_path, nodes, inputs, constants, ["y", "next"])
    output, kernels = run(gpu, model, "--state", "h=next")
    assert " > " in kernels[0]
    assert relative_error([output], expected(model, inputs)) < 3e-3


def test_a_norm_of_a_state_is_taken_before_the_state_changes(gpu, tmp_path):
    nodes = [
        *norm("h", "n"),
        node("ReduceSum", ["x", "last"], ["sum"]),
        node("Expand", ["sum", "width"], ["next"]),
        node("MatMul", ["n", "w"], ["p"]),
        node("Add", ["p", "next"], ["y"]),
    ]
    inputs = {"x": noise(1, 5), "h": noise(1, 64)}
    constants = {"w": weights(64, 64), "width": np.int64([1, 64])}
    model = write(tmp_path, nodes, inputs, constants, ["y", "next"])
    output, _ = run(gpu, model, "--state", "h=next")
    assert relative_error([output], expected(model, inputs)) < 3e-3


@pytest.mark.parametrize("bad", [0, 30, 63])
def test_a_chain_names_the_cause_of_a_fault_and_not_its_effect(gpu, tmp_path, bad):
    nodes = [
        node("Cast", ["x"], ["indices"], to=TensorProto.INT64),
        node("Gather", ["table", "indices"], ["rows"], name="cause"),
        node("ReduceSum", ["rows", "last"], ["sums"]),
        node("ReduceMin", ["sums", "first"], ["least"]),
        node("Cast", ["least"], ["divisor"], to=TensorProto.INT64),
        node("Div", ["indices", "divisor"], ["quotients"], name="effect"),
        node("Cast", ["quotients"], ["y"], to=TensorProto.FLOAT),
    ]
    table = np.abs(noise(4, 32)) + 1
    table[0] = 0  # What a failed index reads.
    inputs = {"x": np.where(np.arange(64) == bad, 9, 1).astype(np.float32)}
    model = write(tmp_path, nodes, inputs, {"table": table, "first": np.int64([0])})
    assert "'cause'" in gpu("run", model, status=1).stderr
    np.save(tmp_path / "input_0.npy", np.ones(64, np.float32))
    assert " > " in run(gpu, model)[1][0]


def test_staged_weights_can_be_read_in_a_loop(gpu, tmp_path):
    inputs = {"x": noise(1, 4096)}
    model = write(tmp_path, [node("MatMul", ["x", "w"], ["y"])], inputs, {"w": weights(4096, 16)})
    file = tmp_path / "tuning.json"
    gpu("tune", model, "-o", file, "--duration", 0.01)
    tuning = json.loads(file.read_text())
    (signature,) = tuning["timed"]
    choice = "lanes=8 repeats=1 width=8 team=32 spread=1 staged=1 threads=64"
    file.write_text(json.dumps(tuning | {"choices": {signature: choice}}))
    output, (kernel,) = run(gpu, model, "--tuning", file)
    assert kernel.endswith("team 32 of 64 staged")
    assert relative_error([output], expected(model, inputs)) < 3e-3


def test_a_tuning_file_chooses_the_kernels(gpu, tmp_path):
    inputs = {"x": noise(1, 40)}
    model = write(tmp_path, [node("MatMul", ["x", "w"], ["y"])], inputs, {"w": weights(40, 8)})
    file = tmp_path / "tuning.json"
    gpu("tune", model, "-o", file, "--duration", 0.1)
    tuning = json.loads(file.read_text())
    ((signature, timed),) = tuning["timed"].items()
    assert tuning["choices"][signature] in timed
    names = set()
    for choice in timed:
        file.write_text(json.dumps(tuning | {"choices": {signature: choice}}), "utf-8-sig")
        output, kernels = run(gpu, model, "--tuning", file)
        assert relative_error([output], expected(model, inputs)) < 3e-3
        names.update(kernels)
    assert len(names) == len(timed) > 1
    file.write_text("{")
    assert "not JSON" in gpu("run", model, "--tuning", file, status=2).stderr
