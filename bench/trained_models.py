"""Trained models for detection, speech and text generation, each with inputs and its source's results."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
import torch
import transformers
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from torch import Tensor, nn

from bench.export import as_numpy, made_once, onnxruntime_session

Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Trained:
    path: Path
    runs: list[tuple[Arrays, Sequence[NDArray[Any]]]]
    """Inputs, and the leading outputs that they should give. The first is the one to time."""


@cache
def load(kind: str, repository: str, seeded: bool) -> Any:
    """With `seeded`, the same architecture with random weights, for a machine that cannot download."""
    torch.manual_seed(0)
    model = getattr(transformers, kind)
    model = model(model.config_class()) if seeded else model.from_pretrained(repository)
    return model.eval().requires_grad_(False)


class Traced(nn.Module):
    def __init__(self, model: nn.Module, function: Callable[..., Sequence[Tensor]]) -> None:
        super().__init__()
        self.model, self.function = model, function

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.function(*inputs))


def from_pytorch(name: str, traced: Traced, feeds: list[dict[str, Tensor]], axes: dict[str, dict[int, str]]) -> Trained:
    """Traces the last feed, in which no dynamic size is 0 or 1."""
    runs: list[Any] = [(as_numpy(feed), [y.numpy() for y in traced(*feed.values())]) for feed in feeds]

    def write(path: Path) -> None:
        outputs = [f"output{index}" for index in range(len(runs[0][1]))]
        with warnings.catch_warnings(action="ignore"):
            inputs = tuple(feeds[-1].values())
            torch.onnx.export(
                traced.eval(),
                inputs,
                path,
                input_names=[*feeds[0]],
                output_names=outputs,
                dynamic_axes=axes,
                dynamo=False,
            )

    return Trained(made_once(name, write), runs)


def noise(*shape: int) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def tokens(batch: int, length: int) -> Tensor:
    return torch.randint(100, 5000, (batch, length), generator=torch.Generator().manual_seed(length))


def file_name(name: str, seeded: bool) -> str:
    return f"{name}-{'seeded' if seeded else 'trained'}"


def detr(seeded: bool) -> Trained:
    model = load("DetrForObjectDetection", "facebook/detr-resnet-50", seeded)
    feeds = [{"pixels": noise(*shape)} for shape in ((1, 3, 480, 640), (2, 3, 130, 97))]
    traced = Traced(model, lambda pixels: model(pixels)[:2])
    return from_pytorch(file_name("detr", seeded), traced, feeds, {"pixels": {0: "batch", 2: "height", 3: "width"}})


def wav2vec2(seeded: bool) -> Trained:
    model = load("Wav2Vec2ForCTC", "facebook/wav2vec2-base-960h", seeded)
    feeds = [{"sound": noise(*shape)} for shape in ((1, 64000), (2, 5001))]
    traced = Traced(model, lambda sound: model(sound)[:1])
    return from_pytorch(file_name("wav2vec2", seeded), traced, feeds, {"sound": {0: "batch", 1: "samples"}})


def to_cache(tensors: Sequence[Tensor]) -> Any:
    """From each layer's keys and then its values."""
    filled = transformers.DynamicCache()
    for layer, (keys, values) in enumerate(zip(tensors[::2], tensors[1::2], strict=True)):
        filled.update(keys, values, layer)
    return filled


def from_cache(filled: Any) -> list[Tensor]:
    return [x for layer in filled.layers for x in (layer.keys, layer.values)]


def named(prefix: str, tensors: Sequence[Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}{index}": x.contiguous() for index, x in enumerate(tensors)}


def decoder_axes(feed: dict[str, Tensor]) -> dict[str, dict[int, str]]:
    return {name: {0: "batch"} | ({2: "past"} if name.startswith("past") else {}) for name in feed} | {
        "ids": {0: "batch", 1: "length"}
    }


def gpt2(seeded: bool) -> Trained:
    """One step: new tokens and the cache go in, and the last token's logits and the longer cache come out."""
    model = load("GPT2LMHeadModel", "openai-community/gpt2", seeded)

    def step(ids: Tensor, *past: Tensor) -> list[Tensor]:
        result = model(ids, past_key_values=to_cache(past), logits_to_keep=1)
        return [result.logits, *from_cache(result.past_key_values)]

    def feed(batch: int, past: int, length: int) -> dict[str, Tensor]:
        filled = from_cache(model(tokens(batch, max(past, 1)), logits_to_keep=1).past_key_values)
        return {"ids": tokens(batch, length)} | named("past", [x[:, :, :past] for x in filled])

    feeds = [feed(1, 64, 1), feed(1, 0, 9), feed(2, 5, 3)]
    return from_pytorch(file_name("gpt2", seeded), Traced(model, step), feeds, decoder_axes(feeds[0]))


def gpt2_loop(seeded: bool) -> Trained:
    """Greedy generation as one Loop, which carries the growing cache."""
    model, step = load("GPT2LMHeadModel", "openai-community/gpt2", seeded), gpt2(seeded)

    def write(path: Path) -> None:
        whole = onnx.load(step.path)
        graph, names = whole.graph, [port.name for port in whole.graph.input]
        body = onnx.parser.parse_graph(
            "body (int64 number, bool go) => (bool again, int64[?,1] next, int64[?,1] token)"
            "{ again = Identity(go) next = ArgMax<axis=2, keepdims=0>(output0) token = Identity(next) }"
        )
        nodes, token = [*graph.node, *body.node], body.output.pop()
        body.ClearField("node")
        body.node.extend(nodes)
        body.input.extend(graph.input)
        body.output.extend([*graph.output[1:], token])
        for field in ("node", "output"):
            graph.ClearField(field)
        for port in graph.input:
            port.name = f"first_{port.name}"
        operands, results = [port.name for port in graph.input], [f"last_{name}" for name in names]
        graph.node.append(onnx.helper.make_node("Loop", ["count", "", *operands], [*results, "tokens"], body=body))
        graph.input.append(onnx.helper.make_tensor_value_info("count", onnx.TensorProto.INT64, []))
        graph.output.append(onnx.helper.make_tensor_value_info("tokens", onnx.TensorProto.INT64, [None, None, 1]))
        onnx.save(whole, path)

    prompt, count = step.runs[1][0], 16
    ids = torch.from_numpy(prompt["ids"])
    generated = model.generate(ids, max_new_tokens=count, do_sample=False, eos_token_id=None, pad_token_id=0)
    feed = {f"first_{name}": x for name, x in prompt.items()} | {"count": np.array(count)}
    return Trained(
        made_once(file_name("gpt2_loop", seeded), write), [(feed, [generated[0, -count:, None, None].numpy()])]
    )


def whisper_encoder(seeded: bool) -> Trained:
    model = load("WhisperForConditionalGeneration", "openai/whisper-tiny", seeded).model.encoder
    feeds = [{"features": noise(batch, 80, 3000) / 2} for batch in (1, 2)]
    traced = Traced(model, lambda features: model(features)[:1])
    return from_pytorch(file_name("whisper_encoder", seeded), traced, feeds, {"features": {0: "batch"}})


def whisper_decoder(seeded: bool) -> Trained:
    """One step, with caches for its own tokens and for the encoder's."""
    model = load("WhisperForConditionalGeneration", "openai/whisper-tiny", seeded)
    encoded = model.model.encoder(noise(1, 80, 3000) / 2)[0]

    def decode(ids: Tensor, caches: Any) -> Any:
        return model(decoder_input_ids=ids, encoder_outputs=(encoded.expand(len(ids), -1, -1),), past_key_values=caches)

    def step(ids: Tensor, *both: Tensor) -> list[Tensor]:
        half = len(both) // 2
        result = decode(ids, transformers.EncoderDecoderCache(to_cache(both[:half]), to_cache(both[half:])))
        return [result.logits, *from_cache(result.past_key_values.self_attention_cache)]

    def feed(batch: int, past: int, length: int) -> dict[str, Tensor]:
        caches = decode(tokens(batch, max(past, 1)), None).past_key_values
        own = named("past", [x[:, :, :past] for x in from_cache(caches.self_attention_cache)])
        return {"ids": tokens(batch, length)} | own | named("encoded", from_cache(caches.cross_attention_cache))

    feeds = [feed(1, 32, 1), feed(1, 0, 4), feed(2, 5, 3)]
    return from_pytorch(file_name("whisper_decoder", seeded), Traced(model, step), feeds, decoder_axes(feeds[0]))


def piper(seeded: bool) -> Trained:
    """It is published as ONNX alone, so ONNX Runtime is its source. Its own predictions decide its output's length."""
    path = Path(hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"))
    session = onnxruntime_session(path, torch.get_num_threads())
    hello_world = [20, 59, 24, 120, 27, 100, 3, 35, 120, 62, 122, 24, 17, 4]

    def feed_of(lengths: list[int], slowness: float) -> Arrays:
        ids = np.zeros((len(lengths), 2 * max(lengths) + 3), np.int64)
        for row, length in zip(ids, lengths, strict=True):
            # Between a start and an end, and with a blank after each.
            row[: 2 * length + 3 : 2] = [1, *np.resize(hello_world, length), 2]
        scales = np.array([0, slowness, 0], np.float32)  # The first and last scale the noise.
        return {"input": ids, "input_lengths": 2 * np.array(lengths) + 3, "scales": scales}

    feeds = [feed_of([28], 1.0), feed_of([6], 1.3), feed_of([14, 6], 0.8)]
    return Trained(path, [(feed, session.run(None, feed)) for feed in feeds])


MODELS = {make.__name__: make for make in (detr, wav2vec2, gpt2, gpt2_loop, whisper_encoder, whisper_decoder, piper)}
