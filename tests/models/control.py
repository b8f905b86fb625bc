"""Networks of the kinds that run in control loops: audio, pose, depth, point clouds, tracking.

Each function gives a module and sets of inputs for it, as in networks.py.
"""

from itertools import pairwise

import numpy as np
import torch
import torchvision
import transformers as hf
from networks import Calling, photos, randomized
from torch import nn
from torch.nn import functional
from zoo import photo

from bench.networks import Outputs


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def mlp(*widths, layer=nn.Linear, **options):
    pairs = pairwise(widths)
    return nn.Sequential(*(m for a, b in pairs for m in (layer(a, b, **options), nn.ReLU())))


def wav2vec2(pretrained):
    inner = hf.Wav2Vec2ForCTC(hf.Wav2Vec2Config(num_hidden_layers=2))
    return Outputs(inner, "logits"), [{"sound": noise(1, 16000)}]


def conformer(pretrained):
    sizes = {"num_hidden_layers": 2, "hidden_size": 256, "num_attention_heads": 4}
    inner = hf.Wav2Vec2ConformerModel(hf.Wav2Vec2ConformerConfig(**sizes))
    return Outputs(inner, "last_hidden_state"), [{"sound": noise(1, 8000)}]


def denoiser(pretrained):
    """A spectrogram, a mask from a GRU, and the sound again by overlap and add."""

    def clean(inner, sound, h):
        window = torch.hann_window(256)
        bins = torch.stft(sound, 256, 128, window=window, return_complex=False)
        features, h = inner["gru"](bins.square().sum(-1).add(1e-6).log().transpose(1, 2), h)
        masked = bins * inner["mask"](features).sigmoid().transpose(1, 2)[..., None]
        frames = inner["frame"](masked.transpose(1, 2).flatten(2)) * window
        return functional.fold(frames.transpose(1, 2), (1, 4352), (1, 256), stride=(1, 128)), h

    parts = {"gru": nn.GRU(129, 96, 2, batch_first=True), "mask": nn.Linear(96, 129)}
    inner = nn.ModuleDict(parts | {"frame": nn.Linear(258, 256)})
    return Calling(inner, clean), [{"sound": noise(1, 4096), "h": noise(2, 1, 96)}]


def heatmap_pose(pretrained):
    """Transposed convolutions to heat maps, and each joint at its peak with a sub-pixel shift."""

    def joints(inner, frame):
        maps = inner(frame)
        width = maps.shape[3]
        score, at = maps.flatten(2).max(2)
        flat = maps.flatten(2)
        slope = (flat.roll(-1, 2) - flat.roll(1, 2)).gather(2, at[..., None])[..., 0]
        return torch.stack([(at % width).float() + slope.sign() / 4, (at // width).float(), score])

    trunk = list(torchvision.models.resnet18().children())[:-2]
    head = mlp(512, 64, 64, layer=nn.ConvTranspose2d, kernel_size=4, stride=2, padding=1)
    return randomized(Calling(nn.Sequential(*trunk, head, nn.Conv2d(64, 17, 1)), joints), photos())


def keypoint_rcnn(pretrained):
    backbone = torchvision.models.detection.backbone_utils.resnet_fpn_backbone(
        backbone_name="resnet18", weights=None
    )
    limits = {"rpn_post_nms_top_n_test": 50, "box_detections_per_img": 4}
    inner = torchvision.models.detection.KeypointRCNN(backbone, 2, 160, 160, **limits)
    return Calling(inner, lambda inner, frame: tuple(inner(frame)[0].values())), photos(160)


def depth_anything(pretrained):
    inner = hf.DepthAnythingForDepthEstimation(hf.DepthAnythingConfig(initializer_range=0.08))
    return Outputs(inner, "predicted_depth"), photos(252, 1)


def stereo(pretrained):
    """A cost volume, 3-D convolutions over it, and a soft argmin."""

    def disparity(inner, left, right):
        a, b = inner["features"](left), inner["features"](right)
        volume = a.new_zeros(1, 32, 12, *a.shape[2:])
        for d in range(12):
            volume[:, :16, d, :, d:] = a[..., d:]
            volume[:, 16:, d, :, d:] = b[..., : b.shape[3] - d]
        cost = functional.interpolate(inner["costs"](volume), scale_factor=4, mode="trilinear")
        return (cost[:, 0].softmax(1) * torch.arange(48)[:, None, None]).sum(1)

    features = mlp(3, 16, 16, layer=nn.Conv2d, kernel_size=3, stride=2, padding=1)
    costs = mlp(32, 16, 16, layer=nn.Conv3d, kernel_size=3, padding=1).append(nn.Conv3d(16, 1, 1))
    left = photo("coffee", 128)
    inputs = {"left": left, "right": np.roll(left, -8, axis=3)}
    return Calling(nn.ModuleDict({"features": features, "costs": costs}), disparity), [inputs]


def pointnet2(pretrained):
    """Farthest-point sampling as the loop that it is written as, and a ball query."""

    def classify(inner, points):
        count = points.shape[1]
        centres = torch.zeros(1, 128, dtype=torch.long)
        distance, farthest = torch.full((1, count), 1e10), torch.zeros(1, dtype=torch.long)
        batch = torch.arange(1)
        for i in range(128):
            centres[:, i] = farthest
            apart = (points - points[batch, farthest].view(1, 1, 3)).square().sum(-1)
            distance = torch.where(apart < distance, apart, distance)
            farthest = distance.max(-1)[1]
        chosen = points[batch[:, None], centres]
        near = torch.arange(count).repeat(1, 128, 1)
        near[torch.cdist(chosen, points) > 0.5] = count
        near = near.sort(-1)[0][..., :16]
        near = torch.where(near == count, near[..., :1], near)
        groups = points[batch[:, None, None], near] - chosen[:, :, None]
        return inner[1](inner[0](groups).max(2)[0]).max(1)[0]

    inner = nn.Sequential(mlp(3, 64, 128), mlp(128, 256, 40))
    return Calling(inner, classify), [{"points": noise(1, 1024, 3, seed=k)} for k in range(2)]


def point_pillars(pretrained):
    """Points inside the grid go to their pillars, and a 2-D network runs over those."""

    def heat(inner, points):
        points = points[(points[:, :2].abs() < 2).all(1)]
        cell = ((points[:, :2] + 2) * 16).long()
        where = (cell[:, 1] * 64 + cell[:, 0])[:, None].expand(-1, 32)
        grid = torch.zeros(4096, 32).scatter_reduce(0, where, inner[0](points), "amax")
        maps = inner[1](grid.T.reshape(1, 32, 64, 64)).sigmoid()
        peaks = maps * (functional.max_pool2d(maps, 3, 1, 1) == maps)
        return peaks.flatten().topk(20)[0]

    inner = nn.Sequential(mlp(4, 32), mlp(32, 64, 64, 3, layer=nn.Conv2d, kernel_size=3, padding=1))
    return Calling(inner, heat), [{"points": noise(8000, 4, seed=k)} for k in range(2)]


def edge_conv(pretrained):
    """A graph of nearest neighbours, made anew in each layer."""

    def classify(inner, x):
        for layer in inner:
            squares = x.square().sum(2, keepdim=True)
            near = (2 * x @ x.transpose(1, 2) - squares - squares.transpose(1, 2)).topk(16)[1]
            centre = x[:, :, None].expand(-1, -1, 16, -1)
            x = layer(torch.cat([x[0][near] - centre, centre], 3)).max(2)[0]
        return x.mean(1)

    inner = nn.ModuleList([mlp(6, 64), mlp(128, 128)])
    return Calling(inner, classify), [{"points": noise(1, 512, 3)}]


def siamese_tracker(pretrained):
    """The template's features are the weights of a depthwise convolution over the frame's."""

    def track(inner, template, frame):
        kernel = inner[0](template).transpose(0, 1)
        maps = inner[1](functional.conv2d(inner[0](frame), kernel, groups=kernel.shape[0]))
        best = maps[0, 0].flatten().argmax()
        return maps[0].flatten(1)[:, best[None]]

    trunk = nn.Sequential(*list(torchvision.models.resnet18().children())[:6])
    inputs = {"template": photo("chelsea", 64), "frame": photo("chelsea", 192)}
    return randomized(Calling(nn.Sequential(trunk, nn.Conv2d(128, 5, 1)), track), [inputs])


def kalman(pretrained):
    """One step of a filter for each track, with a learnt noise and greedy matching."""

    def step(inner, mean, covariance, seen):
        motion = torch.eye(8) + torch.diag(torch.ones(4), 4)
        mean, covariance = mean @ motion.T, motion @ covariance @ motion.T
        match = torch.cdist(mean[:, :4], seen).argmin(1)
        spread = covariance[:, :4, :4] + torch.diag_embed(functional.softplus(inner(mean)) + 1)
        gain = covariance[:, :, :4] / spread.diagonal(dim1=1, dim2=2)[:, None]
        mean = mean + torch.einsum("nij,nj->ni", gain, seen[match] - mean[:, :4])
        return mean, covariance - gain @ spread @ gain.mT

    covariance = np.tile(np.eye(8, dtype=np.float32), (32, 1, 1))
    inputs = {"mean": noise(32, 8), "covariance": covariance, "seen": noise(20, 4, seed=1)}
    return Calling(nn.Linear(8, 4), step), [inputs]


def video(pretrained):
    clip = np.stack([np.roll(photo("rocket", 64), k, axis=3) for k in range(8)], 2)
    return randomized(torchvision.models.video.r2plus1d_18(), [{"clip": clip}])
