#include "cpu/movement.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "cpu/threads.h"
#include "eval/movement.h"

namespace kiln::cpu {
namespace {

/// The cells [begin, end) of one axis.
BoundArray part_of(BoundArray array, size_t axis, int64_t begin, int64_t end) {
  array.offset += begin * array.strides[axis];
  array.shape[axis] = end - begin;
  return array;
}

/// Strided copies, cut into pieces for the threads.
class Copies {
 public:
  /// `from` has the shape of `to`, or is a scalar.
  void add(BoundArray to, BoundArray from) {
    if (element_count(to.shape) == 0) return;
    from.strides.resize(to.shape.size());
    merge_axes(to.shape, std::array{&to.strides, &from.strides});
    const int64_t bytes = element_count(to.shape) * byte_size(to.dtype);
    // Cutting the axis that spans the most memory on both sides leaves the longest runs.
    const auto span_of = [&](size_t axis) {
      const int64_t stride = std::abs(from.strides[axis]);
      return to.shape[axis] * (stride == 0 ? to.strides[axis] : std::min(stride, to.strides[axis]));
    };
    size_t cut = 0;
    for (size_t axis = 1; axis < to.shape.size(); ++axis) cut = span_of(axis) > span_of(cut) ? axis : cut;
    const int64_t pieces = std::min({ceil_divide(bytes, kPieceBytes), to.shape[cut], int64_t{4} * thread_count()});
    from.shape = to.shape;
    for (int64_t piece = 0; piece < pieces; ++piece) {
      const int64_t begin = to.shape[cut] * piece / pieces;
      const int64_t end = to.shape[cut] * (piece + 1) / pieces;
      pieces_.push_back(
          {part_of(to, cut, begin, end), part_of(from, cut, begin, end), static_cast<double>(piece) / pieces});
    }
    bytes_ += bytes;
  }

  /// Pieces that lie at the same fraction of their copies run together.
  Task task() && {
    std::ranges::stable_sort(pieces_, {}, &Piece::fraction);
    return [pieces = std::move(pieces_), work = bytes_ / 16](const Frame& frame) {
      parallel_for(std::ssize(pieces), work, [&](int64_t index) {
        const auto& [to, from, fraction] = pieces[index];
        copy_strided(to.shape, byte_size(to.dtype), to.data(frame), to.strides, from.data(frame), from.strides);
      });
    };
  }

 private:
  static constexpr int64_t kPieceBytes = 64 << 10;
  struct Piece {
    BoundArray to, from;
    double fraction;
  };
  std::vector<Piece> pieces_;
  int64_t bytes_ = 0;
};

void add_padding(Builder& builder, const Array& from, const Array& fill, const Array& to, const Shape& before) {
  builder.add(product(to.shape), [=](const Bindings& sizes) {
    Copies copies;
    BoundArray source = from.at(sizes);
    BoundArray inside = to.at(sizes);
    for (size_t axis = 0; axis < before.size(); ++axis) {
      const int64_t shift = before[axis].evaluate(sizes);
      const int64_t begin = std::clamp<int64_t>(shift, 0, inside.shape[axis]);
      const int64_t end = std::clamp(shift + source.shape[axis], begin, inside.shape[axis]);
      copies.add(part_of(inside, axis, 0, begin), fill.at(sizes));
      copies.add(part_of(inside, axis, end, inside.shape[axis]), fill.at(sizes));
      inside = part_of(inside, axis, begin, end);
      source = part_of(source, axis, begin - shift, end - shift);
    }
    copies.add(inside, source);
    return std::move(copies).task();
  });
}

int64_t index_at(const BoundArray& indices, const std::byte* data, int64_t position) {
  return indices.dtype == DType::I64 ? reinterpret_cast<const int64_t*>(data)[position]
                                     : reinterpret_cast<const int32_t*>(data)[position];
}

/// The positions that the node's indices name on an axis of `size`. They lie in the frame's workspace.
std::span<const int64_t> checked_indices(const Node& node, const BoundArray& indices, int64_t size,
                                         const Frame& frame) {
  const int64_t count = element_count(indices.shape);
  const std::byte* data = indices.data(frame);
  auto* positions = frame.workspace.reserve<int64_t>(count);
  for (int64_t index = 0; index < count; ++index) {
    const int64_t given = index_at(indices, data, index);
    positions[index] = given >= 0 && given < size ? given : checked_index(node, given, size);
  }
  return {positions, static_cast<size_t>(count)};
}

template <int64_t kBytes>
void gather_rows(std::byte* to, const std::byte* from, std::span<const int64_t> rows, int64_t bytes) {
  if (kBytes != 0) bytes = kBytes;
  for (size_t index = 0; index < rows.size(); ++index)
    std::memcpy(to + index * bytes, from + rows[index] * bytes, bytes);
}

}  // namespace

void add_pad(Builder& builder, const Node& node) {
  const DType dtype = builder.output_type(node.output());
  const Array from = builder.view(node.input(0), dtype);
  const Array fill = builder.view(node.input(1), dtype);
  add_padding(builder, from, fill, builder.define(node.output(), dtype), node.attributes().sizes("before"));
}

void add_image_copy(Builder& builder, const Array& from, const Array& to, const Shape& before) {
  Shape shift{0};
  shift.insert(shift.end(), before.begin(), before.end());
  add_padding(builder, from, builder.hold(identity_of(Op::Add, to.dtype)), to, shift);
}

Array padded_image(Builder& builder, Value image, DType dtype, const Window& window) {
  Shape shape = image.shape();
  for (int axis = 0; axis < window.rank(); ++axis)
    shape[axis + 1] = window.before[axis] + shape[axis + 1] + window.after[axis];
  Array padded = builder.temporary(dtype, shape);
  add_image_copy(builder, builder.view(image, dtype), padded, window.before);
  return padded;
}

void add_concat(Builder& builder, const Node& node) {
  const DType dtype = builder.output_type(node.output());
  const int64_t axis = node.attributes().integer("axis");
  std::vector<Array> parts;
  for (const Value input : node.inputs()) parts.push_back(builder.view(input, dtype));
  const Array result = builder.define(node.output(), dtype);
  builder.add(node.output().count(), [=](const Bindings& sizes) {
    Copies copies;
    int64_t begin = 0;
    for (const Array& part : parts) {
      const BoundArray from = part.at(sizes);
      copies.add(part_of(result.at(sizes), axis, begin, begin + from.shape[axis]), from);
      begin += from.shape[axis];
    }
    return std::move(copies).task();
  });
}

void add_gather(Builder& builder, const Node& node) {
  const Array x = builder.dense(node.input(0), builder.stored_type(node.input(0)));
  const Array indices = builder.dense(node.input(1), node.input(1).dtype());
  const Array result = builder.define(node.output(), x.dtype);
  const int64_t axis = node.attributes().integer("axis");
  builder.add(node.input(1).count(), [=, &node](const Bindings& sizes) -> Task {
    return [=, &node, x = x.at(sizes), indices = indices.at(sizes), result = result.at(sizes)](const Frame& frame) {
      const std::span<const int64_t> rows = checked_indices(node, indices, x.shape[axis], frame);
      const int64_t count = std::ssize(rows);
      const int64_t bytes = x.strides[axis] * byte_size(x.dtype);
      const int64_t blocks = element_count(std::span(x.shape).first(axis));
      const int64_t step = ceil_divide(16 << 10, bytes + 1);
      const int64_t parts = ceil_divide(count, step);
      const auto gather = bytes == 4 ? gather_rows<4> : bytes == 8 ? gather_rows<8> : gather_rows<0>;
      parallel_for(blocks * parts, blocks * count * (bytes / 16 + 2), [&](int64_t job) {
        const int64_t block = job / parts;
        const int64_t first = job % parts * step;
        gather(result.data(frame) + (block * count + first) * bytes, x.data(frame) + block * x.shape[axis] * bytes,
               rows.subspan(first, std::min(step, count - first)), bytes);
      });
    };
  });
}

void add_scatter(Builder& builder, const Node& node) {
  const DType dtype = node.attributes().has("combine") ? node.output().dtype() : builder.output_type(node.output());
  const Array x = builder.view(node.input(0), dtype);
  const Array rows = builder.dense(node.input(1), node.input(1).dtype());
  const Array updates = builder.dense(node.input(2), dtype);
  const Array result = builder.define(node.output(), dtype);
  add_padding(builder, x, x, result, {});
  builder.add(node.input(1).count(), [=, &node](const Bindings& sizes) -> Task {
    return [&node, rows = rows.at(sizes), updates = updates.at(sizes), result = result.at(sizes)](const Frame& frame) {
      scatter_into(node, rows.borrow(frame), updates.borrow(frame), result.borrow(frame));
    };
  });
}

void add_nonzero(Builder& builder, const Node& node) {
  const Array mask = builder.dense(node.input(0), DType::Bool);
  const int result = builder.define(node.output(), DType::I64).place;
  builder.add(1, [=, &node](const Bindings& sizes) -> Task {
    return [=, &node, mask = mask.at(sizes)](const Frame& frame) {
      const bool* elements = mask.data<bool>(frame);
      int64_t count = 0;
      for (int64_t index = 0; index < mask.shape[0]; ++index) {
        if (elements[index]) static_cast<int64_t*>(frame.places[result])[count++] = index;
      }
      frame.found[node.attributes().text("symbol")] = {count, count};
    };
  });
}

}  // namespace kiln::cpu
