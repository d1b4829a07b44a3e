"""TensorFlow expressions with their inputs. tensorflow_reference.py evaluates them; this file needs no TensorFlow.

An input is a shape, after a kind if it is not a normal float32. A negative size is dynamic in a case's dynamic form,
which runs at that size and at 3 more. `raw` is tf.raw_ops, and `w(...)` a random constant.
"""

MATRIX = (-3, -5)
INTEGERS = ("int32", -3, -5)
BOOLS = ("bool", -3, -5)
CUBE = (-4, -5, -6)
IMAGES = {"NHWC": (-2, -9, -8, 4), "NCHW": (-2, 4, -9, -8)}
VOLUMES = {"NDHWC": (-2, -5, -6, -7, 4), "NCDHW": (-2, 4, -5, -6, -7)}
IMAGE = IMAGES["NHWC"]

CASES = {}


def add(*expressions, **inputs):
    kinds = "".join(f" {spec[0]}" for spec in inputs.values() if spec and isinstance(spec[0], str))
    CASES.update({expression + kinds: (expression, inputs) for expression in expressions})


def each(template, names):
    return [template.replace("OP", name) for name in names.split()]


add(*each("raw.OP(features=x * 4)", "Relu Relu6 LeakyRelu Elu Selu Softsign Softplus"), x=MATRIX)
add(*each("raw.OP(x=x)", "Sigmoid Tanh Exp Expm1 Reciprocal Abs Neg Sin Cos Tan Sinh Cosh Atan Asinh"), x=MATRIX)
add(*each("raw.OP(x=x * 2)", "Ceil Floor Round Rint Sign Erf Erfc Square ZerosLike OnesLike"), x=MATRIX)
add(*each("raw.OP(x=x)", "Log Log1p Sqrt Rsqrt Asin Acos Atanh"), "tf.acosh(x + 1)", x=("unit", -3, -5))
add(*each("raw.OP(x=tf.math.log(tf.round(x)))", "IsNan IsInf IsFinite"), x=MATRIX)
add(*each("raw.OP(logits=x)", "Softmax LogSoftmax"), x=CUBE)
add(*each("raw.OP(input=x) + 1", "Identity Snapshot StopGradient PreventGradient"), x=MATRIX)
add("tf.identity_n([x, x * 2])", "tf.add_n([x, x * x, x])", "tf.nn.leaky_relu(x, 1.5)", x=MATRIX)
add("tf.nn.gelu(x)", "tf.nn.gelu(x, True)", "tf.nn.silu(x)", "tf.math.l2_normalize(x, 1)", x=MATRIX)
add("raw.ClipByValue(t=x, clip_value_min=-0.5, clip_value_max=0.3)", "tf.ensure_shape(x, [None, None]) + 1", x=MATRIX)
add(*each("tf.cast(x * x * 9, tf.OP)", "int32 int64 uint8 bool float16 float64"), x=MATRIX)
add("tf.cast(tf.cast(x, tf.bfloat16), tf.float32)", "tf.cast(tf.cast(x, tf.bfloat16) * 2, tf.float32)", x=MATRIX)
add("x * tf.constant([2, -4, 8], x.dtype)", x=("float16", -2, 3))
add("x * tf.constant(0.1, x.dtype)", x=("float64", -2, 3))
add("x * 5000000000 - 1", x=("int64", -2, 3))
add("x + tf.constant(2.5, shape=[70, 3])", "x + tf.constant([1.0, 1, 1, 1], shape=[4, 1, 1]) + tf.zeros([3])", x=(3,))

ARITHMETIC = "Add AddV2 Sub Mul Div FloorDiv FloorMod TruncateMod Minimum Maximum SquaredDifference"
COMPARISONS = "Greater Less Equal NotEqual GreaterEqual LessEqual"
add(*each("raw.OP(x=x, y=y)", f"{ARITHMETIC} RealDiv"), "raw.Pow(x=abs(x), y=y)", x=(-3, 1, -5), y=(-4, 1))
add(*each("raw.OP(x=x, y=y * 2 + 1)", f"{ARITHMETIC} {COMPARISONS}"), x=INTEGERS, y=("int32", -5))
add(*each("raw.OP(x=x, y=y)", "BitwiseAnd BitwiseOr BitwiseXor"), "~x + y", x=INTEGERS, y=INTEGERS)
add(*each("raw.OP(x=x, y=tf.round(y))", "DivNoNan MulNoNan Less"), x=MATRIX, y=MATRIX)
add("x & y", "x | ~y", "x ^ y", "tf.equal(x, y)", x=BOOLS, y=BOOLS)
add("tf.where(c, x, 2.0)", c=("bool", -5), x=MATRIX)
add("raw.Select(condition=c, x=x, y=-x)", c=("bool", -5), x=(-5, -5))
add("tf.where(x)", "tf.reduce_all(x, 0)", "tf.reduce_any(x, 0, True)", "tf.reduce_any(x[:0], 0)", x=BOOLS)
add("tf.boolean_mask(x, x[:, 0] > 0)", x=MATRIX)

for low, high in ((-1.3, 0.9), (0.2, 1.1)):
    add(
        f"raw.FakeQuantWithMinMaxArgs(inputs=x, min={low}, max={high})",
        f"raw.FakeQuantWithMinMaxVars(inputs=x, min={low}, max={high}, num_bits=4, narrow_range=True)",
        f"raw.QuantizeAndDequantizeV2(input=x, input_min={low}, input_max={high}, range_given=True)",
        f"raw.QuantizeAndDequantizeV3(input=x, input_min={low}, input_max={high}, num_bits=5, signed_input=False)",
        x=MATRIX,
    )
add(
    "raw.FakeQuantWithMinMaxVarsPerChannel(inputs=x, min=[-1.0, -0.3], max=[0.7, 2.0])",
    "raw.QuantizeAndDequantizeV4(input=x, input_min=[0.0, 0], input_max=[0.0, 0], axis=1, round_mode='HALF_UP')",
    x=(-7, 2),
)

add(*each("tf.reduce_OP(x, [0, -1])", "sum prod max min mean"), "tf.reduce_mean(x, 1, True)", x=CUBE)
add("tf.reduce_sum(x)", "tf.reduce_max(x, []) + 1", "tf.reduce_logsumexp(x, 1)", "tf.nn.moments(x, [1])", x=CUBE)
add("tf.reduce_mean(x, 1)", "tf.argmax(x // 4, 1)", "tf.argmin(x // 4, 0, tf.int32)", x=INTEGERS)
add("tf.cumsum(x, 1)", "tf.cumsum(x, -1, exclusive=True, reverse=True)", x=CUBE)
add("x @ w(6, 3)", "tf.tensordot(x, w(6, 2, 3), 1)", "tf.einsum('abc,cde->abde', x, w(6, 2, 3))", x=(-2, -5, 6))
add("tf.matmul(x, x, transpose_a=True)", "tf.matmul(x, x, transpose_b=True)", x=MATRIX)
add("raw.BatchMatMul(x=x, y=x, adj_x=True)", "raw.BatchMatMulV2(x=x[:, None], y=x, adj_y=True)", x=CUBE)
add("raw.BatchMatMulV3(x=x, y=x, Tout=tf.float32, adj_y=True)", "tf.einsum('...ij,...kj->...ik', x, x)", x=CUBE)

add("tf.shape(x)", "tf.shape_n([x, x[0]], tf.int64)", "raw.Size(input=x)", "raw.Rank(input=x)", x=CUBE)
add("tf.reshape(x, [-1, tf.shape(x)[1]])", "tf.transpose(x, [2, 0, 1])", "tf.expand_dims(x, -2)", x=CUBE)
add("tf.squeeze(x[:, :1], 1)", "tf.tile(x, [2, 1, 3])", "tf.reverse(x, [0, -1])", "tf.roll(x, [2, -7], [0, 2])", x=CUBE)
add("tf.concat([x, -x], -2)", "raw.Concat(concat_dim=1, values=[x, -x])", "tf.stack([x, -x], -1)", x=CUBE)
add("tf.unstack(x, axis=1)", "tf.split(x, 3, 1)", "tf.split(x, [1, -1, 2], -1)", x=(-2, 6, -5))
add("tf.squeeze(x)", "tf.broadcast_to(x, [2, tf.shape(x)[0], 4, 5])", x=(-3, 1, 5))
add(
    "tf.fill(tf.shape(x) // 2, x[0, 0])",
    "tf.range(tf.shape(x)[1], -2, -2)",
    "x[0, 0] + tf.range(0.5, 3, 0.75)",
    x=MATRIX,
)
add(*each("tf.pad(x, [[0, 1], [2, 3], [3, 0]], 'OP')", "CONSTANT REFLECT SYMMETRIC"), x=CUBE)
add("tf.pad(x, [[1, 0], [0, tf.shape(x)[1] % 4]], constant_values=7)", "tf.linalg.band_part(x, 1, -1)", x=MATRIX)
add("tf.slice(x, [1, 0, 2], [2, -1, -1])", "tf.slice(x, tf.shape(x) // 2, [1, 2, 3])", x=CUBE)
add(
    *each("x[OP]", "1:3 -1 ::-1 ...,1 None,...,None 1,None,::2,-2 :,4:0:-2 -100:100,...,:-100:-3 2:1 ...,-3:,None"),
    "x[: tf.shape(x)[1] // 2, tf.shape(x)[0] - 2]",
    x=CUBE,
)
add(*each("tf.gather(x, i, axis=OP)", "0 -1"), "raw.Gather(params=x, indices=i)", x=CUBE, i=("index", -2, 3))
add(*each("tf.gather(x, i, axis=OP, batch_dims=1)", "1 2"), "tf.gather_nd(x, i)", x=CUBE, i=("index", -4, 3, 2))
add("tf.tensor_scatter_nd_update(x, [[2, 1], [0, 3]], -x[:2, 0])", x=CUBE)
add("tf.one_hot(x, 4)", "tf.one_hot(x, 3, 5, -1, axis=1)", x=INTEGERS)
add("raw.DataFormatVecPermute(x=x)", "raw.DataFormatVecPermute(x=x[:2], dst_format='WHCN')", x=("int32", 4))
add("tf.cond(tf.constant(2) > 1, lambda: x + 1, lambda: tf.sort(x))", x=MATRIX)
add("tf.cond(tf.shape(x)[1] > 9, lambda: tf.sort(x), lambda: x * 2)", x=(-2, 3))

for layout, shape in (IMAGES | VOLUMES).items():
    n, taps = len(shape) - 2, "2, " * (len(shape) - 4) + "3, 2"
    for padding in ("SAME", "VALID"):
        options = f"'{padding}', data_format='{layout}'"
        add(
            f"tf.nn.conv{n}d(x, w({taps}, 4, 6), {[1, *[2 if axis != 'C' else 1 for axis in layout[1:]]]}, {options})",
            f"tf.nn.max_pool{n}d(x, 3, 2, {options})",
            f"tf.nn.avg_pool{n}d(x, 3, 2, {options})",
            f"gradient(lambda x: tf.nn.convolution(x, w({taps}, 4, 6), 2, {options}), x)",
            x=shape,
        )
for layout, shape in IMAGES.items():
    options = f"data_format='{layout}'"
    paddings = [[0, 0] if axis in "NC" else [2, 1] if axis == "H" else [0, 1] for axis in layout]
    statistics = "x=x, scale=w(4), offset=w(4), mean=w(4), variance=abs(w(4))"
    add(
        f"tf.nn.conv2d(x, w(3, 3, 4, 5), 1, 'SAME', {options}, dilations=2)",
        f"tf.nn.conv2d(x, w(3, 3, 4, 5), 2, {paddings}, {options})",
        f"tf.nn.depthwise_conv2d(x, w(3, 3, 4, 2), [1, 1, 1, 1], 'SAME', {options})",
        f"tf.nn.bias_add(x, w(4), {options})",
        *each(f"raw.FusedBatchNormOP({statistics}, is_training=False, {options})[0]", "V2 V3"),
        f"raw.FusedBatchNorm({statistics}, epsilon=0.01, {options})[0]",
        x=shape,
    )
add(
    "tf.nn.conv2d(x, w(3, 3, 2, 6), 1, 'SAME')",
    "gradient(lambda x: tf.nn.conv2d(x, w(3, 3, 4, 5), 2, [[0, 0], [2, 1], [0, 1], [0, 0]]), x)",
    "tf.nn.conv1d(x[:, 0], w(3, 4, 5), 2, 'SAME')",
    "tf.nn.conv2d_transpose(x, w(1, 1, 3, 4), tf.shape(x) * [1, 2, 2, 0] + [0, 0, 0, 3], 2)",
    "raw.MaxPoolV2(input=x, ksize=[1, 2, 3, 1], strides=[1, 3, 1, 1], padding='SAME')",
    *each("tf.nn.max_pool2d(tf.pad(OP, [[0, 0], [1, 1], [2, 0], [0, 0]]), 3, 2, 'VALID')", "x tf.nn.relu(x)"),
    "tf.nn.max_pool2d(tf.pad(tf.nn.relu(x), [[0, 0], [2, 0], [0, 0], [0, 0]]), 2, 2, 'VALID')",
    "tf.nn.lrn(x)",
    "tf.nn.lrn(x, 1, 2.0, 0.3, 0.75)",
    "tf.nn.depth_to_space(x, 2)",
    x=IMAGE,
)
add("tf.nn.space_to_depth(x, 3)", "tf.space_to_batch(x, [3, 1], [[1, 2], [0, 1]])", x=(-2, -6, -9, 2))
add("tf.batch_to_space(x, [3], [[1, 2]])", x=(-6, -4, 2))
DILATED = (
    "tf.nn.atrous_conv2d(x, w(3, 3, 4, 2), 2, 'SAME')",
    "tf.nn.depthwise_conv2d(x, w(3, 2, 4, 2), [1, 1, 1, 1], 'VALID', dilations=[2, 3])",
    "tf.nn.convolution(x[:, 0], w(3, 4, 5), padding='SAME', dilations=4)",
)
add(
    *DILATED,
    "tf.nn.with_space_to_batch(x, [2, 2], 'VALID', lambda x, *_, **__: tf.nn.conv2d(x, w(2, 2, 4, 3), 1, 'SAME'))",
    x=IMAGE,
)
for option in ("", "align_corners=True", "half_pixel_centers=True"):
    for size in ("[13, 5]", "tf.shape(x)[1:3] * 2"):
        add(*each(f"raw.ResizeOP(images=x, size={size}, {option})", "Bilinear NearestNeighbor"), x=IMAGE)
