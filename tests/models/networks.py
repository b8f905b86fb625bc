"""The PyTorch side of the zoo. Each function gives a module and sets of inputs for it."""

from unittest import mock

import numpy as np
import timm
import torch
import torchvision
import transformers as hf
from torch import nn
from zoo import PHOTOS, photo

from bench import networks
from bench.cases import CASES, Case, image

TOKENS = np.array([[101, 1996, 8957, 3030, 2077, 1996, 2341, 1012, 102, 0, 0, 0]])
MASK = (TOKENS != 0).astype(np.int64)


class Calling(nn.Module):
    """A module whose forward pass is `function(inner, *inputs)`."""

    def __init__(self, inner, function):
        super().__init__()
        self.inner, self.function = inner.eval(), function

    def forward(self, *inputs):
        return self.function(self.inner, *inputs)


def load(kind, name, pretrained, **sizes):
    return kind.from_pretrained(name) if pretrained else kind(kind.config_class(**sizes))


def photos(side=224, count=2):
    return [{"image": photo(name, side)} for name in PHOTOS[:count]]


def randomized(module, input_sets):
    inputs = [torch.from_numpy(array) for array in input_sets[0].values()]
    with torch.no_grad():
        networks.randomize(module.eval(), inputs)
    return module, input_sets


def from_timm(name, pretrained, input_sets):
    module = timm.create_model(name, pretrained=pretrained)
    return (module, input_sets) if pretrained else randomized(module, input_sets)


def resnet18(pretrained):
    return from_timm("resnet18.a1_in1k", pretrained, photos(count=4))


def resnet50(pretrained):
    return from_timm("resnet50.a1_in1k", pretrained, photos())


def vit(pretrained):
    inner = load(hf.ViTForImageClassification, "google/vit-base-patch16-224", pretrained)
    return networks.Outputs(inner, "logits"), photos()


def detr(pretrained):
    backbone = {} if pretrained else {"backbone_config": hf.ResNetConfig(out_features=["stage4"])}
    inner = load(hf.DetrForObjectDetection, "facebook/detr-resnet-50", pretrained, **backbone)
    return networks.Outputs(inner, "logits", "pred_boxes"), photos(480, 1)


def bert(pretrained):
    inner = load(hf.BertModel, "google-bert/bert-base-uncased", pretrained)
    module = networks.Outputs(inner, "last_hidden_state", "pooler_output")
    return module, [{"tokens": TOKENS, "mask": MASK}]


def cache_of(tensors):
    cache = hf.DynamicCache()
    for layer, (keys, values) in enumerate(zip(tensors[::2], tensors[1::2], strict=True)):
        cache.update(keys, values, layer)
    return cache


def tensors_of(cache):
    return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]


def named_past(cache):
    return {f"past_{k}": tensor.contiguous().numpy() for k, tensor in enumerate(tensors_of(cache))}


@torch.no_grad()
def gpt2(pretrained):
    """One step, after a prompt that filled the cache."""

    def step(inner, token, *past):
        result = inner(token, past_key_values=cache_of(past), use_cache=True)
        return result.logits, *tensors_of(result.past_key_values)

    inner = load(hf.GPT2LMHeadModel, "openai-community/gpt2", pretrained).eval()
    cache = inner(torch.tensor([[464, 9379, 5025, 878]]), use_cache=True).past_key_values
    return Calling(inner, step), [{"token": np.array([[262]])} | named_past(cache)]


def whisper(pretrained):
    heads = {"encoder_attention_heads": 6, "decoder_attention_heads": 6}
    inner = load(hf.WhisperForConditionalGeneration, "openai/whisper-tiny", pretrained, **heads)
    seconds = np.arange(48000) / 16000
    chirp = np.sin(2 * np.pi * 200 * seconds * (1 + seconds))
    features = hf.WhisperFeatureExtractor()(chirp, sampling_rate=16000, return_tensors="np")
    return inner.eval(), features["input_features"]


def whisper_encoder(pretrained):
    inner, features = whisper(pretrained)
    return networks.Outputs(inner.model.encoder, "last_hidden_state"), [{"features": features}]


@torch.no_grad()
def whisper_decoder(pretrained):
    def step(inner, token, heard, *past):
        cache = hf.EncoderDecoderCache(cache_of(past), hf.DynamicCache())
        result = inner(decoder_input_ids=token, encoder_outputs=(heard,), past_key_values=cache)
        return result.logits, *tensors_of(result.past_key_values.self_attention_cache)

    inner, features = whisper(pretrained)
    prompt = torch.tensor([[50258, 50259, 50359]])
    first = inner(torch.from_numpy(features), decoder_input_ids=prompt, use_cache=True)
    inputs = {"token": np.array([[50363]]), "heard": first.encoder_last_hidden_state.numpy()}
    return Calling(inner, step), [inputs | named_past(first.past_key_values.self_attention_cache)]


def t5(pretrained):
    def translate(inner, tokens, mask, so_far):
        return inner(tokens, mask, decoder_input_ids=so_far, use_cache=False).logits

    inner = load(hf.T5ForConditionalGeneration, "google-t5/t5-small", pretrained)
    tokens = np.array([[13959, 1566, 12, 2968, 10, 37, 629, 19, 1627, 5, 1, 0, 0]])
    mask, so_far = (tokens != 0).astype(np.int64), np.array([[0, 644, 4598, 229]])
    return Calling(inner, translate), [{"tokens": tokens, "mask": mask, "so_far": so_far}]


def detector_nms(pretrained):
    """The second threshold leaves a frame with no detections."""

    def detect(inner, frame, threshold):
        distances, scores = inner(frame)
        places = torch.arange(scores.shape[2])
        centres = torch.stack((places % 40, places // 40)) * 8.0
        boxes = torch.cat((centres - distances[0, :2] * 4, centres + distances[0, 2:] * 4)).T
        scores, classes = scores[0].max(0)
        likely = scores > threshold
        boxes, scores, classes = boxes[likely], scores[likely], classes[likely]
        kept = torchvision.ops.nms(boxes, scores, 0.45)
        return boxes[kept], scores[kept], classes[kept]

    inner, (frame,) = randomized(networks.NETWORKS["detector"](), photos(320, 1))
    thresholds = np.array([[0.96], [1]], dtype=np.float32)
    return Calling(inner, detect), [frame | {"threshold": value} for value in thresholds]


def from_bench(case):
    return networks.create(case), [case.inputs()]


def rt_detr(pretrained):
    return from_bench(Case("rt_detr", image(side=320)))


def diffusion_unet(pretrained):
    return from_bench(CASES["diffusion_unet"])


def ssdlite(pretrained):
    """Up to its heads."""

    def heads(inner, frame):
        return tuple(inner.head(list(inner.backbone(frame).values())).values())

    inner = torchvision.models.detection.ssdlite320_mobilenet_v3_large(weights_backbone=None)
    frames = photos(320, 4)
    batch = [{"image": np.concatenate([frame["image"] for frame in frames])}]
    return randomized(Calling(inner, heads), batch)[0], frames[:1]


def ssdlite_nms(pretrained):
    """The whole detector. Its scores are spread out, so that no two are near a tie."""
    heads, frames = ssdlite(pretrained)
    inner = heads.inner
    for branch in inner.head.classification_head.module_list:
        branch[-1].weight.data *= 2
    inner.transform.image_mean, inner.transform.image_std = [0, 0, 0], [1, 1, 1]
    inner.detections_per_img = 20

    def detect(inner, frame):
        # torchvision's own branches on the number of boxes, which dynamo cannot export.
        suppress = by_class if torch.compiler.is_exporting() else torchvision.ops.batched_nms
        with mock.patch("torchvision.ops.boxes.batched_nms", suppress):
            return tuple(inner(frame)[0].values())

    def by_class(boxes, scores, labels, overlap):
        return torchvision.ops.nms(boxes + 512 * labels[:, None], scores, overlap)

    return Calling(inner, detect), frames


def deeplabv3(pretrained):
    inner = torchvision.models.segmentation.deeplabv3_mobilenet_v3_large(weights_backbone=None)
    frames = photos(256, 4)
    batch = [{"image": np.concatenate([frame["image"] for frame in frames])}]
    return randomized(networks.Outputs(inner, "out"), batch)[0], frames[:1]


def raft(pretrained):
    def flow(inner, before, after):
        return inner(before, after, num_flow_updates=4)[-1]

    before = photo("coffee", 128) / 3
    inputs = {"before": before, "after": np.roll(before, 3, axis=3)}
    return Calling(torchvision.models.optical_flow.raft_small(), flow), [inputs]
