"""Real models agree with onnxruntime. `make test-models` runs these."""

import numpy as np
import onnx
import pytest
import zoo
from op_cases import declare

from bench.records import TOLERANCES, relative_error
from bench.sides import Files, cpu_session

pytestmark = pytest.mark.models


@pytest.fixture
def fetch(pytestconfig, build_dir):
    pretrained = not pytestconfig.getoption("--random-weights")
    cache = pytestconfig.getoption("--model-cache") or build_dir / "models"

    def folder_of(name):
        if pretrained:
            return zoo.fetch(name, cache)
        if name in zoo.DOWNLOADED:
            pytest.skip("it is a published file, with no form that has random weights")
        return zoo.fetch(name, cache / "random", pretrained=False)

    return folder_of


def both(reprise, folder, precision):
    """Reprise's and onnxruntime's outputs for each data set."""

    model = folder / "model.onnx"
    session = cpu_session(model, 2, spin=False, optimize=False)
    for data in sorted(folder.glob("test_data_set_*")):
        inputs = Files.arrays(data, "input")
        feed = {i.name: array for i, array in zip(session.get_inputs(), inputs, strict=True)}
        yield reprise.run(model, inputs, "--precision", precision), session.run(None, feed)


ALSO_IN_FP16 = ("resnet18-dynamo", "resnet18-torchscript", "minilm", "t5-dynamo", "t5-torchscript")


@pytest.mark.parametrize(
    ("name", "precision"),
    [(name, "fp32") for name in zoo.MODELS if not name.endswith("_int8")]
    + [(name, "fp16") for name in ALSO_IN_FP16],
)
def test_outputs_agree(reprise, fetch, name, precision):
    if precision != "fp32" and reprise.backend == "cpu":  # Only here does it round as a GPU would.
        model, inputs = fetch(name) / "model.onnx", fetch(name) / "test_data_set_0"
        reprise("check", model, "--inputs", inputs, "--precision", precision, "--against", "fp32")
        return
    errors = [relative_error(*pair) for pair in both(reprise, fetch(name), precision)]
    print(f"{name} in {precision}: errors {', '.join(f'{error:.1e}' for error in errors)}")
    assert np.max(errors) < TOLERANCES[precision]


def test_int8_layers_agree(reprise, fetch, tmp_path):
    """A sum's last bit can tip a quantiser, and a tipped one tips more in each later layer. So each
    layer is given onnxruntime's result of the layer before."""
    folder = fetch("resnet_int8")
    model = onnx.load(folder / "model.onnx")
    codes = [node.output[0] for node in model.graph.node if node.op_type == "QuantizeLinear"]
    del model.graph.output[:]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, codes))
    onnx.save(model, tmp_path / "layers.onnx")
    session = cpu_session(tmp_path / "layers.onnx", 2, spin=False, optimize=False)
    (image,) = Files.arrays(folder / "test_data_set_0", "input")
    expected = session.run(None, {"image": image})
    for node in model.graph.node:
        node.input[:] = [f"{name}.given" if name in codes else name for name in node.input]
    for name, array in zip(codes, expected, strict=True):
        model.graph.input.append(declare(f"{name}.given", array))
    for ours, theirs in zip(reprise.run(model, [image, *expected]), expected, strict=True):
        steps = np.abs(ours.astype(int) - theirs)
        assert steps.max() <= 1
        assert steps.mean() < 1e-3


def test_dynamically_quantised_layers_agree(reprise, fetch, tmp_path):
    """As above, with each quantiser given onnxruntime's input to it."""
    folder = fetch("minilm_int8")
    model = onnx.load(folder / "model.onnx")
    quantisers = [node for node in model.graph.node if node.op_type == "DynamicQuantizeLinear"]
    layers = [node.input[0] for node in quantisers]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, layers))
    onnx.save(model, tmp_path / "layers.onnx")
    session = cpu_session(tmp_path / "layers.onnx", 2, spin=False, optimize=False)
    inputs = Files.arrays(folder / "test_data_set_0", "input")
    expected = session.run(
        None, {i.name: x for i, x in zip(model.graph.input, inputs, strict=True)}
    )
    given = expected[-len(layers) :]
    for node, array in zip(quantisers, given, strict=True):
        node.input[0] += ".given"
        model.graph.input.append(declare(node.input[0], array))
    for ours, theirs in zip(reprise.run(model, [*inputs, *given]), expected, strict=True):
        assert relative_error([ours], [theirs]) < 1e-5


def test_int8_names_the_same_class(reprise, fetch):
    for (ours,), (theirs,) in both(reprise, fetch("resnet_int8"), "fp32"):
        assert ours.argmax() == theirs.argmax()


def test_resnet18_names_what_is_in_the_photos(reprise, pytestconfig, fetch):
    if pytestconfig.getoption("--random-weights"):
        pytest.skip("it needs the trained weights")
    cat, coffee, *_ = (ours[0] for ours, _ in both(reprise, fetch("resnet18-dynamo"), "fp32"))
    assert cat.argmax() in range(281, 286)  # ImageNet's domestic cats.
    assert coffee.argmax() in (967, 968)  # Espresso, cup.
