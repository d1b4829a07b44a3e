"""The PyTorch modules of the benchmark networks."""

from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn


class Encoder(nn.Module):
    """BERT's embeddings and layers, with the mask passed straight to attention."""

    def __init__(self, **config: Any) -> None:
        from transformers import BertConfig, BertModel

        super().__init__()
        config["attn_implementation"] = "sdpa"
        self.bert: Any = BertModel(BertConfig(**config), add_pooling_layer=False)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        mask = attention_mask[:, None, None, :].bool()
        hidden: Tensor = self.bert.embeddings(input_ids=input_ids)
        for layer in self.bert.encoder.layer:
            result = layer(hidden, mask)
            hidden = result[0] if isinstance(result, tuple) else result
        return hidden


class Classifier(nn.Module):
    """BERT's pooler and a linear head on the first token."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = Encoder()
        self.head = nn.Sequential(nn.Linear(768, 768), nn.Tanh(), nn.Linear(768, 16))

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        logits: Tensor = self.head(self.encoder(input_ids, attention_mask)[:, 0])
        return logits


class UNet3d(nn.Module):
    """A volumetric U-Net. Each level after the first halves the sizes, which must stay whole."""

    def __init__(self, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.down = nn.ModuleList(
            self.stage(source, width, stride=2 if level else 1)
            for level, (source, width) in enumerate(pairwise((1, *widths)))
        )
        rising = list(pairwise(reversed(widths)))
        self.up = nn.ModuleList(nn.ConvTranspose3d(deep, width, 2, 2) for deep, width in rising)
        self.mix = nn.ModuleList(self.stage(2 * width, width, stride=1) for _, width in rising)
        self.head = nn.Conv3d(widths[0], 3, 1)

    @staticmethod
    def stage(source: int, width: int, stride: int) -> nn.Module:
        layers: list[nn.Module] = []
        for channels, step in ((source, stride), (width, 1)):
            layers.append(nn.Conv3d(channels, width, 3, step, padding=1))
            layers += [nn.InstanceNorm3d(width, affine=True), nn.LeakyReLU(0.01)]
        return nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for down in self.down:
            x = down(x)
            skips.append(x)
        for up, mix, skip in zip(self.up, self.mix, reversed(skips[:-1]), strict=True):
            x = mix(torch.cat([up(x), skip], dim=1))
        logits: Tensor = self.head(x)
        return logits


class UNet(nn.Module):
    """The classic U-Net for pictures, with batch norms and pooling."""

    def __init__(self, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.down = nn.ModuleList(self.stage(source, width) for source, width in pairwise((3, *widths)))
        rising = list(pairwise(reversed(widths)))
        self.up = nn.ModuleList(nn.ConvTranspose2d(deep, width, 2, 2) for deep, width in rising)
        self.mix = nn.ModuleList(self.stage(2 * width, width) for _, width in rising)
        self.head = nn.Conv2d(widths[0], 2, 1)

    @staticmethod
    def stage(source: int, width: int) -> nn.Module:
        layers: list[nn.Module] = []
        for channels in (source, width):
            layers += [nn.Conv2d(channels, width, 3, padding=1, bias=False), nn.BatchNorm2d(width), nn.ReLU()]
        return nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Tensor:
        skips = [self.down[0](x)]
        for down in self.down[1:]:
            skips.append(down(nn.functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for up, mix in zip(self.up, self.mix, strict=True):
            x = mix(torch.cat([skips.pop(), up(x)], dim=1))
        logits: Tensor = self.head(x)
        return logits


class Residual(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:
        branch: Tensor = super().forward(input)  # type: ignore[no-untyped-call]
        return input + branch


class SuperResolution(nn.Sequential):
    """Residual blocks and two pixel shuffles, as in EDSR."""

    def __init__(self, width: int = 64, blocks: int = 16) -> None:
        conv = partial(nn.Conv2d, kernel_size=3, padding=1)
        body = [Residual(conv(width, width), nn.ReLU(), conv(width, width)) for _ in range(blocks)]
        growth = [layer for _ in range(2) for layer in (conv(width, 4 * width), nn.PixelShuffle(2))]
        super().__init__(conv(3, width), Residual(*body, conv(width, width)), *growth, conv(width, 3))


class GroupNormDecoder(nn.Sequential):
    """Turns latents into a picture, as the decoder of a diffusion model does. Each level doubles the sizes."""

    def __init__(self, widths: tuple[int, ...]) -> None:
        conv = partial(nn.Conv2d, kernel_size=3, padding=1)

        def unit(source: int, width: int) -> list[nn.Module]:
            return [nn.GroupNorm(32, source), nn.SiLU(), conv(source, width)]

        layers: list[nn.Module] = []
        for source, width in pairwise((4, *widths)):
            layers += [nn.Upsample(scale_factor=2), conv(source, width)]
            layers += [Residual(*unit(width, width), *unit(width, width)) for _ in range(2)]
        super().__init__(*layers[1:], *unit(widths[-1], 3))


class Text(nn.Module):
    """Keeps the first output of a transformers text model."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        output: Tensor = self.model(input_ids=input_ids, attention_mask=attention_mask)[0]
        return output


class Prefill(Text):
    """A decoder's logits for the token after its prompt."""

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        logits: Tensor = self.model(input_ids, attention_mask=attention_mask, use_cache=False, logits_to_keep=1)[0]
        return logits


class Pick(nn.Module):
    """Keeps one output of a model that has one input."""

    def __init__(self, model: nn.Module, key: int | str) -> None:
        super().__init__()
        self.model = model
        self.key = key

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.model(x)[self.key]
        return output


def transformer(name: str, **config: Any) -> Any:
    import transformers

    model = getattr(transformers, name)
    return model(model.config_class(**config))


def settle(model: nn.Module, size: int = 224) -> nn.Module:
    """Gives batch norms real statistics and no zero scales, so that every layer counts."""
    norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]
    with torch.no_grad():
        for norm in norms:
            norm.momentum = None
            norm.weight.clamp_(min=0.25)
        if norms:
            model.train()(torch.randn(8, 3, size, size))
    return model


def timm_model(name: str, **options: Any) -> nn.Module:
    import timm

    return settle(timm.create_model(name, **options))
