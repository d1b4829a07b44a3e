"""Thirty networks and shapes that no tuning looks at. A benchmark draws a few of them by seed."""

import random
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import nn

from bench.cases import Case
from bench.models import (
    GroupNormDecoder,
    Pick,
    Prefill,
    SuperResolution,
    Text,
    UNet,
    settle,
    timm_model,
    transformer,
)
from bench.networks import Grid, Inputs, Network, Shape, Tokens, Waveform

DRAWN = 6


def case(name: str, create: Callable[[], nn.Module], inputs: Inputs, shape: Shape, traced: Shape) -> Case:
    return Case("unseen", Network(name, create, inputs, (traced, (1, *traced[1:]))), *shape)


def text(name: str, shape: Shape, model: str, wrapper: type[Text] = Text, **config: Any) -> Case:
    return case(name, lambda: wrapper(transformer(model, **config)), Tokens(), shape, (2, 19))


def image(name: str, shape: Shape, create: Callable[[], nn.Module] | None = None, channels: int = 3) -> Case:
    return case(name, create or partial(timm_model, name), Grid(channels), shape, (2, 96, 128))


def fixed_image(name: str, shape: Shape) -> Case:
    return case(name, partial(timm_model, name), Grid(spatial_axes=()), shape, (2, shape[1], shape[1]))


def deeplab() -> nn.Module:
    from torchvision.models.segmentation import deeplabv3_resnet50

    return settle(Pick(deeplabv3_resnet50(weights_backbone=None), "out"), size=96)


def whisper_base() -> nn.Module:
    sizes = {"d_model": 512, "encoder_layers": 6, "encoder_attention_heads": 8, "encoder_ffn_dim": 2048}
    return Pick(transformer("WhisperModel", decoder_layers=0, **sizes).encoder, 0)


def wav2vec2() -> nn.Module:
    return Pick(transformer("Wav2Vec2ForCTC"), 0)


def layers(count: int, width: int, heads: int, hidden: int) -> dict[str, Any]:
    return {"num_hidden_layers": count, "hidden_size": width, "num_attention_heads": heads, "intermediate_size": hidden}


RELATIVE: dict[str, Any] = {
    "relative_attention": True,
    "position_buckets": 256,
    "pos_att_type": ["p2c", "c2p"],
    "share_att_key": True,
}
SMOLLM = {"num_key_value_heads": 3, "vocab_size": 49152, **layers(30, 576, 9, 1536)}
QWEN = {"num_key_value_heads": 2, "tie_word_embeddings": True, **layers(24, 896, 14, 4864)}

UNSEEN = (
    text("roberta_large", (3, 77), "RobertaModel", **layers(24, 1024, 16, 4096)),
    text("distilbert", (16, 64), "DistilBertModel"),
    text("albert", (4, 200), "AlbertModel", **layers(12, 768, 12, 3072)),
    text("electra_small", (32, 96), "ElectraModel"),
    text("deberta_small", (2, 256), "DebertaV2Model", **RELATIVE, **layers(6, 768, 12, 3072)),
    text("mpnet", (8, 48), "MPNetModel"),
    text("modernbert", (2, 300), "ModernBertModel"),
    text("t5_base_encoder", (4, 160), "T5EncoderModel", d_model=768, d_ff=3072, num_layers=12, num_heads=12),
    text("gpt2_prefill", (1, 500), "GPT2LMHeadModel", Prefill),
    text("smollm_prefill", (1, 333), "LlamaForCausalLM", Prefill, **SMOLLM),
    text("qwen_prefill", (2, 150), "Qwen2ForCausalLM", Prefill, **QWEN),
    fixed_image("swin_tiny_patch4_window7_224", (4, 224)),
    fixed_image("deit_small_patch16_224", (24, 224)),
    fixed_image("vit_base_patch14_dinov2", (1, 518)),
    fixed_image("vit_base_patch32_clip_224", (48, 224)),
    fixed_image("vgg16", (10, 224)),
    image("convnext_tiny", (8, 224), partial(timm_model, "convnext_tiny", ls_init_value=0.1)),
    image("efficientnet_b3", (6, 300)),
    image("mobilenetv3_large_100", (1, 224)),
    image("regnety_032", (12, 224)),
    image("resnext50_32x4d", (20, 224)),
    image("densenet121", (2, 224)),
    image("inception_v3", (1, 299)),
    image("cspdarknet53", (3, 416)),
    image("deeplabv3", (1, 520), deeplab),
    image("unet2d", (2, 512), lambda: settle(UNet((64, 128, 256, 512, 1024)), size=64)),
    image("super_resolution", (1, 256), SuperResolution),
    case("latent_decoder", partial(GroupNormDecoder, (512, 256, 128)), Grid(4), (1, 64), (2, 12, 16)),
    case("whisper_base_encoder", whisper_base, Grid(80, ()), (1, 3000), (2, 3000)),
    case("wav2vec2", wav2vec2, Waveform(), (1, 80000), (2, 8000)),
)


def draw(seed: int) -> list[Case]:
    return random.Random(seed).sample(UNSEEN, DRAWN)
