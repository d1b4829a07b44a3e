"""Architectures that the benchmarks do not use, some seeded and small, some with trained weights.

Trained weights come from Hugging Face. For a machine with no network, store them as FP16 with
`PYTHONPATH=. python tests/python/architectures.py FOLDER NAME...` and name that folder in TENSORKILN_WEIGHTS.
"""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError
from safetensors.torch import load_file, save_file
from torch import nn

from bench.models import Pick, Text, settle, timm_model, transformer
from bench.networks import (
    FIXED_IMAGE,
    FIXED_IMAGE_SHAPES,
    IMAGE_SHAPES,
    TEXT_SHAPES,
    Grid,
    Network,
    Tokens,
    by_name,
)


class MeanOfTokens(Text):
    """Pools as sentence encoders do."""

    def forward(self, input_ids, attention_mask):
        weights = attention_mask.unsqueeze(-1).float()
        return (super().forward(input_ids, attention_mask) * weights).sum(1) / weights.sum(1).clamp(min=1e-9)


def text_model(name, **config):
    return Text(transformer(name, **{"vocab_size": 1000, "use_cache": False} | config))


def segmenter():
    from torchvision.models.segmentation import lraspp_mobilenet_v3_large

    return settle(Pick(lraspp_mobilenet_v3_large(weights_backbone=None), "out"), size=96)


def shufflenet():
    from torchvision.models import shufflenet_v2_x0_5

    return settle(shufflenet_v2_x0_5(), size=96)


def densenet():
    from torchvision.models import DenseNet

    return settle(DenseNet(growth_rate=12, block_config=(3, 4, 3), num_init_features=24), size=96)


def whisper_encoder():
    return Pick(transformer("WhisperModel", decoder_layers=0).encoder, 0)


def dinov2():
    return Pick(transformer("Dinov2Model", hidden_size=384, num_attention_heads=6, image_size=518), 0)


def sentence_encoder():
    return text_model("BertModel", vocab_size=30522, hidden_size=384, num_hidden_layers=6, intermediate_size=1536)


@dataclass(frozen=True)
class Trained:
    """Creates an architecture and fills it from a checkpoint whose names start with `prefix`."""

    repository: str
    architecture: Callable[[], nn.Module]
    prefix: str = ""

    def stored_in(self, folder):
        return Path(folder, self.repository.replace("/", "--") + ".safetensors")

    def checkpoint(self):
        if folder := os.environ.get("TENSORKILN_WEIGHTS"):
            if not self.stored_in(folder).exists():
                pytest.skip(f"the weights of {self.repository} are not in {folder}")
            return self.stored_in(folder)
        try:
            return hf_hub_download(self.repository, "model.safetensors")
        except LocalEntryNotFoundError:
            pytest.skip(f"the weights of {self.repository} are not cached, and Hugging Face is out of reach")

    def weights_for(self, model):
        weights = load_file(self.checkpoint())
        return {name: weights[self.prefix + name] for name in unwrapped(model).state_dict()}

    def __call__(self):
        model = self.architecture()
        unwrapped(model).load_state_dict(self.weights_for(model))
        return model

    def store(self, folder):
        weights = self.weights_for(self.architecture())
        narrow = {self.prefix + name: x.half() if x.is_floating_point() else x for name, x in weights.items()}
        save_file(narrow, self.stored_in(folder))


def unwrapped(model):
    return model.model if isinstance(model, Text | Pick) else model


def trained_timm(name, tag):
    def architecture():
        import timm

        return timm.create_model(name)

    return Network(name, Trained(f"timm/{name}.{tag}", architecture), Grid(), IMAGE_SHAPES)


def seeded_text(name, model, **config):
    return Network(name, partial(text_model, model, **config), Tokens(range(3, 1000)), TEXT_SHAPES)


SMALL = {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}

ARCHITECTURES = by_name(
    Network(
        "convnext",
        partial(timm_model, "convnext_tiny", depths=(1, 1, 2, 1), dims=(32, 64, 96, 128), ls_init_value=0.5),
        Grid(),
        IMAGE_SHAPES,
    ),
    Network(
        "swin",
        partial(timm_model, "swin_tiny_patch4_window7_224", embed_dim=48, depths=(2, 2), num_heads=(3, 6)),
        FIXED_IMAGE,
        FIXED_IMAGE_SHAPES,
    ),
    Network("densenet", densenet, Grid(), IMAGE_SHAPES),
    Network("shufflenet", shufflenet, Grid(), IMAGE_SHAPES),
    Network("lraspp", segmenter, Grid(), IMAGE_SHAPES),
    seeded_text("gpt2", "GPT2LMHeadModel", **SMALL, bos_token_id=0, eos_token_id=0),
    seeded_text("llama", "LlamaForCausalLM", **SMALL, intermediate_size=352, num_key_value_heads=2),
    seeded_text("t5_encoder", "T5EncoderModel", **SMALL, d_kv=32, d_ff=256, feed_forward_proj="gated-gelu"),
    seeded_text("roberta", "RobertaForSequenceClassification", **SMALL, intermediate_size=512, num_labels=16),
    trained_timm("mobilenetv3_small_100", "lamb_in1k"),
    trained_timm("efficientnet_b0", "ra_in1k"),
    trained_timm("resnet18", "a1_in1k"),
    Network(
        "whisper_encoder",
        Trained("openai/whisper-tiny", whisper_encoder, prefix="model.encoder."),
        Grid(channels=80, spatial_axes=()),
        ((2, 3000), (1, 3000), (3, 3000)),
    ),
    Network(
        "all_minilm",
        Trained("sentence-transformers/all-MiniLM-L6-v2", sentence_encoder),
        Tokens(),
        TEXT_SHAPES,
    ),
    Network("dinov2", Trained("facebook/dinov2-small", dinov2), Grid(), ((2, 98, 126), (1, 224, 224), (3, 70, 56))),
)

# Encoders whose output does not observe their padding.
FEED_FORWARD = {"intermediate_size": 2048}
POOLED = by_name(
    seeded_text("bert_classes", "BertForSequenceClassification", **SMALL, **FEED_FORWARD, num_labels=16),
    seeded_text("roberta_classes", "RobertaForSequenceClassification", **SMALL, **FEED_FORWARD, num_labels=16),
    seeded_text("distilbert_classes", "DistilBertForSequenceClassification", **SMALL, hidden_dim=2048, num_labels=16),
    Network(
        "bert_mean",
        lambda: MeanOfTokens(transformer("BertModel", vocab_size=1000, **SMALL, **FEED_FORWARD)),
        Tokens(range(2, 1000)),
        TEXT_SHAPES,
    ),
)

if __name__ == "__main__":
    for name in sys.argv[2:]:
        ARCHITECTURES[name].create.store(sys.argv[1])
