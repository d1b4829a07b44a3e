"""What is timed, and the rows that a run reports."""

from dataclasses import dataclass

from bench.networks import NETWORKS, Network, Shape

ENGINE = "tensorkiln"


@dataclass(frozen=True)
class Case:
    suite: str
    network: Network
    batch: int
    size: int

    @property
    def name(self) -> str:
        return f"{self.network.name} {self.batch}x{self.size}"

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
    warm_build_s: float | None = None
    device_mb: int | None = None
    weights_mb: int | None = None
    error: float | None = None
    bound: float | None = None
    failure: str | None = None

    @property
    def correct(self) -> bool:
        return self.error is not None and self.bound is not None and self.error <= self.bound


CASES = {
    "cuda": (
        Case("latency", NETWORKS["bert"], 1, 128),
        Case("latency", NETWORKS["minilm"], 1, 32),
        Case("latency", NETWORKS["vit"], 1, 224),
        Case("latency", NETWORKS["resnet50"], 1, 224),
        Case("throughput", NETWORKS["bert"], 8, 128),
        Case("throughput", NETWORKS["bert"], 32, 384),
        Case("throughput", NETWORKS["resnet50"], 128, 224),
        Case("throughput", NETWORKS["mobilenetv2"], 64, 224),
        Case("throughput", NETWORKS["unet3d"], 1, 128),
        Case("padded", NETWORKS["classifier"], 32, 384),
    ),
    "cpu": (
        Case("cpu", NETWORKS["bert"], 1, 16),
        Case("cpu", NETWORKS["bert"], 1, 128),
        Case("cpu", NETWORKS["minilm"], 1, 16),
        Case("cpu", NETWORKS["minilm"], 8, 128),
        Case("cpu", NETWORKS["resnet50"], 1, 224),
        Case("cpu", NETWORKS["mobilenetv2"], 1, 224),
        Case("cpu", NETWORKS["vit"], 1, 224),
        Case("cpu", NETWORKS["unet3d_narrow"], 1, 64),
        Case("padded", NETWORKS["classifier"], 8, 128),
    ),
}
