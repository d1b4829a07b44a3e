#include "cpu/simd/copy.h"

#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/copy.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::cpu::HWY_NAMESPACE {
namespace {

#if HWY_TARGET <= HWY_AVX2

/// Each round deals the even elements to the first half of the vectors, and the odd to the second.
HWY_INLINE void transpose_square(float* to, int64_t to_row, const float* from, int64_t from_column) {
  Vector lines[kLanes], dealt[kLanes];
  KILN_UNROLL
  for (int line = 0; line < kLanes; ++line) lines[line] = load(from + line * from_column);
  KILN_UNROLL
  for (int round = 1; round < kLanes; round *= 2) {
    KILN_UNROLL
    for (int pair = 0; pair < kLanes / 2; ++pair) {
      dealt[pair] = hn::ConcatEven(kFloats, lines[2 * pair + 1], lines[2 * pair]);
      dealt[pair + kLanes / 2] = hn::ConcatOdd(kFloats, lines[2 * pair + 1], lines[2 * pair]);
    }
    KILN_UNROLL
    for (int line = 0; line < kLanes; ++line) lines[line] = dealt[line];
  }
  KILN_UNROLL
  for (int line = 0; line < kLanes; ++line) store(lines[line], to + line * to_row);
}

/// The last square of each side overlaps the one before.
void transpose_words(const BlockCopy& block, float* to, const float* from) {
  for (int64_t next_row = 0; next_row < block.rows; next_row += kLanes) {
    const int64_t row = std::min(next_row, block.rows - kLanes);
    for (int64_t next_column = 0; next_column < block.columns; next_column += kLanes) {
      const int64_t column = std::min(next_column, block.columns - kLanes);
      transpose_square(to + row * block.to_row + column, block.to_row, from + row + column * block.from_column,
                       block.from_column);
    }
  }
}

template <typename Word, int kStep>
void take_every(const BlockCopy block, void* to, const void* from) {
  for (int64_t row = 0; row < block.rows; ++row) {
    Word* line = static_cast<Word*>(to) + row * block.to_row;
    const Word* source = static_cast<const Word*>(from) + row * block.from_row;
#pragma omp simd
    for (int64_t column = 0; column < block.columns; ++column) line[column] = source[column * kStep];
  }
}

template <typename Word>
void fill_rows(const BlockCopy block, void* to, const void* from) {
  for (int64_t row = 0; row < block.rows; ++row) {
    Word* line = static_cast<Word*>(to) + row * block.to_row;
    const Word element = static_cast<const Word*>(from)[row * block.from_row];
#pragma omp simd
    for (int64_t column = 0; column < block.columns; ++column) line[column] = element;
  }
}

#endif

void copy(const BlockCopy& block, void* to, const void* from) {
#if HWY_TARGET <= HWY_AVX2
  if (block.to_column == 1 && block.columns >= kLanes) {
    if (block.width == 4 && block.from_row == 1 && block.rows >= kLanes && block.from_column > 1)
      return transpose_words(block, static_cast<float*>(to), static_cast<const float*>(from));
    if (block.width == 4 && block.from_column == 0) return fill_rows<uint32_t>(block, to, from);
    if (block.width == 8 && block.from_column == 0) return fill_rows<uint64_t>(block, to, from);
    if (block.width == 4 && block.from_column == 2) return take_every<uint32_t, 2>(block, to, from);
    if (block.width == 4 && block.from_column == 3) return take_every<uint32_t, 3>(block, to, from);
    if (block.width == 4 && block.from_column == 4) return take_every<uint32_t, 4>(block, to, from);
    if (block.width == 1 && block.from_column == 3) return take_every<uint8_t, 3>(block, to, from);
  }
#endif
  block(to, from);
}

}  // namespace
}  // namespace kiln::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
kiln::cpu::CopyKernel kiln::cpu::copy_kernel(Isa isa) { return KILN_FOR_ISA(isa, copy); }
#endif
