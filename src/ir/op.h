#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace kiln {

enum class OpClass : uint8_t {
  Source,       ///< No inputs.
  Elementwise,  ///< Operands are scalars or have the result's rank. Axes of constant size 1 broadcast; no others do.
  Movement,     ///< Each result element is an element of an input.
  Reduction,
  Whole,      ///< Needs a kernel built around it.
  Composite,  ///< Means what its body means. A back end claims it, or it is inlined.
  Control,    ///< Needs the host, so it lies between the stages that back ends run. See ir/control.h.
};

inline constexpr int kVariadic = -1;

// X(enumerator, name in text, class, number of inputs). Attributes are named in the comments, with their kinds:
// i integer, r real, s text, I integers, S sizes, D element type, O op, T tensor.
// Axes are never negative. Images are channels-last: [batch, spatial..., channels].
// clang-format off
#define KILN_OPS(X)                                                                                                    \
  X(Input, "input", Source, 0)       /* name:s dtype:D shape:S */                                                      \
  X(Weight, "weight", Source, 0)     /* name:s value:T. From the model; what derives from it is computed at lowering */\
  X(Constant, "constant", Source, 0) /* value:T. Small, and folded at once */                                          \
  X(Sizes, "sizes", Source, 0)       /* values:S shape:S dtype:D. A small integer tensor that holds sizes */           \
  X(Iota, "iota", Source, 0)         /* length:S of one size. 0, 1, 2... as i64 */                                     \
  X(Cast, "cast", Elementwise, 1)    /* dtype:D. Floats truncate to integers; anything but zero is true */             \
  X(Negate, "negate", Elementwise, 1)                                                                                  \
  X(Absolute, "absolute", Elementwise, 1)                                                                              \
  X(Sign, "sign", Elementwise, 1)                                                                                      \
  X(Floor, "floor", Elementwise, 1)                                                                                    \
  X(Ceil, "ceil", Elementwise, 1)                                                                                      \
  X(Round, "round", Elementwise, 1)  /* to nearest even */                                                             \
  X(Sqrt, "sqrt", Elementwise, 1)                                                                                      \
  X(Exp, "exp", Elementwise, 1)                                                                                        \
  X(Log, "log", Elementwise, 1)                                                                                        \
  X(Sin, "sin", Elementwise, 1)                                                                                        \
  X(Cos, "cos", Elementwise, 1)                                                                                        \
  X(Tanh, "tanh", Elementwise, 1)                                                                                      \
  X(Erf, "erf", Elementwise, 1)                                                                                        \
  X(Invert, "invert", Elementwise, 1)                                                                                  \
  X(Add, "add", Elementwise, 2)                                                                                        \
  X(Subtract, "subtract", Elementwise, 2)                                                                              \
  X(Multiply, "multiply", Elementwise, 2)                                                                              \
  X(Divide, "divide", Elementwise, 2)                                                                                  \
  X(Remainder, "remainder", Elementwise, 2)                                                                            \
  X(Power, "power", Elementwise, 2)                                                                                    \
  X(Minimum, "minimum", Elementwise, 2)                                                                                \
  X(Maximum, "maximum", Elementwise, 2)                                                                                \
  X(Both, "both", Elementwise, 2)                                                                                      \
  X(Either, "either", Elementwise, 2)                                                                                  \
  X(Differ, "differ", Elementwise, 2)                                                                                  \
  X(Equal, "equal", Elementwise, 2)                                                                                    \
  X(Less, "less", Elementwise, 2)                                                                                      \
  X(LessEqual, "less_equal", Elementwise, 2)                                                                           \
  X(Select, "select", Elementwise, 3)                                                                                  \
  X(Quantize, "quantize", Elementwise, 3)     /* (x, scale, zero) dtype:D. round(x / scale) + zero, saturated */       \
  X(Dequantize, "dequantize", Elementwise, 3) /* (level, scale, zero). (level - zero) * scale. Both take f32 alone */  \
  X(Reshape, "reshape", Movement, 1)     /* shape:S */                                                                 \
  X(Transpose, "transpose", Movement, 1) /* permutation:I. Result axis i is input axis permutation[i] */               \
  X(Expand, "expand", Movement, 1)       /* shape:S of the same rank. An axis that is 1 in this run is repeated */     \
  X(Slice, "slice", Movement, 1)         /* starts:S steps:I shape:S, one of each an axis */                           \
  X(Pad, "pad", Movement, 2)             /* (x, scalar) before:S after:S. Negative amounts crop */                     \
  X(Concat, "concat", Movement, kVariadic) /* axis:i */                                                                \
  X(Gather, "gather", Movement, 2)       /* (x, indices) axis:i. Negative indices wrap; out of range is an error */    \
  X(Reduce, "reduce", Reduction, 1)      /* combine:O (Add, Multiply, Minimum, Maximum) axes:I, sorted, kept as 1 */   \
  X(MatMul, "matmul", Whole, 2)          /* [..., M, K] x [K, N], or equal ranks whose batch axes broadcast */         \
  X(Conv, "conv", Whole, 2)              /* (x, filter [out, spatial..., in / groups]) groups:i and a Window */        \
  X(ConvTranspose, "conv_transpose", Whole, 2) /* The same. Tap t of input i adds to i*stride + t*dilation - before */ \
  X(Pool, "pool", Whole, 1)              /* combine:O (Add, Maximum) extent:I and a Window. Padding takes no part */   \
  X(CumSum, "cumsum", Whole, 1)          /* axis:i. Inclusive. With combine:O (Multiply), a running product */         \
  X(Scatter, "scatter", Whole, 3)        /* (x [R, ...], rows [U], updates [U, ...]). Rows wrap as Gather's do. */     \
                                         /* Updates apply in order. They replace, unless there is a combine:O */       \
  X(NonZero, "nonzero", Whole, 1)        /* (bool [N]) symbol:s. The true positions as i64; sets the symbol to their count */ \
  X(Sort, "sort", Whole, 1)              /* ([R, N]) descending:i count:S. Each row's first positions, as i64, in */   \
                                         /* stable order. NaN is the greatest */                                       \
  X(Suppress, "suppress", Whole, 4)      /* Greedy choice of boxes that overlap little. See ops/detection.h */         \
  X(RoiPool, "roi_pool", Whole, 3)       /* Pools boxes of images. See ops/detection.h */                              \
  X(Reinterpret, "reinterpret", Whole, 1) /* dtype:D of the same width. The same bits */                               \
  X(Recur, "recur", Whole, 5)            /* The time steps of an RNN, GRU or LSTM. See ir/recurrence.h */              \
  X(Gelu, "gelu", Composite, 1)          /* tanh:i */                                                                  \
  X(Softmax, "softmax", Composite, 1)    /* axis:i */                                                                  \
  X(Normalize, "normalize", Composite, 1) /* axes:I epsilon:r centred:i. Unit variance, or unit mean square; no affine */ \
  X(Attention, "attention", Composite, kVariadic) /* See ops/composites.h */                                           \
  X(ReadSize, "read_size", Control, 1)                                                                                 \
  X(If, "if", Control, kVariadic)                                                                                      \
  X(Loop, "loop", Control, kVariadic)                                                                                  \
  X(Custom, "custom", Control, kVariadic)                                                                              \
  X(Fused, "fused", Composite, kVariadic)         /* One step of a back end. See ir/region.h */
// clang-format on

enum class Op : uint8_t {
#define X(enumerator, name, op_class, arity) enumerator,
  KILN_OPS(X)
#undef X
};

std::string to_string(Op op);
std::optional<Op> parse_op(std::string_view name);
OpClass class_of(Op op);
int arity_of(Op op);

}  // namespace kiln
