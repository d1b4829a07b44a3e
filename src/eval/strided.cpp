#include "eval/strided.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace kiln {
namespace {

template <int kWidth>
void copy_block(const BlockCopy block, void* to, const void* from) {
  // Bands of columns keep the lines of a transposed side in the cache from one row to the next.
  const int64_t band = block.rows > 1 && block.from_column != 0 ? 32 : block.columns;
  for (int64_t first = 0; first < block.columns; first += band) {
    const int64_t last = std::min(first + band, block.columns);
    for (int64_t row = 0; row < block.rows; ++row) {
      for (int64_t column = first; column < last; ++column) {
        std::memcpy(advanced(to, (row * block.to_row + column * block.to_column) * kWidth),
                    advanced(from, (row * block.from_row + column * block.from_column) * kWidth), kWidth);
      }
    }
  }
}

}  // namespace

void merge_axes(Integers& shape, std::span<Integers* const> strides) {
  size_t kept = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    const auto continues = [&](const Integers* list) { return (*list)[kept - 1] == (*list)[axis] * shape[axis]; };
    if (kept > 0 && std::all_of(strides.begin(), strides.end(), continues)) {
      shape[kept - 1] *= shape[axis];
    } else {
      shape[kept++] = shape[axis];
    }
    for (Integers* list : strides) (*list)[kept - 1] = (*list)[axis];
  }
  for (Integers* list : strides) {
    list->resize(kept);
    if (kept == 0) list->push_back(1);
  }
  shape.resize(kept);
  if (kept == 0) shape.push_back(1);
}

int64_t offset_of(std::span<const int64_t> index, std::span<const int64_t> strides) {
  int64_t offset = 0;
  for (size_t axis = 0; axis < index.size(); ++axis) offset += index[axis] * strides[axis];
  return offset;
}

int64_t offset_at(int64_t position, std::span<const int64_t> shape, std::span<const int64_t> strides) {
  if (shape.empty()) return 0;
  int64_t offset = 0;
  for (size_t axis = shape.size() - 1; axis > 0; --axis) {
    offset += position % shape[axis] * strides[axis];
    position /= shape[axis];
  }
  return offset + position * strides[0];
}

Integers broadcast_strides(std::span<const int64_t> shape, size_t rank) {
  Integers strides = dense_strides(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) strides[axis] *= shape[axis] != 1;
  strides.resize(rank);
  return strides;
}

void BlockCopy::operator()(void* to, const void* from) const {
  if (to_column == 1 && from_column == 1 && columns * width >= 32) {
    for (int64_t row = 0; row < rows; ++row) {
      std::memcpy(advanced(to, row * to_row * width), advanced(from, row * from_row * width), columns * width);
    }
    return;
  }
  switch (width) {
    case 1: return copy_block<1>(*this, to, from);
    case 2: return copy_block<2>(*this, to, from);
    case 4: return copy_block<4>(*this, to, from);
    default: return copy_block<8>(*this, to, from);
  }
}

void copy_strided(Integers shape, int64_t width, void* to, Integers to_strides, const void* from,
                  Integers from_strides) {
  if (element_count(shape) == 0) return;
  merge_axes(shape, std::array{&to_strides, &from_strides});
  for (Integers* list : {&shape, &to_strides, &from_strides}) list->insert(list->begin(), 1);
  // A block's columns are the last axis, and its rows are the axis on which the source is dense, if there is one.
  const size_t columns = shape.size() - 1;
  size_t rows = std::find(from_strides.begin() + 1, from_strides.end(), 1) - from_strides.begin();
  if (rows >= columns) rows = columns - 1;
  const BlockCopy block{width,
                        shape[rows],
                        shape[columns],
                        to_strides[rows],
                        to_strides[columns],
                        from_strides[rows],
                        from_strides[columns]};
  shape[rows] = shape[columns] = 1;
  for_each_index(shape, [&](const Integers& index) {
    block(advanced(to, offset_of(index, to_strides) * width), advanced(from, offset_of(index, from_strides) * width));
  });
}

void read_strided(std::span<const int64_t> shape, std::span<const int64_t> strides, int64_t width, const void* from,
                  int64_t first, int64_t count, void* to) {
  const int64_t length = shape.back();
  const int64_t height = shape.size() > 1 ? shape[shape.size() - 2] : 1;
  const int64_t row_stride = shape.size() > 1 ? strides[shape.size() - 2] : 0;
  while (count > 0) {
    const int64_t columns = std::min(length - first % length, count);
    const int64_t rows = columns == length ? std::min(count / length, height - first / length % height) : 1;
    BlockCopy{width, rows, columns, length, 1, row_stride, strides.back()}(
        to, advanced(from, offset_at(first, shape, strides) * width));
    to = advanced(to, rows * columns * width);
    first += rows * columns;
    count -= rows * columns;
  }
}

}  // namespace kiln
