#include "ops/digits.h"

#include <bit>
#include <numeric>

#include "base/error.h"
#include "ops/shapes.h"

namespace kiln {
namespace {

Value place_values(Graph& graph, int64_t radix, int64_t count, DType dtype) {
  Integers powers(count, 1);
  for (int64_t place = 1; place < count; ++place) powers[place] = powers[place - 1] * radix;
  return constant(graph, Tensor::from_integers(dtype, {count}, powers));
}

/// Cuts the last axis, or adds zeros to it.
Value with_length(Value x, const Size& length) {
  Shape after(x.rank(), 0);
  after.back() = length - x.size(-1);
  return pad(x, Shape(x.rank(), 0), after);
}

int64_t bits_in(DType word) {
  if (word != DType::U8 && word != DType::U32) fail("packed words must be uint8 or uint32, not {}", word);
  return 8 * static_cast<int64_t>(byte_size(word));
}

int64_t bits_in(const Coding& coding) {
  const auto [radix, count] = coding;
  if (radix < 2 || radix > 256 || count < 1)
    fail("codes cannot be packed in groups of {} to the base {}", count, radix);
  int64_t numbers = 1;
  for (int64_t digit = 0; digit < count; ++digit) {
    if (__builtin_mul_overflow(numbers, radix, &numbers)) fail("{} codes to the base {} exceed 63 bits", count, radix);
  }
  return static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(numbers - 1)));
}

DType holder_of(int64_t bits) {
  return bits <= 8 ? DType::U8 : bits <= 16 ? DType::U16 : bits <= 32 ? DType::U32 : DType::U64;
}

/// The same row of bits, in numbers of another width.
Value regroup_bits(Value x, int64_t from, int64_t to) {
  const int64_t piece = std::gcd(from, to), radix = int64_t{1} << piece;
  return from_digits(to_digits(x, radix, from / piece), radix, to / piece, holder_of(to));
}

}  // namespace

Value to_digits(Value numbers, int64_t radix, int64_t count) {
  if (count == 1) return numbers;
  const Value shifted = unsqueeze(numbers, {-1}) / place_values(numbers.graph(), radix, count, numbers.dtype());
  return merge_axes(binary(Op::Remainder, shifted, static_cast<double>(radix)), numbers.rank() - 1, shifted.rank());
}

Value from_digits(Value digits, int64_t radix, int64_t count, DType dtype) {
  if (count == 1) return cast(digits, dtype);
  const Size length = ceil_divide(digits.size(-1), count);
  const Value groups = split_axis(cast(with_length(digits, length * count), dtype), -1, {length, count});
  return squeeze(reduce(Op::Add, groups * place_values(digits.graph(), radix, count, dtype), {-1}), {-1});
}

Value pack_codes(Value codes, const Coding& coding, DType word) {
  if (codes.dtype() != DType::U8) fail("codes must be uint8, not {}", codes.dtype());
  const int64_t bits = bits_in(coding);
  return regroup_bits(from_digits(codes, coding.radix, coding.count, holder_of(bits)), bits, bits_in(word));
}

Value unpack_codes(Value words, const Coding& coding, const Size& length) {
  const int64_t bits = bits_in(coding), word = bits_in(words.dtype());
  words.graph().require(words.size(-1), Requirement::Relation::Equal,
                        ceil_divide(ceil_divide(length, coding.count) * bits, word),
                        "there are {} packed words, but the codes take {}");
  const Value codes = to_digits(regroup_bits(words, word, bits), coding.radix, coding.count);
  return cast(slice_axis(codes, -1, 0, length), DType::U8);
}

}  // namespace kiln
