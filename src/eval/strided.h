// Moving elements between strided layouts on the host.
#pragma once

#include <span>

#include "base/tensor.h"

namespace kiln {

/// Drops the axes of size 1, and merges neighbours that act as one axis under every list of strides. One axis is left
/// at least.
void merge_axes(Integers& shape, std::span<Integers* const> strides);

/// Calls visit(index) with each index of `shape`, in row-major order.
template <typename Visit>
void for_each_index(std::span<const int64_t> shape, const Visit& visit) {
  Integers index(shape.size());
  for (int64_t left = element_count(shape); left > 0; --left) {
    visit(index);
    for (auto axis = std::ssize(shape) - 1; axis >= 0 && ++index[axis] == shape[axis]; --axis) index[axis] = 0;
  }
}

/// The sum of index[axis] * strides[axis] over the axes of `index`.
int64_t offset_of(std::span<const int64_t> index, std::span<const int64_t> strides);
/// The offset of the element that is number `position` of `shape` in row-major order.
int64_t offset_at(int64_t position, std::span<const int64_t> shape, std::span<const int64_t> strides);
/// Row-major strides for an operand read at `rank` axes: zero where it has the size 1, and everywhere for a scalar.
Integers broadcast_strides(std::span<const int64_t> shape, size_t rank);

/// A block of rows x columns elements of `width` bytes. Strides are in elements, as (row, column).
struct BlockCopy {
  int64_t width;
  int64_t rows, columns;
  int64_t to_row, to_column;
  int64_t from_row, from_column;

  void operator()(void* to, const void* from) const;
};

/// Copies an array of `shape`. Strides are in elements of `width` bytes.
void copy_strided(Integers shape, int64_t width, void* to, Integers to_strides, const void* from,
                  Integers from_strides);

/// Copies the `count` elements that start at number `first` of a strided array of rank 1 or more, to dense memory.
void read_strided(std::span<const int64_t> shape, std::span<const int64_t> strides, int64_t width, const void* from,
                  int64_t first, int64_t count, void* to);

inline std::byte* advanced(void* data, int64_t bytes) { return static_cast<std::byte*>(data) + bytes; }
inline const std::byte* advanced(const void* data, int64_t bytes) {
  return static_cast<const std::byte*>(data) + bytes;
}

}  // namespace kiln
