"""Small models for the tests of the tool and of the Python package, and their known answers."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

WEIGHTS = np.arange(12, dtype=np.float32).reshape(3, 4) / 4 - 1
X = np.array([[1, -2, 3], [0.5, 0.25, -4]], dtype=np.float32)


def tensor(name, dtype="float32", shape=None):
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
    )


def model_of(nodes, inputs, outputs, **constants):
    weights = [numpy_helper.from_array(np.asarray(v), name) for name, v in constants.items()]
    graph = helper.make_graph(nodes, "small", inputs, outputs, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def single(op, *inputs, **attributes):
    """One node. An input is a constant, or the type and shape of one that is not."""
    names = [f"i{k}" if value is not None else "" for k, value in enumerate(inputs)]
    given = {name: value for name, value in zip(names, inputs, strict=True) if name}
    ports = [tensor(name, *value) for name, value in given.items() if isinstance(value, tuple)]
    constants = {name: value for name, value in given.items() if not isinstance(value, tuple)}
    return model_of(
        [helper.make_node(op, names, ["y"], "odd", **attributes)], ports, [tensor("y")], **constants
    )


def saved(model, folder, name="model.onnx"):
    onnx.save(model, folder / name)
    return folder / name


def layer(batch=2, name="product"):
    """y = relu(x @ WEIGHTS)."""
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["p"], name),
        helper.make_node("Relu", ["p"], ["y"], "activation"),
    ]
    return model_of(
        nodes, [tensor("x", shape=[batch, 3])], [tensor("y", shape=[batch, 4])], w=WEIGHTS
    )


def layer_of(x):
    return np.maximum(x @ WEIGHTS, 0)


def identity(dtype, shape):
    node = helper.make_node("Identity", ["x"], ["y"])
    return model_of([node], [tensor("x", dtype, shape)], [tensor("y", dtype, shape)])


def gather(table=(10, 20, 30)):
    """y = table[i], which fails the run for an index past the end."""
    node = helper.make_node("Gather", ["table", "i"], ["y"], "lookup")
    table = np.float32(table)
    return model_of([node], [tensor("i", "int64", [1])], [tensor("y", shape=[1])], table=table)


def accumulator():
    """next = total + x, and y = 2 * next."""
    nodes = [
        helper.make_node("Add", ["total", "x"], ["next"]),
        helper.make_node("Add", ["next", "next"], ["y"]),
    ]
    x, total, y, following = (tensor(n, shape=[3]) for n in ("x", "total", "y", "next"))
    return model_of(nodes, [x, total], [y, following])


def chain(length):
    """Softmaxes along alternate axes. Each is a step, but for CUDA, which puts a dozen in one."""
    nodes = [
        helper.make_node("Softmax", [f"v{k}"], [f"v{k + 1}"], f"link{k}", axis=k % 2)
        for k in range(length)
    ]
    return model_of(nodes, [tensor("v0", shape=[4, 4])], [tensor(f"v{length}", shape=[4, 4])])


def history():
    """next = past with x behind it, and y = its sum."""
    nodes = [
        helper.make_node("Concat", ["past", "x"], ["next"], axis=0),
        helper.make_node("ReduceSum", ["next"], ["y"]),
    ]
    inputs = [tensor("x", shape=["new"]), tensor("past", shape=["length"])]
    return model_of(nodes, inputs, [tensor("y"), tensor("next", shape=["total"])])
