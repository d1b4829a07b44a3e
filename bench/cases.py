"""What is timed, and the rows that a run reports."""

from dataclasses import dataclass

from bench.networks import NETWORKS, Network, Shape

ENGINE = "tensorkiln"


@dataclass(frozen=True)
class Case:
    suite: str
    model: str
    batch: int
    size: int
    variant: str = ""

    @property
    def name(self) -> str:
        return f"{self.model} {self.batch}x{self.size}"

    @property
    def network(self) -> Network:
        return NETWORKS[self.model + self.variant]

    @property
    def shape(self) -> Shape:
        return (self.batch, *(self.size for _ in self.network.shapes[0][1:]))


@dataclass
class Row:
    """One contestant on one case. A row with no time says why in `failure`."""

    case: str
    suite: str
    engine: str
    device: str
    precision: str
    ms: float | None = None
    best_ms: float | None = None
    build_s: float | None = None
    error: float | None = None
    bound: float | None = None
    failure: str | None = None

    @property
    def correct(self) -> bool:
        return self.error is not None and self.bound is not None and self.error <= self.bound


CASES = {
    "cuda": (
        Case("latency", "bert", 1, 128),
        Case("latency", "minilm", 1, 32),
        Case("latency", "vit", 1, 224),
        Case("latency", "resnet50", 1, 224),
        Case("throughput", "bert", 8, 128),
        Case("throughput", "bert", 32, 384),
        Case("throughput", "resnet50", 128, 224),
        Case("throughput", "mobilenetv2", 64, 224),
        Case("throughput", "unet3d", 1, 128),
        Case("padded", "classifier", 32, 384),
    ),
    "cpu": (
        Case("cpu", "bert", 1, 16),
        Case("cpu", "bert", 1, 128),
        Case("cpu", "minilm", 1, 16),
        Case("cpu", "minilm", 8, 128),
        Case("cpu", "resnet50", 1, 224),
        Case("cpu", "mobilenetv2", 1, 224),
        Case("cpu", "vit", 1, 224),
        Case("cpu", "unet3d", 1, 64, variant="_narrow"),
    ),
}
