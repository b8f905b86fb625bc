"""The benchmark's rows: which network, which inputs, and the speed-up that is aimed at.

This file needs NumPy alone, so that a run without the peers never imports PyTorch.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Maker = Callable[[np.random.Generator], Array]


def normal(*shape: int) -> Maker:
    return lambda random: random.standard_normal(shape, dtype=np.float32)


def tokens(*shape: int) -> Maker:
    return lambda random: random.integers(0, 30000, shape, dtype=np.int64)


def fixed(value: Any) -> Maker:
    return lambda _: np.array(value, dtype=np.int64)


@dataclass(frozen=True)
class Case:
    network: str  # A key of networks.NETWORKS.
    makers: dict[str, Maker]  # The inputs, by name.
    aim: float | None = None  # The speed-up over the best peer, on a GPU in fp16.
    host_to_host: bool = False  # Judged from the host's call to the host's result.

    def inputs(self) -> dict[str, Array]:
        random = np.random.default_rng(1)
        return {name: make(random) for name, make in self.makers.items()}


def image(batch: int = 1, side: int = 224) -> dict[str, Maker]:
    return {"image": normal(batch, 3, side, side)}


def padded(length: int, used: int) -> dict[str, Maker]:
    return {"tokens": tokens(1, length), "mask": fixed([np.arange(length) < used])}


CACHES = {f"{kind}{layer}": normal(1, 2, 512, 64) for layer in range(24) for kind in "kv"}

MAIN = {
    "resnet50": Case("resnet50", image(), 2.0),
    "efficientnet_b0": Case("efficientnet_b0", image(), 2.2),
    "bert_base": Case("bert", {"tokens": tokens(1, 128)}, 2.2),
    "vit_b16": Case("vit_b16", image(), 2.0),
    "whisper_encoder": Case("whisper_encoder", {"features": normal(1, 80, 3000)}, 1.5),
    "decoder_step": Case("decoder", {"token": fixed([17]), "position": fixed([400])} | CACHES, 2.0),
    "policy_mlp": Case("policy_mlp", {"observation": normal(1, 235)}, 2.2, host_to_host=True),
    "resnet50_b32": Case("resnet50", image(32), 1.25),
    "bert_base_b32": Case("bert", {"tokens": tokens(32, 128)}, 1.5),
}

# These show whether the speed carries over to models that the kernels were not written around.
FURTHER = {
    "detector_640": Case("detector", image(side=640)),
    "mobilenet_v3": Case("mobilenet_v3", image()),
    "unet": Case("unet", image(side=256)),
    "rt_detr": Case("rt_detr", image(side=640)),
    "policy_lstm": Case(
        "policy_lstm",
        {"observation": normal(1, 1, 235), "h": normal(1, 1, 256), "c": normal(1, 1, 256)},
        host_to_host=True,
    ),
    "diffusion_unet": Case(
        "diffusion_unet",
        {"actions": normal(1, 16, 7), "step": fixed([40]), "condition": normal(1, 128)},
    ),
    "bert_37": Case("bert", padded(37, 30)),
    "bert_384": Case("bert", padded(384, 300)),
}

CASES = MAIN | FURTHER

# CASE:VARIANT is a case with other settings. One without peers is held against the plain case's.
# "mma" builds as for a GPU before Hopper: no feature that came with it, and 99 KB of shared memory.
VARIANTS: dict[str, dict[str, Any]] = {
    "fp32": {"precision": "fp32", "fp64": True},
    "bf16": {"precision": "bf16", "peers": []},
    "mma": {"target": str(Path(__file__).with_name("mma.json")), "peers": []},
    "vulkan": {"backend": "vulkan", "peers": []},
}
VARIED = [f"{case}:{variant}" for case in ("resnet50", "bert_base") for variant in VARIANTS]
VARIED += [f"{case}:vulkan" for case in MAIN if f"{case}:vulkan" not in VARIED]

GROUPS = {"main": list(MAIN), "further": list(FURTHER), "all": list(CASES), "variants": VARIED}
