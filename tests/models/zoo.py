"""Real models, fetched or exported into case folders as their users would have them.

    python tests/models/zoo.py FOLDER [NAME...]

With `pretrained` off, the same architectures get random weights and nothing is downloaded.
"""

import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnx

PHOTOS = (
    "chelsea",
    "coffee",
    "rocket",
    "astronaut",
)  # scikit-image's, in the public domain or CC0.
SENTENCES = [
    "The robot stopped before the door.",
    "A machine came to a halt in front of the entrance, and waited there for someone to open it.",
    "Pears ripen in autumn.",
]
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def pixels(name, side=224):
    """The middle of a photo, as uint8 HxWx3."""
    from PIL import Image, ImageOps
    from skimage import data

    return np.array(ImageOps.fit(Image.fromarray(getattr(data, name)()), (side, side)))


def photo(name, side=224):
    values = (pixels(name, side) / 255 - MEAN) / STD
    return np.ascontiguousarray(values.transpose(2, 0, 1)[None], dtype=np.float32)


def export(module, inputs, path, exporter):
    import torch

    tensors = tuple(torch.from_numpy(array) for array in inputs.values())
    with torch.no_grad():
        options = {"input_names": list(inputs), "dynamo": exporter == "dynamo", "verbose": False}
        torch.onnx.export(module.eval(), tensors, str(path), **options)


def from_pytorch(network, exporter, path, pretrained):
    import control
    import networks
    import torch

    torch.manual_seed(0)
    module, input_sets = (vars(control) | vars(networks))[network](pretrained)
    export(module, input_sets[0], path, exporter)
    return input_sets


def download(repository, file, path):
    from huggingface_hub import hf_hub_download

    shutil.copy(hf_hub_download(repository, file), path)


def minilm(path, pretrained):
    from transformers import AutoTokenizer

    download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", path)
    tokenize = partial(
        AutoTokenizer.from_pretrained("Xenova/all-MiniLM-L6-v2"),
        padding=True,
        return_tensors="np",
        return_token_type_ids=True,
    )
    return [dict(tokenize(SENTENCES)), dict(tokenize(SENTENCES[:1]))]


def piper(path, pretrained):
    download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx", path)
    phonemes = np.array([[1, 0, 20, 0, 59, 0, 24, 0, 120, 0, 27, 0, 100, 0, 2]])  # "Hello".
    noise_off = np.array([0, 1, 0], dtype=np.float32)
    return [{"input": phonemes, "input_lengths": np.array([phonemes.size]), "scales": noise_off}]


def minilm_int8(path, pretrained):
    from onnxruntime import quantization

    with tempfile.TemporaryDirectory() as folder:
        wide = Path(folder, "model.onnx")
        input_sets = minilm(wide, pretrained)
        quantization.quantize_dynamic(wide, path)
    tokens = np.random.default_rng(0).integers(1000, 20000, (1, 128))
    long = {"input_ids": tokens, "attention_mask": tokens * 0 + 1, "token_type_ids": tokens * 0}
    return [long, *input_sets]


def resnet_int8(path, pretrained):
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(remaining, None)

    with tempfile.TemporaryDirectory() as folder:
        wide = Path(folder, "model.onnx")
        input_sets = from_pytorch("resnet18", "torchscript", wide, pretrained)
        remaining = iter(input_sets)
        quantization.quantize_static(wide, path, Reader(), per_channel=True)
    return input_sets


BOTH = """resnet18 resnet50 vit detr bert gpt2 whisper_encoder whisper_decoder t5 detector_nms
          rt_detr ssdlite ssdlite_nms deeplabv3 raft diffusion_unet wav2vec2 conformer denoiser
          heatmap_pose depth_anything stereo pointnet2 edge_conv siamese_tracker
          video""".split()  # noqa: SIM905

MODELS = {
    f"{network}-{exporter}": partial(from_pytorch, network, exporter)
    for network in BOTH
    for exporter in ("dynamo", "torchscript")
} | {
    # The other exporter fails on these, or writes an invalid model.
    "keypoint_rcnn-torchscript": partial(from_pytorch, "keypoint_rcnn", "torchscript"),
    "point_pillars-dynamo": partial(from_pytorch, "point_pillars", "dynamo"),
    "kalman-dynamo": partial(from_pytorch, "kalman", "dynamo"),
    "minilm": minilm,
    "minilm_int8": minilm_int8,
    "piper": piper,
    "resnet_int8": resnet_int8,
}

DOWNLOADED = ("minilm", "minilm_int8", "piper")  # These have no form with random weights.


def fetch(name, cache, pretrained=True):
    """The case folder of a model, made unless it is there already. It holds no outputs."""
    folder = cache / name
    if folder.exists():
        return folder
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        model = Path(scratch, name, "model.onnx")
        model.parent.mkdir()
        input_sets = MODELS[name](model, pretrained)
        order = [i.name for i in onnx.load(model, load_external_data=False).graph.input]
        for number, inputs in enumerate(input_sets):
            data = model.parent / f"test_data_set_{number}"
            data.mkdir()
            for k, key in enumerate(order):
                np.save(data / f"input_{k}.npy", inputs[key])
        if not folder.exists():  # Another worker may have made it meanwhile.
            model.parent.rename(folder)
    return folder


if __name__ == "__main__":
    for model_name in sys.argv[2:] or MODELS:
        print(fetch(model_name, Path(sys.argv[1])), flush=True)
