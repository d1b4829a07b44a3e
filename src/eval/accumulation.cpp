#include "eval/accumulation.h"

#include "base/scalar.h"
#include "eval/movement.h"
#include "eval/strided.h"

namespace kiln {
namespace {

template <typename T>
T combine(Op op, T a, T b) {
  switch (op) {
    case Op::Add: return a + b;
    case Op::Multiply: return a * b;
    case Op::Minimum: return scalar::minimum(a, b);
    default: return scalar::maximum(a, b);
  }
}

template <typename T>
void reduce(Op op, const Tensor& x, const Tensor& result) {
  const Integers strides = broadcast_strides(result.shape(), x.rank());
  const T* next = x.data<T>();
  for_each_index(x.shape(), [&](const Integers& index) {
    T& total = result.data<T>()[offset_of(index, strides)];
    total = combine(op, total, *next++);
  });
}

template <typename T>
void cumsum(Op op, const Tensor& x, int64_t axis, const Tensor& result) {
  const int64_t stride = dense_strides(x.shape())[axis];
  T* sums = result.data<T>();
  for (int64_t index = 0, count = x.count(); index < count; ++index) {
    const T element = x.data<T>()[index];
    sums[index] = index / stride % x.shape()[axis] == 0 ? element : combine(op, sums[index - stride], element);
  }
}

template <typename T>
void matmul(const Tensor& left, const Tensor& right, const Tensor& result) {
  const int64_t depth = left.shape().back();
  const int64_t columns = result.shape().back();
  const Integers left_strides = broadcast_strides(left.shape(), left.rank());
  Integers right_strides = broadcast_strides(right.shape(), left.rank());
  std::fill(right_strides.begin() + right.rank() - 2, right_strides.end(), 0);
  T* row = result.data<T>();
  for_each_index(std::span(result.shape()).first(result.rank() - 1), [&](const Integers& index) {
    const T* a = left.data<T>() + offset_of(index, left_strides);
    const T* b = right.data<T>() + offset_of(index, right_strides);
    for (int64_t k = 0; k < depth; ++k) {
#pragma omp simd
      for (int64_t column = 0; column < columns; ++column) row[column] += a[k] * b[k * columns + column];
    }
    row += columns;
  });
}

/// Calls visit(cell, tap, reached) with the row-major numbers of each cell of the image `from`, each tap, and the cell
/// of the image `to` that lies at cell * stride + tap * dilation - before.
template <typename Visit>
void slide(const Node& node, const Bindings& sizes, const Tensor& from, std::span<const int64_t> extent,
           const Tensor& to, const Visit& visit) {
  const Window window = Window::from(node.attributes());
  const Integers before = evaluate(window.before, sizes);
  int64_t cell = 0;
  for_each_index(std::span(from.shape()).first(from.rank() - 1), [&](const Integers& index) {
    int64_t tap = -1;
    for_each_index(extent, [&](const Integers& taps) {
      ++tap;
      int64_t reached = index[0];
      for (int axis = 0; axis < window.rank(); ++axis) {
        const int64_t at = index[axis + 1] * window.strides[axis] + taps[axis] * window.dilations[axis] - before[axis];
        if (at < 0 || at >= to.shape()[axis + 1]) return;
        reached = reached * to.shape()[axis + 1] + at;
      }
      visit(cell, tap, reached);
    });
    ++cell;
  });
}

template <typename T>
void conv(const Node& node, const Bindings& sizes, const Tensor& x, const Tensor& filter, const Tensor& result) {
  const auto extent = std::span(filter.shape()).subspan(1, filter.rank() - 2);
  const int64_t taps = element_count(extent);
  const int64_t depth = filter.shape().back();
  const int64_t outputs = filter.shape().front();
  const int64_t outputs_per_group = outputs / node.attributes().integer("groups");
  const auto add = [&](int64_t output_cell, int64_t tap, int64_t input_cell) {
    for (int64_t output = 0; output < outputs; ++output) {
      const T* a = x.data<T>() + input_cell * x.shape().back() + output / outputs_per_group * depth;
      const T* b = filter.data<T>() + (output * taps + tap) * depth;
      T sum = 0;
#pragma omp simd reduction(+ : sum)
      for (int64_t k = 0; k < depth; ++k) sum += a[k] * b[k];
      result.data<T>()[output_cell * outputs + output] += sum;
    }
  };
  if (node.op() == Op::Conv) return slide(node, sizes, result, extent, x, add);
  slide(node, sizes, x, extent, result, [&](int64_t cell, int64_t tap, int64_t reached) { add(reached, tap, cell); });
}

template <typename T>
void pool(const Node& node, const Bindings& sizes, const Tensor& x, const Tensor& result) {
  const Op op = node.attributes().op("combine");
  const int64_t channels = x.shape().back();
  slide(node, sizes, result, node.attributes().integers("extent"), x, [&](int64_t cell, int64_t, int64_t reached) {
    for (int64_t channel = 0; channel < channels; ++channel) {
      T& total = result.data<T>()[cell * channels + channel];
      total = combine(op, total, x.data<T>()[reached * channels + channel]);
    }
  });
}

template <typename T>
void accumulate_into(const Node& node, std::span<const Tensor> inputs, const Bindings& sizes, const Tensor& result) {
  switch (node.op()) {
    case Op::Reduce: return reduce<T>(node.attributes().op("combine"), inputs[0], result);
    case Op::CumSum: return cumsum<T>(combiner_of(node), inputs[0], node.attributes().integer("axis"), result);
    case Op::MatMul: return matmul<T>(inputs[0], inputs[1], result);
    case Op::Pool: return pool<T>(node, sizes, inputs[0], result);
    default: return conv<T>(node, sizes, inputs[0], inputs[1], result);
  }
}

}  // namespace

Op combiner_of(const Node& node) {
  return node.attributes().has("combine") ? node.attributes().op("combine") : Op::Add;
}

DType accumulator_of(DType dtype) { return is_float(dtype) ? DType::F64 : dtype == DType::U64 ? dtype : DType::I64; }

Tensor accumulate(const Node& node, std::span<const Tensor> inputs, const Tensor& identity, const Bindings& sizes) {
  Tensor result = expanded(identity, evaluate(node.output().shape(), sizes));
  switch (identity.dtype()) {
    case DType::F64: accumulate_into<double>(node, inputs, sizes, result); break;
    case DType::I64: accumulate_into<int64_t>(node, inputs, sizes, result); break;
    default: accumulate_into<uint64_t>(node, inputs, sizes, result);
  }
  return result;
}

}  // namespace kiln
