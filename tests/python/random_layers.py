"""The layers of random models. Each takes the draft `g`, a float value and the values so far, and gives another."""

import contextlib

import numpy as np
from onnx import TensorProto
from random_models import Unsuitable, need

LAYERS = []


def layer(function):
    LAYERS.append(function)
    return function


def first_input(g):
    rank = g.pick(1, 2, 3, 3, 3, 4, 4, 4, 4, 5)
    channels = 1 if rank > 3 or g.chance(0.3) else rank - 1
    other = [g.symbol() if g.chance(0.6) else g.pick(1, 4, 5, 8) for _ in range(rank)]
    return g.input([g.pick(*g.widths) if axis == channels else other[axis] for axis in range(rank)])


def any_axis(g, x):
    need(x.rank > 0)
    return int(g.random.integers(-x.rank, x.rank))


def size_of(g, x, axis):
    return g("Gather", g("Shape", x), [axis])


def reshape(g, x, *sizes):
    parts = [[size] if isinstance(size, int) else size for size in sizes]
    return g("Reshape", x, g("Concat", *parts, axis=0), allowzero=1)


def partner(g, x, values):
    """Something that broadcasts against x."""
    axes = range(g.random.integers(x.rank + 1) if g.chance() else 0, x.rank)
    kind = g.pick("earlier", "earlier", "weight", "input", "scalar")
    if kind == "earlier":
        return g.pick(*[y for y in values if y.sample.shape == x.sample.shape] or values, g.pick(*values))
    if kind == "input":
        return g.input([x.sizes(axis) if g.chance(0.7) else 1 for axis in axes])
    return g.weight(*[(g.chance(0.6) and x.fixed(axis)) or 1 for axis in axes if kind == "weight"])


def mask(g, x):
    sizes = [x.sizes(axis) if g.chance(0.7) else 1 for axis in range(x.rank)]
    return g("Greater", x if x.exact and g.chance() else g.input(sizes), g.pick(0.0, -1.0))


def indices(g, x, axis, sizes):
    bounds = x.sizes(axis)
    need(all(bounds[feed] > 0 for feed in g.feeds))
    return g.input(sizes, lambda shape, feed: g.random.integers(-bounds[feed], bounds[feed], shape))


@layer
def activation(g, x, values=()):
    op = g.pick(
        "Relu", "Relu", "Sigmoid", "Tanh", "Gelu", "HardSwish", "LeakyRelu", "Abs", "Neg", "Clip", "silu", "erf", "rare"
    )
    if op == "rare":
        return g(g.pick("Elu", "Celu", "HardSigmoid", "LeakyRelu"), x, alpha=g.pick(0.25, 1.0, 1.5))
    if op == "silu":
        return g("Mul", x, g("Sigmoid", x))
    if op == "erf":
        return g("Mul", g("Mul", x, g("Add", g("Erf", g("Div", x, 2**0.5)), 1.0)), 0.5)
    return g(op, x, 0.0, 1.5) if op == "Clip" else g(op, x)


@layer
def arithmetic(g, x, values):
    op, y = g.pick("Add", "Add", "Mul", "Sub", "Max", "Div", "Where"), partner(g, x, values)
    if op == "Div":
        return g(op, x, g("Add", g("Abs", y), 0.5))
    return g(op, *([mask(g, x)] if op == "Where" else []), *g.pick((x, y), (y, x)))


def epilogue(g, y, values):
    y = arithmetic(g, y, [*values, y]) if g.chance(0.4) else y
    return activation(g, y) if g.chance() else y


def window(g, x):
    need(3 <= x.rank <= 5)
    taps = [g.pick(1, 2, 3, 3, 5) for _ in range(x.rank - 2)] if g.chance(0.3) else [g.pick(1, 3, 3)] * (x.rank - 2)
    pads = [int(g.random.integers(tap)) for tap in taps * 2] if g.chance(0.3) else [tap // 2 for tap in taps * 2]
    return {"kernel_shape": taps, "pads": pads, "strides": [g.pick(1, 1, 1, 2, 3) for _ in taps]}


@layer
def convolution(g, x, values):
    shape = window(g, x)
    need(channels := x.fixed(1))
    groups = g.pick(1, 1, 1, channels, 2 - channels % 2)
    width = g.pick(*g.widths) if groups == 1 else g.pick(1, 1, 2, 4)
    transposed = g.chance(0.2)
    sizes = (channels, width) if transposed else (width * groups, channels // groups)
    taps = shape["kernel_shape"]
    filters = g.weight(*sizes, *taps, depth=channels // groups * np.prod(taps))
    bias = [g.weight(width * groups)] if g.chance() else []
    dilations = [g.pick(1, 1, 1, 2) for _ in taps]
    y = g("ConvTranspose" if transposed else "Conv", x, filters, *bias, group=groups, dilations=dilations, **shape)
    if g.chance(0.3):
        scale, shift, mean, deviation = (g.weight(width * groups) for _ in range(4))
        y = g("BatchNormalization", y, scale, shift, mean, g.constant(deviation.sample**2 + 0.5, False))
    return epilogue(g, y, values)


@layer
def pool(g, x, values):
    shape = window(g, x)
    # Runtimes differ over a window that is larger than the padded input.
    for axis, tap in enumerate(shape["kernel_shape"]):
        padding = sum(shape["pads"][axis :: x.rank - 2])
        need(all(x.sizes(axis + 2)[feed] + padding >= tap for feed in g.feeds))
    if g.chance():
        return g("MaxPool", x, ceil_mode=g.pick(0, 1), **shape)
    return g("AveragePool", x, count_include_pad=g.pick(0, 1), **shape)


@layer
def resize(g, x, values):
    need(x.rank == 4)
    scales = np.array([1, 1, g.pick(1, 2, 2, 0.5), g.pick(2, 2, 4)], np.float32)
    return g("Resize", x, np.zeros(0, np.float32), scales, mode=g.pick("nearest", "linear"))


def project(g, x, width):
    need(x.rank > 0)
    y = g("MatMul", x, g.weight(x.fixed(-1), width, depth=x.fixed(-1)))
    return g("Add", y, g.weight(width)) if g.chance() else y


@layer
def dense(g, x, values):
    return epilogue(g, project(g, x, g.pick(*g.widths)), values)


@layer
def product(g, x, values):
    need(x.rank >= 2)
    batch = [x.sizes(axis) if g.chance(0.7) else 1 for axis in range(x.rank - 2)]
    y = g.input([*batch, g.pick(g.symbol(), *g.widths), x.sizes(-1)]) if g.chance() else x
    left, right = g.pick((x, y), (y, x))
    swapped = g("Transpose", right, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
    return epilogue(g, g("Mul", g("MatMul", left, swapped), 0.25), values)


@layer
def attention(g, x, values):
    need(x.rank >= 2)
    if x.rank != 3:
        length = g("ReduceProd", g("Shape", x, start=1, end=-1))
        x = reshape(g, x, size_of(g, x, 0), length, size_of(g, x, -1))
    heads, depth = g.pick(1, 2, 3), g.pick(4, 8, 16, 20, 32, 64)
    memory = g.input([x.sizes(0), g.symbol(), 8]) if g.chance(0.3) else x

    def split(source, perm):
        parts = reshape(
            g, project(g, source, heads * depth), size_of(g, source, 0), size_of(g, source, 1), heads, depth
        )
        return g("Transpose", parts, perm=perm)

    query, key, value = split(x, [0, 2, 1, 3]), split(memory, [0, 2, 3, 1]), split(memory, [0, 2, 1, 3])
    scaling = g.pick("scores", "query", "both")
    query = query if scaling == "scores" else g("Mul", query, depth ** (-0.5 if scaling == "query" else -0.25))
    scores = g("MatMul", query, g("Mul", key, depth**-0.25) if scaling == "both" else key)
    scores = g("Div", scores, depth**0.5) if scaling == "scores" else scores
    masking = g.pick("none", "bias", "added", "selected", "causal")
    if masking == "bias":
        scores = g("Add", scores, partner(g, scores, [scores]))
    elif masking != "none":
        keep = mask(g, scores)
        if masking == "causal":
            rows, columns = (g("Range", 0, g("Gather", g("Shape", scores), axis), 1) for axis in (2, 3))
            keep = g("LessOrEqual", columns, g("Unsqueeze", rows, [1]))
        scores = (
            g("Add", scores, g("Where", keep, 0.0, -30.0)) if masking == "added" else g("Where", keep, scores, -30.0)
        )
    mixed = g("Transpose", g("MatMul", g("Softmax", scores), value), perm=[0, 2, 1, 3])
    return reshape(g, mixed, size_of(g, x, 0), size_of(g, x, 1), heads * depth)


@layer
def norm(g, x, values):
    axis, kind = any_axis(g, x), g.pick("Softmax", "LogSoftmax", "layer", "instance", "spelled", "spelled")
    if kind == "layer":
        return g("LayerNormalization", x, g.weight(x.fixed(-1)), g.weight(x.fixed(-1)), epsilon=0.01)
    if kind == "instance":
        need(np.prod(x.sample.shape[2:]) > 1)
        return g("InstanceNormalization", x, g.weight(x.fixed(1)), g.weight(x.fixed(1)), epsilon=0.01)
    if kind != "spelled":
        return g(kind, x, axis=axis)
    axes = g.pick([axis], g.some(x.rank))
    x = g("Sub", x, g("ReduceMean", x, axes)) if g.chance() else x
    square = g("Pow", x, 2.0) if g.chance() else g("Mul", x, x)
    return g("Div", x, g("Sqrt", g("Add", g("ReduceMean", square, axes), 0.01)))


@layer
def reduction(g, x, values):
    op = g.pick("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2", "CumSum")
    if op == "CumSum":
        return g(op, x, any_axis(g, x), exclusive=g.pick(0, 1), reverse=g.pick(0, 1))
    y = g(op, x, g.pick([any_axis(g, x) % x.rank], g.some(x.rank)), keepdims=g.pick(0, 1, 1))
    return g("Sub", x, y) if y.rank == x.rank and g.chance() else y


@layer
def transpose(g, x, values):
    need(x.rank > 1)
    return g("Transpose", x, perm=g.random.permutation(x.rank).tolist())


@layer
def regroup(g, x, values):
    need(x.rank > 0)
    sizes = [size_of(g, x, axis) for axis in range(x.rank)]
    axis, kind = any_axis(g, x) % x.rank, g.pick("merge", "split", "swap", "unit")
    if kind in ("merge", "swap"):
        need(axis > 0)
        pair = sizes[axis - 1 : axis + 1]
        sizes[axis - 1 : axis + 1] = [g("Mul", *pair)] if kind == "merge" else pair[::-1]
    else:
        need(x.rank < 5)
        factor = 1 if kind == "unit" else g.pick(2, 2, 3, 4)
        rest = g("Div", sizes[axis], factor)
        sizes[axis : axis + 1] = g.pick([factor, rest], [rest, factor])
    return reshape(g, x, *sizes)


@layer
def cut(g, x, values):
    axes, far = g.some(x.rank)[-2:], 2**63 - 1
    cuts = [(1, far, 1), (0, -1, 1), (0, far, 2), (1, far, 3), (-1, -far, -1), (-2, 0, -2), (0, 4, 1), (-3, far, 1)]
    starts, ends, steps = zip(*[g.pick(*cuts, (8, 16, 1), (0, far, 1000)) for _ in axes], strict=True)
    y = g("Slice", x, starts, ends, axes, steps)
    need(y.sample.size > 0 or g.chance(0.1))
    return y


@layer
def pad(g, x, values):
    axes, mode = g.some(x.rank)[-2:], g.pick("constant", "constant", "constant", "reflect", "edge", "wrap")
    amounts = [g.pick(0, 1, 1, 2, 8) if mode == "constant" else g.pick(0, 1) for _ in axes * 2]
    need(mode == "constant" or all(x.sizes(axis)[feed] > 1 for axis in axes for feed in g.feeds))
    return g("Pad", x, amounts, g.pick(0.0, 0.0, 1.5), axes, mode=mode)


@layer
def concatenate(g, x, values):
    along = any_axis(g, x) % x.rank
    fresh = [g.pick(g.symbol(), 1, 3, 8) if axis == along else x.sizes(axis) for axis in range(x.rank)]
    others = [g.pick(g.input(fresh), activation(g, x), x, g.pick(*values)) for _ in range(g.pick(1, 1, 2))]
    return g("Concat", *g.pick([x, *others], [*others, x]), axis=along)


@layer
def repeat(g, x, values):
    need(x.rank > 0)
    if g.chance():
        return g("Tile", x, [g.pick(1, 1, 2) for _ in range(x.rank)])
    return g("Expand", x, g("Shape", g.pick(*values)))


@layer
def gather(g, x, values):
    axis, kind = any_axis(g, x), g.pick("constant", "input", "elements", "table", "scatter")
    if kind == "constant":
        return g("Gather", x, g.pick(0, -1, [0], [-1, 0, 0], [1, 0], [[0, 1], [2, 3]]), axis=axis)
    if kind == "table":
        table = g.weight(11, x.fixed(-1))
        return g("Add", x, g("Gather", table, indices(g, table, 0, [x.sizes(other) for other in range(x.rank - 1)])))
    if kind == "input":
        return g("Gather", x, indices(g, x, axis, [g.pick(g.symbol(), 4) for _ in range(g.pick(0, 1, 1))]), axis=axis)
    sizes = [x.sizes(other) for other in range(x.rank)]
    sizes[axis] = g.pick(1, 3)
    if kind == "scatter":
        reduction = g.pick("none", "add", "mul", "min", "max")
        return g("ScatterElements", x, indices(g, x, axis, sizes), g.input(sizes), axis=axis, reduction=reduction)
    return g("GatherElements", x, indices(g, x, axis, sizes), axis=axis)


@layer
def discrete(g, x, values):
    need(x.exact)
    kind = g.pick("integers", "integers", "ArgMax", "Compress")
    if kind == "Compress":
        axis = any_axis(g, x)
        return g(kind, x, g("Greater", g.input([x.sizes(axis)]), -1.0), axis=axis)
    if kind == "ArgMax":
        whole = g(kind, x, axis=any_axis(g, x))
    else:
        whole = g("Cast", x, to=g.pick(TensorProto.INT8, TensorProto.INT32, TensorProto.INT64, TensorProto.BOOL))
        whole = g.pick(transpose, cut, regroup)(g, whole, values)
    y = g("Cast", whole, to=TensorProto.FLOAT)
    need(all(np.all(np.abs(arrays[0]) <= 256) for arrays in y.runs.values()))
    return y


@layer
def top_k(g, x, values):
    axis = any_axis(g, x)
    # ONNX Runtime 1.30 seems not to survive an empty axis before the sorted one.
    need(all(size > 0 for other in range(axis % x.rank + 1) for size in x.sizes(other).values()))
    count = g.pick([1], [2], size_of(g, x, axis))
    largest = g.pick(0, 1)
    if not x.exact or g.chance():
        return g("TopK", x, count, axis=axis, largest=largest, output=(0, 2))
    positions = g("TopK", x, count, axis=axis, largest=largest, output=(1, 2))
    return g("GatherElements", activation(g, x), positions, axis=axis)


@layer
def other_types(g, x, values):
    """A few operators in another type. Integers start from an input of their own, and so are exact."""
    dtype = g.pick(np.float64, np.int8, np.uint8, np.int16, np.int32, np.int32, np.uint32, np.int64, np.int64)
    sizes = [x.sizes(axis) if g.chance(0.8) else 1 for axis in range(x.rank)]
    low = 0 if np.dtype(dtype).kind == "u" else -6
    other = g.input(sizes, lambda shape, feed: g.random.integers(low, 7, shape).astype(dtype))
    y = g("Cast", x, to=TensorProto.DOUBLE) if dtype is np.float64 else other
    for _ in range(g.pick(1, 2, 4)):
        op = g.pick(
            "Add", "Sub", "Mul", "Min", "Max", "Div", "Mod", "BitwiseXor", "Where", "ReduceSum", "CumSum", "move"
        )
        with contextlib.suppress(Unsuitable):
            if op in ("Div", "Mod"):
                y = g(op, y, np.array(g.pick(2, 3, low + 4), dtype))
            elif op in ("ReduceSum", "CumSum"):
                y = g(op, y, [any_axis(g, y)] if op == "ReduceSum" else any_axis(g, y))
            elif op == "move":
                y = g.pick(transpose, cut, regroup)(g, y, values)
            else:
                y = g(op, *([mask(g, x)] if op == "Where" else []), y, other)
    need(all(np.abs(arrays[0].astype(float)).max(initial=0) <= 256 for arrays in y.runs.values()))
    return g("Cast", y, to=TensorProto.FLOAT)


LAYERS += [arithmetic, convolution, convolution, dense, norm, transpose]


def draw(draft):
    """Gives the outputs: whatever nothing reads, and a few values that something does."""
    values = []
    while not values:
        with contextlib.suppress(Unsuitable):
            values.append(first_input(draft))
    for _ in range(draft.pick(2, 3, 4, 6, 9)):
        x = values[-1] if draft.chance(0.75) else draft.pick(*values)
        with contextlib.suppress(Unsuitable):
            values.append(draft.pick(*LAYERS)(draft, x, values))
    read = {name for node in draft.nodes for name in node.input}
    outputs = [y for y in values[1:] if y.name not in read or y is values[-1] or draft.chance(0.15)]
    return list(dict.fromkeys(outputs)) or [draft("Neg", values[0])]
