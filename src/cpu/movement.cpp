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

/// Which of `size` rows an index names.
struct RowChooser {
  const Node& node;
  int64_t size;

  int64_t operator()(int64_t index) const {
    return static_cast<uint64_t>(index) < static_cast<uint64_t>(size) ? index : checked_index(node, index, size);
  }
};

/// Copies `count` rows of `bytes`. The indices choose among the rows of `to` if it scatters, and else of `from`.
using RowCopy = void (*)(std::byte* to, const std::byte* from, const int64_t* indices, int64_t count, int64_t bytes,
                         RowChooser choose);

template <bool kScatters, int64_t kBytes>
void copy_rows(std::byte* to, const std::byte* from, const int64_t* indices, int64_t count, int64_t bytes,
               RowChooser choose) {
  if (kBytes != 0) bytes = kBytes;
#pragma GCC unroll 4
  for (int64_t place = 0; place < count; ++place) {
    const int64_t row = choose(indices[place]);
    std::memcpy(to + (kScatters ? row : place) * bytes, from + (kScatters ? place : row) * bytes, bytes);
  }
}

template <bool kScatters>
RowCopy row_copy(int64_t bytes) {
  switch (bytes) {
    case 1: return copy_rows<kScatters, 1>;
    case 2: return copy_rows<kScatters, 2>;
    case 4: return copy_rows<kScatters, 4>;
    case 8: return copy_rows<kScatters, 8>;
    default: return copy_rows<kScatters, 0>;
  }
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
  shift.append_range(before);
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
  const Array indices = builder.dense(node.input(1), DType::I64);
  const Array result = builder.define(node.output(), x.dtype);
  const int64_t axis = node.attributes().integer("axis");
  builder.add(node.input(1).count(), [=, &node](const Bindings& sizes) -> Task {
    return [=, &node, x = x.at(sizes), indices = indices.at(sizes), result = result.at(sizes)](const Frame& frame) {
      const RowChooser choose{node, x.shape[axis]};
      const int64_t* rows = indices.data<int64_t>(frame);
      const int64_t count = element_count(indices.shape);
      const int64_t bytes = x.strides[axis] * byte_size(x.dtype);
      const int64_t blocks = element_count(std::span(x.shape).first(axis));
      if (blocks == 0) std::for_each_n(rows, count, choose);
      // A job takes a part of one block's indices, or all of them for a few blocks.
      const int64_t step = ceil_divide(16 << 10, bytes + 1);
      const int64_t parts = ceil_divide(count, step), together = std::max<int64_t>(step / count, 1);
      const RowCopy gather = row_copy<false>(bytes);
      parallel_for(ceil_divide(blocks, together) * parts, blocks * count * (bytes / 16 + 2), [&](int64_t job) {
        const int64_t first_block = job / parts * together, first = job % parts * step;
        for (int64_t block = first_block; block < std::min(first_block + together, blocks); ++block) {
          gather(result.data(frame) + (block * count + first) * bytes, x.data(frame) + block * choose.size * bytes,
                 rows + first, std::min(step, count - first), bytes, choose);
        }
      });
    };
  });
}

void add_scatter(Builder& builder, const Node& node) {
  const bool combines = node.attributes().has("combine");
  const DType dtype = combines ? node.output().dtype() : builder.output_type(node.output());
  const ElementwiseLoop combine =
      combines ? wide_loop(builder.settings().isa, node.attributes().op("combine"), dtype, dtype) : nullptr;
  const Array x = builder.view(node.input(0), dtype);
  const Array indices = builder.dense(node.input(1), DType::I64);
  const Array updates = builder.dense(node.input(2), dtype);
  const Array result = builder.define(node.output(), dtype);
  add_padding(builder, x, x, result, {});
  builder.add(node.input(1).count(), [=, &node](const Bindings& sizes) -> Task {
    return [=, &node, indices = indices.at(sizes), updates = updates.at(sizes),
            result = result.at(sizes)](const Frame& frame) {
      const RowChooser choose{node, result.shape[0]};
      const int64_t* rows = indices.data<int64_t>(frame);
      const int64_t count = indices.shape[0], width = result.strides[0], bytes = width * byte_size(dtype);
      std::byte* to = result.data(frame);
      const std::byte* from = updates.data(frame);
      if (!combines) return row_copy<true>(bytes)(to, from, rows, count, bytes, choose);
      for (int64_t place = 0; place < count; ++place) {
        std::byte* row = to + choose(rows[place]) * bytes;
        combine(row, row, from + place * bytes, nullptr, width);
      }
    };
  });
}

void add_nonzero(Builder& builder, const Node& node) {
  const Array mask = builder.dense(node.input(0), DType::Bool);
  const int result = builder.define(node.output(), DType::I64).place;
  builder.add(1, [=, &node](const Bindings& sizes) -> Task {
    return [=, &node, mask = mask.at(sizes)](const Frame& frame) {
      const bool* elements = mask.data<bool>(frame);
      auto* positions = static_cast<int64_t*>(frame.places[result]);
      int64_t count = 0;
      // No branch to mispredict: there is room for a position of every element.
      for (int64_t index = 0; index < mask.shape[0]; ++index) {
        positions[count] = index;
        count += elements[index] ? 1 : 0;
      }
      frame.found[node.attributes().text("symbol")] = {count, count};
    };
  });
}

}  // namespace kiln::cpu
