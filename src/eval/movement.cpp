#include "eval/movement.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "eval/elementwise.h"
#include "eval/strided.h"

namespace kiln {
namespace {

/// Writes `part` into `whole` with its first element at `corner`, dropping whatever falls outside.
void place(const Tensor& part, const Integers& corner, const Tensor& whole) {
  const int64_t width = byte_size(part.dtype());
  const Integers from_strides = dense_strides(part.shape());
  const Integers to_strides = dense_strides(whole.shape());
  Integers shape;
  int64_t from = 0;
  int64_t to = 0;
  for (int axis = 0; axis < part.rank(); ++axis) {
    const int64_t begin = std::max<int64_t>(corner[axis], 0);
    const int64_t end = std::min(corner[axis] + part.shape()[axis], whole.shape()[axis]);
    if (end <= begin) return;
    shape.push_back(end - begin);
    from += (begin - corner[axis]) * from_strides[axis];
    to += begin * to_strides[axis];
  }
  copy_strided(shape, width, advanced(whole.data(), to * width), to_strides, advanced(part.data(), from * width),
               from_strides);
}

Tensor slice(const Tensor& x, const Integers& starts, const Integers& steps, const Integers& shape) {
  Integers strides = dense_strides(x.shape());
  const int64_t offset = offset_of(starts, strides);
  for (int axis = 0; axis < x.rank(); ++axis) strides[axis] *= shape[axis] > 1 ? steps[axis] : 0;
  return strided_copy(x, shape, strides, offset);
}

Tensor concat(std::span<const Tensor> parts, int64_t axis, const Integers& shape) {
  Tensor result(parts[0].dtype(), shape);
  Integers corner(shape.size());
  for (const Tensor& part : parts) {
    place(part, corner, result);
    corner[axis] += part.shape()[axis];
  }
  return result;
}

int64_t bytes_after(const Tensor& x, int64_t axis) {
  return element_count(std::span(x.shape()).subspan(axis + 1)) * byte_size(x.dtype());
}

Tensor gather(const Node& node, const Tensor& x, const Tensor& indices, const Integers& shape) {
  const int64_t axis = node.attributes().integer("axis");
  const int64_t blocks = element_count(std::span(x.shape()).first(axis));
  const int64_t length = x.shape()[axis];
  const int64_t bytes = bytes_after(x, axis);
  Integers rows(indices.count());
  for (size_t index = 0; index < rows.size(); ++index)
    rows[index] = checked_index(node, indices.integer(index), length);
  Tensor result(x.dtype(), shape);
  auto* to = result.data<std::byte>();
  for (int64_t block = 0; block < blocks; ++block) {
    for (const int64_t row : rows) to = std::copy_n(advanced(x.data(), (block * length + row) * bytes), bytes, to);
  }
  return result;
}

Tensor scatter(const Node& node, const Tensor& x, const Tensor& rows, const Tensor& updates) {
  Tensor result = expanded(x, x.shape());
  const int64_t bytes = bytes_after(x, 0);
  const Attributes& attributes = node.attributes();
  const ElementwiseLoop combine =
      attributes.has("combine") ? elementwise_loop(attributes.op("combine"), x.dtype(), x.dtype()) : nullptr;
  for (int64_t index = 0; index < rows.count(); ++index) {
    std::byte* to = advanced(result.data(), checked_index(node, rows.integer(index), x.shape()[0]) * bytes);
    const std::byte* from = advanced(updates.data(), index * bytes);
    if (combine != nullptr) {
      combine(to, to, from, nullptr, bytes / byte_size(x.dtype()));
    } else {
      std::memcpy(to, from, bytes);
    }
  }
  return result;
}

}  // namespace

Tensor strided_copy(const Tensor& x, Integers shape, Integers strides, int64_t offset) {
  Tensor result(x.dtype(), shape);
  if (result.count() == 0) return result;
  const int64_t width = byte_size(x.dtype());
  copy_strided(std::move(shape), width, result.data(), dense_strides(result.shape()),
               advanced(x.data(), offset * width), std::move(strides));
  return result;
}

Tensor transposed(const Tensor& x, std::span<const int64_t> permutation) {
  const Integers dense = dense_strides(x.shape());
  Integers shape;
  Integers strides;
  for (const int64_t axis : permutation) {
    shape.push_back(x.shape()[axis]);
    strides.push_back(dense[axis]);
  }
  return strided_copy(x, shape, strides);
}

Tensor expanded(const Tensor& x, const Integers& shape) {
  return strided_copy(x, shape, broadcast_strides(x.shape(), shape.size()));
}

int64_t checked_index(const Node& node, int64_t index, int64_t size) {
  if (index < -size || index >= size) {
    fail("{}: the index {} is out of range for an axis of size {}. Check the values that are fed", node.origin(), index,
         size);
  }
  return index < 0 ? index + size : index;
}

Tensor move_elements(const Node& node, std::span<const Tensor> inputs, const Bindings& sizes) {
  const Attributes& attributes = node.attributes();
  const Tensor& x = inputs[0];
  const Integers shape = evaluate(node.output().shape(), sizes);
  switch (node.op()) {
    case Op::Reshape: return x.reshaped(shape);
    case Op::Transpose: return transposed(x, attributes.integers("permutation"));
    case Op::Expand: return expanded(x, shape);
    case Op::Slice: return slice(x, evaluate(attributes.sizes("starts"), sizes), attributes.integers("steps"), shape);
    case Op::Pad: {
      Tensor result = expanded(inputs[1], shape);
      place(x, evaluate(attributes.sizes("before"), sizes), result);
      return result;
    }
    case Op::Concat: return concat(inputs, attributes.integer("axis"), shape);
    case Op::Gather: return gather(node, x, inputs[1], shape);
    default: return scatter(node, x, inputs[1], inputs[2]);
  }
}

}  // namespace kiln
