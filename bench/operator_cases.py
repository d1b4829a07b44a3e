"""Every family of operators, as one-node models at three scales."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
import torchvision
from numpy.typing import NDArray
from torch.nn import functional

RANDOM = np.random.default_rng(0)


@dataclass(frozen=True)
class Scale:
    """Matrices are `rows` by `width`, and images have `channels` of `side` by `side`."""

    rows: int
    width: int
    batch: int
    channels: int
    side: int


SCALES = {
    "tiny": Scale(4, 16, 1, 8, 8),
    "usual": Scale(256, 768, 1, 64, 56),
    "large": Scale(2560, 768, 10, 64, 56),
}


@dataclass(frozen=True)
class Case:
    name: str
    operator: str
    """With its attributes, in ONNX's text form. It takes the inputs and then the constants; None skips an operand."""
    pytorch: Callable[..., Any]
    """The same work, on the same operands."""
    inputs: list[NDArray[Any]]
    constants: list[Any] = field(default_factory=list)
    results: int = 1


def normal(*shape: int) -> NDArray[Any]:
    return RANDOM.standard_normal(shape, np.float32)


def weights(*shape: int) -> NDArray[Any]:
    return np.asarray(normal(*shape) / math.sqrt(math.prod(shape[1:])))


def below(limit: int, *shape: int) -> NDArray[Any]:
    return RANDOM.integers(0, limit, shape)


def boxes(count: int, side: float) -> NDArray[Any]:
    corners = RANDOM.uniform(0, 0.85 * side, (count, 2))
    return np.concatenate([corners, corners + RANDOM.uniform(0.01, 0.15, (count, 2)) * side], 1).astype(np.float32)


def elementwise(scale: Scale) -> Iterator[Case]:
    x, y = normal(scale.rows, scale.width), normal(scale.rows, scale.width)
    positive, mask = np.abs(x) + 1, x > 0
    whole, divisors = below(1000, *x.shape), below(9, *x.shape) + 1
    unary: dict[str, Callable[..., Any]] = {
        "Relu": torch.relu,
        "Sigmoid": torch.sigmoid,
        "Tanh": torch.tanh,
        "Gelu": functional.gelu,
        "Erf": torch.erf,
        "Exp": torch.exp,
        "Sin": torch.sin,
        "Tan": torch.tan,
        "Atan": torch.atan,
        "Sinh": torch.sinh,
        "Softplus": functional.softplus,
        "Mish": functional.mish,
        "Elu": functional.elu,
        "LeakyRelu": functional.leaky_relu,
        "HardSwish": functional.hardswish,
        "Round": torch.round,
        "Sign": torch.sign,
        "IsNaN": torch.isnan,
    }
    yield from (Case(name, name, function, [x]) for name, function in unary.items())
    yield Case("Log", "Log", torch.log, [positive])
    yield Case("Sqrt", "Sqrt", torch.sqrt, [positive])
    yield Case("Add", "Add", torch.add, [x, y])
    yield Case("Add, a row", "Add", torch.add, [x], [y[0]])
    yield Case("Mul, a column", "Mul", torch.mul, [x, y[:, :1].copy()])
    yield Case("Mul, rows of 3", "Mul", torch.mul, [normal(x.size // 3, 3)], [normal(3)])
    yield Case("Pow", "Pow", torch.pow, [positive, y])
    yield Case("Pow, by 1.5", "Pow", torch.pow, [positive], [np.float32(1.5)])
    yield Case("Mod, f32", "Mod<fmod=1>", torch.fmod, [x, positive])
    yield Case("Less", "Less", torch.lt, [x, y])
    yield Case("And", "And", torch.logical_and, [mask, y > 0])
    yield Case("Where", "Where", torch.where, [mask, x, y])
    yield Case("Add, i64", "Add", torch.add, [whole, divisors])
    yield Case("Mul, i32", "Mul", torch.mul, [whole.astype(np.int32), divisors.astype(np.int32)])
    yield Case("Div, i64 by 7", "Div", torch.floor_divide, [whole], [7])
    yield Case("Mod, i64", "Mod", torch.remainder, [whole, divisors])
    yield Case("Mul, f64", "Mul", torch.mul, [x.astype(np.float64), y.astype(np.float64)])
    yield Case("Exp, f64", "Exp", torch.exp, [x.astype(np.float64)])
    yield Case("Add, f16", "Add", torch.add, [x.astype(np.float16), y.astype(np.float16)])
    yield Case("Cast, f32 to i32", "Cast<to=6>", torch.Tensor.int, [x * 100])
    yield Case("Cast, f32 to i64", "Cast<to=7>", torch.Tensor.long, [x * 100])
    yield Case("Cast, f32 to f16", "Cast<to=10>", torch.Tensor.half, [x])
    yield Case("Cast, i64 to f32", "Cast<to=1>", torch.Tensor.float, [whole])
    yield Case("Cast, u8 to f32", "Cast<to=1>", torch.Tensor.float, [whole.astype(np.uint8)])
    yield Case("Cast, bool to f32", "Cast<to=1>", torch.Tensor.float, [mask])
    levels = [np.float32(0.03125), np.int8(3)]
    yield Case(
        "QuantizeLinear", "QuantizeLinear", lambda x, s, z: ((x / s).round() + z).clamp(-128, 127).char(), [x], levels
    )
    yield Case("DequantizeLinear", "DequantizeLinear", lambda x, s, z: (x - z) * s, [(x * 9).astype(np.int8)], levels)
    yield Case("RandomUniformLike", "RandomUniformLike", torch.rand_like, [x])
    yield Case("RandomNormalLike", "RandomNormalLike", torch.randn_like, [x])


def reductions(scale: Scale) -> Iterator[Case]:
    x, image = normal(scale.rows, scale.width), normal(scale.batch, scale.channels, scale.side, scale.side)
    row, channel = normal(scale.width), normal(scale.channels)
    yield Case("ReduceSum, rows", "ReduceSum", lambda x, _: x.sum(1, True), [x], [[1]])
    yield Case("ReduceSum, columns", "ReduceSum", lambda x, _: x.sum(0, True), [x], [[0]])
    yield Case("ReduceSum, rows of 4", "ReduceSum", lambda x, _: x.sum(1, True), [x.reshape(-1, 4)], [[1]])
    yield Case("ReduceSum, i64", "ReduceSum", lambda x, _: x.sum(1, True), [below(9, *x.shape)], [[1]])
    yield Case("ReduceMax, all", "ReduceMax", lambda x: x.amax((0, 1), True), [x])
    yield Case("ReduceMean, channels", "ReduceMean", lambda x, _: x.mean(1, True), [image], [[1]])
    yield Case("ReduceL2", "ReduceL2", lambda x, _: x.norm(dim=1, keepdim=True), [x], [[1]])
    yield Case("ReduceLogSumExp", "ReduceLogSumExp", lambda x, _: x.logsumexp(1, True), [x], [[1]])
    yield Case("ArgMax, rows", "ArgMax<axis=1>", lambda x: x.argmax(1, True), [x])
    yield Case("ArgMax, channels", "ArgMax<axis=1>", lambda x: x.argmax(1, True), [image])
    yield Case("CumSum, rows", "CumSum", lambda x, _: x.cumsum(1), [x], [1])
    yield Case("CumSum, columns", "CumSum", lambda x, _: x.cumsum(0), [x], [0])
    yield Case("Softmax", "Softmax", lambda x: x.softmax(1), [x])
    yield Case("Softmax, rows of 2", "Softmax", lambda x: x.softmax(1), [x.reshape(-1, 2)])
    yield Case("Softmax, channels", "Softmax<axis=1>", lambda x: x.softmax(1), [image])
    yield Case("LogSoftmax", "LogSoftmax", lambda x: x.log_softmax(1), [x])
    norms: dict[str, tuple[Callable[..., Any], NDArray[Any], list[Any]]] = {
        "LayerNormalization": (lambda x, w, b: functional.layer_norm(x, w.shape, w, b), x, [row, row]),
        "RMSNormalization": (lambda x, w: functional.rms_norm(x, w.shape, w, 1e-5), x, [row]),
        "InstanceNormalization": (lambda x, w, b: functional.instance_norm(x, None, None, w, b), image, [channel] * 2),
        "GroupNormalization<num_groups=4>": (lambda x, w, b: functional.group_norm(x, 4, w, b), image, [channel] * 2),
        "BatchNormalization": (
            lambda x, w, b, mean, variance: functional.batch_norm(x, mean, variance, w, b),
            image,
            [channel, channel, channel, channel**2 + 1],
        ),
        "LRN<size=5>": (lambda x: functional.local_response_norm(x, 5), image, []),
    }
    for operator, (function, operand, constants) in norms.items():
        yield Case(operator.split("<")[0], operator, function, [operand], constants)


def products(scale: Scale) -> Iterator[Case]:
    x, w = normal(scale.rows, scale.width), weights(scale.width, scale.width)
    heads = normal(scale.batch, 12, scale.rows // scale.batch, scale.width // 12)
    yield Case("MatMul", "MatMul", torch.matmul, [x], [w])
    yield Case("MatMul, one row", "MatMul", torch.matmul, [x[:1]], [weights(scale.width, 3 * scale.rows)])
    yield Case("MatMul, one column", "MatMul", torch.matmul, [x], [w[:, :1]])
    yield Case("MatMul, two inputs", "MatMul", torch.matmul, [x, w])
    yield Case("MatMul, batched", "MatMul", torch.matmul, [heads, heads.swapaxes(2, 3).copy()])
    yield Case("MatMul, 4 by 4", "MatMul", torch.matmul, [normal(scale.rows * 16, 4, 4)] * 2)
    yield Case("MatMul, f64", "MatMul", torch.matmul, [x.astype(np.float64)], [w.astype(np.float64)])
    yield Case(
        "MatMul, i32",
        "MatMul",
        lambda a, b: (a.double() @ b.double()).int(),
        [(x * 9).astype(np.int32)],
        [(w * 99).astype(np.int32)],
    )
    yield Case("Gemm", "Gemm<transB=1>", functional.linear, [x], [w, w[0]])
    equation = "bhqd,bhkd->bhqk"
    yield Case("Einsum", f'Einsum<equation="{equation}">', lambda a, b: torch.einsum(equation, a, b), [heads] * 2)
    attend = functional.scaled_dot_product_attention
    yield Case("Attention", "Attention", attend, [heads] * 3)
    yield Case("Attention, causal", "Attention<is_causal=1>", partial(attend, is_causal=True), [heads] * 3)
    yield Case("Attention, one query", "Attention", attend, [heads[:, :, :1].copy(), heads, heads])

    hidden = scale.width // 4
    steps = normal(scale.side, scale.batch, hidden)
    for name, gates, run in (("LSTM", 4, torch.lstm), ("GRU", 3, torch.gru)):

        def recur(x: torch.Tensor, w: torch.Tensor, r: torch.Tensor, run: Any = run) -> Any:
            state = x.new_zeros(1, *x.shape[1:])
            return run(
                x, (state, state) if run is torch.lstm else state, (w[0], r[0]), False, 1, 0, False, False, False
            )

        matrices = [weights(gates * hidden, hidden)[None]] * 2
        yield Case(name, f"{name}<hidden_size={hidden}>", recur, [steps], matrices)


def images(scale: Scale) -> Iterator[Case]:
    batch, channels, side = scale.batch, scale.channels, scale.side
    x, photo = normal(batch, channels, side, side), normal(batch, 3, 4 * side, 4 * side)
    signal, volume = x.reshape(batch, channels, -1), x.reshape(batch, channels // 4, 4, side, side)
    plane = photo[:, :1].copy()

    def convolution(name: str, x: NDArray[Any], filters: int, taps: int, stride: int = 1, groups: int = 1) -> Case:
        rank = x.ndim - 2
        run = getattr(functional, f"conv{rank}d")
        return Case(
            f"Conv, {name}",
            f"Conv<pads={[taps // 2] * 2 * rank}, strides={[stride] * rank}, group={groups}>",
            lambda x, w: run(x, w, None, stride, taps // 2, 1, groups),
            [x],
            [weights(filters, x.shape[1] // groups, *[taps] * rank)],
        )

    yield convolution("1x1", x, channels, 1)
    yield convolution("3x3", x, channels, 3)
    yield convolution("3x3 by 2", x, channels, 3, stride=2)
    yield convolution("7x7 on 3 channels", photo, channels, 7, stride=2)
    yield convolution("3x3 to 3 channels", x, 3, 3)
    yield convolution("5x5 on 1 channel", plane, 1, 5)
    yield convolution("4 groups", x, channels, 3, groups=4)
    yield convolution("depthwise", x, channels, 3, groups=channels)
    yield convolution("depthwise on 3 channels", photo, 3, 5, groups=3)
    yield convolution("1-D", signal, channels, 7)
    yield convolution("3-D", volume, channels // 4, 3)
    yield Case(
        "ConvTranspose",
        "ConvTranspose<strides=[2,2], pads=[1,1,1,1]>",
        lambda x, w: functional.conv_transpose2d(x, w, None, 2, 1),
        [x],
        [weights(channels, channels // 2, 4, 4)],
    )
    window = "kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]"
    yield Case("MaxPool", f"MaxPool<{window}>", lambda x: functional.max_pool2d(x, 3, 2, 1), [x])
    yield Case("MaxPool, 1 channel", f"MaxPool<{window}>", lambda x: functional.max_pool2d(x, 3, 2, 1), [plane])
    yield Case(
        "MaxPool with indices",
        "MaxPool<kernel_shape=[2,2], strides=[2,2]>",
        lambda x: functional.max_pool2d(x, 2, return_indices=True),
        [x],
        results=2,
    )
    yield Case("AveragePool", f"AveragePool<{window}>", lambda x: functional.avg_pool2d(x, 3, 2, 1, False, False), [x])
    yield Case("GlobalAveragePool", "GlobalAveragePool", lambda x: x.mean((2, 3), True), [x])

    def resize(name: str, x: NDArray[Any], mode: str, factor: float, antialias: bool = False) -> Case:
        own = {"nearest": "nearest-exact", "linear": "bilinear", "cubic": "bicubic"}[mode]
        return Case(
            f"Resize, {name}",
            f'Resize<mode="{mode}", antialias={int(antialias)}>',
            lambda x, *_: functional.interpolate(x, scale_factor=factor, mode=own, antialias=antialias),
            [x],
            [None, np.array([1, 1, factor, factor], np.float32)],
        )

    yield resize("nearest", x, "nearest", 2)
    yield resize("linear", x, "linear", 2)
    yield resize("cubic", photo, "cubic", 1.5)
    yield resize("antialiased", photo, "linear", 0.25, antialias=True)
    grid = normal(batch, side, side, 2) / 2
    yield Case(
        "GridSample", "GridSample", lambda x, grid: functional.grid_sample(x, grid, align_corners=False), [x, grid]
    )
    yield Case(
        "DeformConv",
        "DeformConv<pads=[1,1,1,1]>",
        lambda x, w, offsets: torchvision.ops.deform_conv2d(x, offsets, w, padding=1),
        [x, weights(channels, channels, 3, 3), normal(batch, 18, side, side)],
    )
    yield Case(
        "RoiAlign",
        "RoiAlign<output_height=7, output_width=7, sampling_ratio=2>",
        lambda x, boxes, at: torchvision.ops.roi_align(x, torch.cat([at[:, None], boxes], 1), 7, 1, 2, True),
        [x, boxes(scale.rows, side), below(batch, scale.rows)],
    )
    yield Case("DepthToSpace", 'DepthToSpace<blocksize=2, mode="CRD">', lambda x: functional.pixel_shuffle(x, 2), [x])
    for mode in ("constant", "reflect"):
        padded = lambda x, _, mode=mode: functional.pad(x, [2] * 4, mode)  # noqa: E731
        yield Case(f"Pad, {mode}", f'Pad<mode="{mode}">', padded, [x], [[0, 0, 2, 2] * 2])


def movement(scale: Scale) -> Iterator[Case]:
    rows, width = scale.rows, scale.width
    x, pixels = normal(rows, width), normal(scale.batch, 4 * scale.side, 4 * scale.side, 3)

    def transpose(name: str, x: NDArray[Any], *order: int) -> Case:
        return Case(
            f"Transpose, {name}", f"Transpose<perm={list(order)}>", lambda x: x.permute(order).contiguous(), [x]
        )

    yield transpose("a matrix", x, 1, 0)
    yield transpose("heads", x.reshape(scale.batch, -1, 4, width // 4), 0, 2, 1, 3)
    yield transpose("a photo", pixels, 0, 3, 1, 2)
    yield transpose("a photo of bytes", (pixels * 9).astype(np.int8), 0, 3, 1, 2)
    yield Case("Reshape", "Reshape", lambda x, _: x.reshape(-1, 4).clone(), [x], [[-1, 4]])
    yield Case("Concat", "Concat<axis=1>", lambda *parts: torch.cat(parts, 1), [x, x])
    yield Case("Concat, rows of 2", "Concat<axis=1>", lambda *parts: torch.cat(parts, 1), [x.reshape(-1, 2)] * 2)
    yield Case(
        "Split", "Split<axis=1, num_outputs=2>", lambda x: [half.contiguous() for half in x.chunk(2, 1)], [x], results=2
    )
    yield Case("Slice, by 2", "Slice", lambda x, *_: x[:, ::2].contiguous(), [x], [[0], [width], [1], [2]])
    yield Case("Expand", "Expand", lambda x, _: x.expand(-1, width).contiguous(), [x[:, :1].copy()], [[1, width]])
    yield Case("Tile", "Tile", lambda x, _: x.repeat(2, 2), [x], [[2, 2]])
    yield Case("Trilu", "Trilu", torch.triu, [x])
    yield Case("Gather, rows", "Gather", lambda x, at: x[at], [x, below(rows, rows)])
    yield Case("Gather, columns", "Gather<axis=1>", lambda x, at: x[:, at], [x, below(width, width)])
    yield Case(
        "GatherElements", "GatherElements<axis=1>", lambda x, at: x.gather(1, at), [x, below(width, rows, width)]
    )
    pairs = np.stack([below(rows, x.size // 8), below(width, x.size // 8)], 1)
    yield Case("GatherND", "GatherND", lambda x, at: x[at[:, 0], at[:, 1]], [x, pairs])
    shuffled = np.argsort(x, 1)
    yield Case("ScatterElements", "ScatterElements<axis=1>", lambda x, at, u: x.scatter(1, at, u), [x, shuffled, x])
    yield Case(
        "ScatterND, adding rows",
        'ScatterND<reduction="add">',
        lambda x, at, updates: x.index_add(0, at[:, 0], updates),
        [x, below(rows, rows, 1), x],
    )
    yield Case(
        "OneHot",
        "OneHot",
        lambda at, *_: functional.one_hot(at, width).float(),
        [below(width, rows)],
        [width, np.array([0, 1], np.float32)],
    )


def selection(scale: Scale) -> Iterator[Case]:
    x = normal(scale.rows, scale.width)

    def top(name: str, x: NDArray[Any], count: int) -> Case:
        return Case(f"TopK, {name}", "TopK", lambda x, _: x.topk(count), [x], [[count]], results=2)

    def suppress(name: str, scores: NDArray[Any]) -> Case:
        def run(boxes: torch.Tensor, scores: torch.Tensor, *_: Any) -> Any:
            classes, places = (scores[0] > 0.25).nonzero(as_tuple=True)
            return torchvision.ops.batched_nms(boxes[0, places], scores[0, classes, places], classes, 0.5)

        limits = [[scores.size], np.float32(0.5), np.float32(0.25)]
        return Case(
            f"NonMaxSuppression, {name}", "NonMaxSuppression", run, [boxes(scores.shape[2], 640)[None], scores], limits
        )

    yield top("4 of each row", x, 4)
    yield top("50 of all", x.reshape(1, -1), 50)
    yield top("all of each row", x, scale.width)
    yield suppress("1 class", normal(1, 1, 4 * scale.rows) + 5)
    yield suppress("80 classes", normal(1, 80, 32 * scale.rows) / 11)
    yield Case("NonZero", "NonZero", lambda x: x.nonzero().T, [x > 0])
    yield Case("Compress", "Compress<axis=0>", lambda x, mask: x[mask], [x, x[:, 0] > 0])
    yield Case("Unique", "Unique", torch.unique, [below(x.size // 20, x.size)])


def signals(scale: Scale) -> Iterator[Case]:
    audio = normal(1, 2048 + scale.rows * scale.width // 4, 1)
    for frame, step in ((400, 160), (2048, 512)):

        def transform(x: torch.Tensor, _: Any, window: torch.Tensor, step: int = step) -> Any:
            return torch.stft(x[..., 0], len(window), step, window=window, center=False, return_complex=True)

        yield Case(f"STFT, frames of {frame}", "STFT", transform, [audio], [step, normal(frame)])
    lines = normal(scale.rows, 4 * scale.channels, 2)
    yield Case("DFT", "DFT", lambda x: torch.fft.fft(torch.view_as_complex(x)), [lines])


def cases(scale: Scale) -> Iterator[Case]:
    for family in (elementwise, reductions, products, images, movement, selection, signals):
        yield from family(scale)
