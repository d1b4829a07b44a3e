#include "eval/strided.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace kiln {
namespace {

template <typename Word>
void copy_elements(BlockCopy block, void* to, const void* from) {
  constexpr int64_t kWidth = sizeof(Word);
  if (block.from_column == 0 && block.to_column == 1 && block.columns >= 16) {
    for (int64_t row = 0; row < block.rows; ++row) {
      Word element;
      std::memcpy(&element, advanced(from, row * block.from_row * kWidth), kWidth);
      std::byte* start = advanced(to, row * block.to_row * kWidth);
#pragma omp simd
      for (int64_t column = 0; column < block.columns; ++column) std::memcpy(start + column * kWidth, &element, kWidth);
    }
    return;
  }
  if (block.columns < std::min<int64_t>(block.rows, 8)) {
    block = {kWidth, block.columns, block.rows, block.to_column, block.to_row, block.from_column, block.from_row};
  }
  // Bands of columns keep the lines of a transposed side in the cache from one row to the next.
  const int64_t band = block.rows < 8 ? 1024 : 32;
  for (int64_t first = 0; first < block.columns; first += band) {
    const int64_t last = std::min(first + band, block.columns);
    for (int64_t row = 0; row < block.rows; ++row) {
#pragma GCC unroll 4
      for (int64_t column = first; column < last; ++column) {
        std::memcpy(advanced(to, (row * block.to_row + column * block.to_column) * kWidth),
                    advanced(from, (row * block.from_row + column * block.from_column) * kWidth), kWidth);
      }
    }
  }
}

/// Transposes words in squares of four by four, in the 128-bit vectors that every processor has.
void transpose_words(const BlockCopy block, void* to, const void* from) {
  using Words = uint32_t __attribute__((vector_size(16)));
  constexpr int64_t kBand = 32;
  const int64_t rows = block.rows / 4 * 4;
  const int64_t columns = block.columns / 4 * 4;
  const auto target = [&](int64_t row, int64_t column) { return advanced(to, (row * block.to_row + column) * 4); };
  const auto source = [&](int64_t row, int64_t column) {
    return advanced(from, (row + column * block.from_column) * 4);
  };
  for (int64_t first = 0; first < columns; first += kBand) {
    for (int64_t row = 0; row < rows; row += 4) {
      for (int64_t column = first; column < std::min(first + kBand, columns); column += 4) {
        const auto load = [&](int index) {
          Words words;
          std::memcpy(&words, source(row, column + index), sizeof words);
          return words;
        };
        const auto store = [&](int index, Words words) {
          std::memcpy(target(row + index, column), &words, sizeof words);
        };
        const Words low = __builtin_shufflevector(load(0), load(1), 0, 4, 1, 5);
        const Words high = __builtin_shufflevector(load(0), load(1), 2, 6, 3, 7);
        const Words next_low = __builtin_shufflevector(load(2), load(3), 0, 4, 1, 5);
        const Words next_high = __builtin_shufflevector(load(2), load(3), 2, 6, 3, 7);
        store(0, __builtin_shufflevector(low, next_low, 0, 1, 4, 5));
        store(1, __builtin_shufflevector(low, next_low, 2, 3, 6, 7));
        store(2, __builtin_shufflevector(high, next_high, 0, 1, 4, 5));
        store(3, __builtin_shufflevector(high, next_high, 2, 3, 6, 7));
      }
    }
  }
  copy_elements<uint32_t>({4, rows, block.columns - columns, block.to_row, 1, 1, block.from_column}, target(0, columns),
                          source(0, columns));
  copy_elements<uint32_t>({4, block.rows - rows, block.columns, block.to_row, 1, 1, block.from_column}, target(rows, 0),
                          source(rows, 0));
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
    case 1: return copy_elements<uint8_t>(*this, to, from);
    case 2: return copy_elements<uint16_t>(*this, to, from);
    case 4:
      return (to_column == 1 && from_row == 1 && std::min(rows, columns) >= 4
                  ? transpose_words
                  : copy_elements<uint32_t>)(*this, to, from);
    default: return copy_elements<uint64_t>(*this, to, from);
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
  // The last three axes, with sizes of 1 before the first.
  const auto from_end = [](std::span<const int64_t> list, size_t back) {
    return list.size() >= back ? list.end()[-static_cast<int64_t>(back)] : 1;
  };
  const int64_t length = shape.back();
  const int64_t height = from_end(shape, 2);
  const int64_t depth = from_end(shape, 3);
  while (count > 0) {
    // As much as makes a box.
    const int64_t columns = std::min(length - first % length, count);
    const int64_t rows = columns == length ? std::min(count / length, height - first / length % height) : 1;
    const int64_t area = rows * columns;
    const int64_t planes = area == height * length ? std::min(count / area, depth - first / area % depth) : 1;
    const BlockCopy block{width, rows, columns, length, 1, from_end(strides, 2), strides.back()};
    const std::byte* start = advanced(from, offset_at(first, shape, strides) * width);
    for (int64_t plane = 0; plane < planes; ++plane) {
      block(to, start + plane * from_end(strides, 3) * width);
      to = advanced(to, area * width);
    }
    first += planes * area;
    count -= planes * area;
  }
}

}  // namespace kiln
