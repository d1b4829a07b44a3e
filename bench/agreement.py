"""How well trained networks stand low precision: `python -m bench.agreement [--device cuda] [NAME...]`."""

import argparse
import importlib.util
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import timm
import torch
import transformers
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn
from torchvision.transforms import v2

import tensorkiln
from bench.export import OUTPUT, exported
from bench.networks import Grid, Network, Tokens

Sample = dict[str, NDArray[Any]]

PHOTOGRAPHS = {
    "skimage": [
        "data/astronaut.png",
        "data/chelsea.png",
        "data/coffee.png",
        "data/motorcycle_left.png",
        "data/rocket.jpg",
    ],
    "sklearn": ["datasets/images/china.jpg", "datasets/images/flower.jpg"],
}


def photographs() -> list[Image.Image]:
    specs = {package: importlib.util.find_spec(package) for package in PHOTOGRAPHS}
    folders = {package: Path(spec.origin).parent for package, spec in specs.items() if spec and spec.origin}
    if len(folders) < len(specs):
        raise SystemExit("The photographs come from scikit-image and scikit-learn. Install both")
    return [Image.open(folders[package] / name).convert("RGB") for package in folders for name in PHOTOGRAPHS[package]]


def crops(count: int, seed: int) -> Iterator[Sample]:
    """Batches with one random crop of each photograph."""
    torch.manual_seed(seed)
    steps = [v2.RandomResizedCrop(224, scale=(0.2, 1)), v2.RandomHorizontalFlip(), v2.ToImage()]
    scaling = [v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]
    crop, sources = v2.Compose(steps + scaling), photographs()
    for _ in range(0, count, len(sources)):
        yield {"x": torch.stack([crop(source) for source in sources]).numpy()}


def sentences(model: str, part: slice) -> Iterator[Sample]:
    """Padded batches of 16 sentences from Python's manual."""
    found = re.findall(r"(?<=\. )[A-Z][A-Za-z, ]{40,200}\.", " ".join(" ".join(topics.values()).split()))
    chosen, tokenizer = list(dict.fromkeys(found))[part], transformers.AutoTokenizer.from_pretrained(model)
    for first in range(0, len(chosen), 16):
        tokens = tokenizer(chosen[first : first + 16], padding=True, return_tensors="np")
        yield {name: tokens[name] for name in ("input_ids", "attention_mask")}


class Embedder(nn.Module):
    """The mean of an encoder's states over the tokens that are not padding."""

    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        states = self.encoder(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        weights = attention_mask[..., None].float()
        return (states * weights).sum(1) / weights.sum(1)  # type: ignore[no-any-return]


def same_class(given: NDArray[Any], wanted: NDArray[Any]) -> float:
    return float(np.mean(given.argmax(1) == wanted.argmax(1)))


def cosine(given: NDArray[Any], wanted: NDArray[Any]) -> float:
    return float(np.mean((given * wanted).sum(1) / np.linalg.norm(given, axis=1) / np.linalg.norm(wanted, axis=1)))


@dataclass(frozen=True)
class Task:
    network: Network
    precisions: Sequence[str]
    calibration: Callable[[], Iterator[Sample]]
    test: Callable[[], Iterator[Sample]]
    measure: Callable[[NDArray[Any], NDArray[Any]], float]


def text_task(name: str, model: str, loader: Any, precisions: Sequence[str], count: int) -> Task:
    network = Network(name, lambda: Embedder(loader.from_pretrained(model)), Tokens(), ((2, 16), (3, 9)))
    first, later = slice(64), slice(64, 64 + count)
    return Task(network, precisions, lambda: sentences(model, first), lambda: sentences(model, later), cosine)


TASKS = {
    "resnet50": Task(
        Network(
            "trained_resnet50", lambda: timm.create_model("resnet50.a1_in1k", pretrained=True), Grid(), ((2, 224, 224),)
        ),
        ["int8"],
        lambda: crops(63, seed=0),
        lambda: crops(504, seed=1),
        same_class,
    ),
    "minilm": text_task(
        "trained_minilm", "sentence-transformers/all-MiniLM-L6-v2", transformers.AutoModel, ["int8", "fp8"], 256
    ),
    "t5": text_task("trained_flan_t5", "google/flan-t5-small", transformers.T5EncoderModel, ["fp16"], 32),
}


def outputs(engine: tensorkiln.Engine, samples: Sequence[Sample]) -> NDArray[Any]:
    return np.concatenate([engine.run(sample)[OUTPUT] for sample in samples])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.agreement", description=__doc__)
    parser.add_argument("names", nargs="*", default=list(TASKS), help="any of: %(default)s")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--calibration", nargs="+", default=["minmax"], help="methods to compare")
    arguments = parser.parse_args()
    logging.basicConfig()
    for name in arguments.names:
        task = TASKS[name]
        path, test = exported(task.network, task.network.build(), "script"), list(task.test())
        wanted = outputs(tensorkiln.compile(path, arguments.device), test)
        for precision in task.precisions:
            for method in arguments.calibration if precision == "int8" else [None]:
                if precision == "fp8" and arguments.device == "cpu":
                    continue
                engine = tensorkiln.compile(
                    path, arguments.device, precision, samples=task.calibration(), calibration=method
                )
                given = outputs(engine, test)
                error = np.linalg.norm(given - wanted) / np.linalg.norm(wanted)
                score = f"{task.measure.__name__} {task.measure(given, wanted):.4f} over {len(wanted)}"
                print(f"{name} {precision} {method or ''}: {score}, relative error {error:.2g}", flush=True)


if __name__ == "__main__":
    main()
