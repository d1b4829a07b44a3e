"""The benchmark networks. Their weights are seeded, so nothing is downloaded."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import torch
from torch import Tensor, nn

from bench.models import Classifier, Encoder, UNet3d, timm_model

Shape = tuple[int, ...]
"""The batch size, then the sequence length or the spatial sizes."""


class Inputs(Protocol):
    """What a kind of network takes."""

    @property
    def dynamic_axes(self) -> dict[str, dict[int, str]]:
        """For each input, in the order of the arguments, the names of its dynamic axes."""

    def draw(self, shape: Shape, random: torch.Generator, padded: bool) -> dict[str, Tensor]:
        """Random inputs. With `padded`, sequences end before the batch's full length."""


@dataclass(frozen=True)
class Tokens:
    """Token ids and their attention mask."""

    vocabulary: range = range(1000, 30000)
    shortest: int | None = None
    """If given, lengths are always spread evenly from this to the batch's full length, in random order."""

    @property
    def dynamic_axes(self) -> dict[str, dict[int, str]]:
        return {name: {0: "batch", 1: "sequence"} for name in ("input_ids", "attention_mask")}

    def draw(self, shape: Shape, random: torch.Generator, padded: bool) -> dict[str, Tensor]:
        batch, length = shape
        ids = torch.randint(self.vocabulary.start, self.vocabulary.stop, shape, generator=random)
        lengths = torch.full((batch, 1), length)
        if self.shortest:
            spread = torch.linspace(length, self.shortest, batch).round()
            lengths = spread[torch.randperm(batch, generator=random), None]
        elif padded:
            lengths = torch.randint(1, length, (batch, 1), generator=random)
        return {"input_ids": ids, "attention_mask": (torch.arange(length) < lengths).long()}


@dataclass(frozen=True)
class Grid:
    """A channels-first signal, image or volume. Spatial axes with no name are static."""

    channels: int = 3
    spatial_axes: tuple[str, ...] = ("height", "width")

    @property
    def dynamic_axes(self) -> dict[str, dict[int, str]]:
        return {"x": {0: "batch"} | dict(enumerate(self.spatial_axes, start=2))}

    def draw(self, shape: Shape, random: torch.Generator, padded: bool) -> dict[str, Tensor]:
        return {"x": torch.randn(shape[0], self.channels, *shape[1:], generator=random)}


@dataclass(frozen=True)
class Waveform:
    """Sound, with no axis for channels."""

    @property
    def dynamic_axes(self) -> dict[str, dict[int, str]]:
        return {"x": {0: "batch", 1: "samples"}}

    def draw(self, shape: Shape, random: torch.Generator, padded: bool) -> dict[str, Tensor]:
        return {"x": torch.randn(shape, generator=random)}


@dataclass(frozen=True)
class Network:
    """A PyTorch model with one output, and how to feed it."""

    name: str
    create: Callable[[], nn.Module]
    inputs: Inputs
    shapes: tuple[Shape, ...]
    """Small shapes to test at. The first is traced, so none of its sizes is 1."""

    def build(self) -> nn.Module:
        torch.manual_seed(0)
        return self.create().eval().requires_grad_(False)

    def sample(self, shape: Shape, padded: bool = False) -> dict[str, Tensor]:
        return self.inputs.draw(shape, torch.Generator().manual_seed(sum(shape)), padded)


def by_name(*networks: Network) -> dict[str, Network]:
    return {network.name: network for network in networks}


TEXT_SHAPES = ((2, 19), (1, 128), (5, 40))
IMAGE_SHAPES = ((2, 96, 128), (1, 224, 224), (3, 65, 97))
FIXED_IMAGE_SHAPES = ((2, 224, 224), (1, 224, 224), (3, 224, 224))
VOLUME_SHAPES = ((2, 32, 48, 32), (1, 32, 32, 32), (1, 16, 64, 48))
VOLUME = Grid(channels=1, spatial_axes=("depth", "height", "width"))
FIXED_IMAGE = Grid(spatial_axes=())

NETWORKS = by_name(
    Network(
        "minilm",
        partial(Encoder, hidden_size=384, num_hidden_layers=6, intermediate_size=1536),
        Tokens(),
        TEXT_SHAPES,
    ),
    Network("resnet50", partial(timm_model, "resnet50"), Grid(), IMAGE_SHAPES),
    Network("mobilenetv2", partial(timm_model, "mobilenetv2_100"), Grid(), IMAGE_SHAPES),
    Network("unet3d", partial(UNet3d, (32, 64, 128, 256, 320)), VOLUME, VOLUME_SHAPES),
    Network("vit", partial(timm_model, "vit_base_patch16_224"), FIXED_IMAGE, FIXED_IMAGE_SHAPES),
    Network("bert", Encoder, Tokens(), TEXT_SHAPES),
    Network("classifier", Classifier, Tokens(shortest=16), ((4, 24), (1, 128), (5, 40))),
    Network("unet3d_narrow", partial(UNet3d, (16, 32, 64, 128)), VOLUME, VOLUME_SHAPES),
)
