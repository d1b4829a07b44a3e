#include "ops/gguf.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "ops/arithmetic.h"
#include "ops/digits.h"
#include "ops/shapes.h"

namespace kiln {
namespace {

/// Reads the fields of all blocks at once. Each is a matrix with a row for each block.
class Blocks {
 public:
  explicit Blocks(Value rows) : rows_(rows) {}

  Value bytes(int64_t offset, int64_t count) const { return slice_axis(rows_, 1, offset, count); }
  Value signed_bytes(int64_t offset, int64_t count) const { return as_float(cast(bytes(offset, count), DType::I8)); }
  Value half(int64_t offset) const {
    return as_float(reinterpret(from_digits(bytes(offset, 2), 256, 2, DType::U16), DType::F16));
  }
  Value single(int64_t offset) const {
    return reinterpret(from_digits(bytes(offset, 4), 256, 4, DType::U32), DType::F32);
  }

  /// `count` codes of `bits` each. A run of bytes gives the lowest code of each byte, then the next of each, and so on.
  Value codes(int64_t offset, int64_t count, int64_t bits, int64_t run) const {
    const int64_t planes = 8 / bits;
    const Value digits = to_digits(bytes(offset, count / planes), int64_t{1} << bits, planes);
    return as_float(merge_axes(move_axis(split_axis(digits, 1, {count / planes / run, run, planes}), 3, 2), 1, 4));
  }

 private:
  Value rows_;
};

Value look_up(std::span<const double> table, Value codes) {
  const Tensor entries = Tensor::from_reals(DType::F32, {std::ssize(table)}, table);
  return gather(constant(codes.graph(), entries), cast(codes, DType::I32), 0);
}

Value look_up_bytes(double (*meaning)(int), Value bytes) {
  std::array<double, 256> table{};
  for (int byte = 0; byte < 256; ++byte) table[byte] = meaning(byte);
  return look_up(table, bytes);
}

/// Gives each of the levels the factor of its part of the block.
Value spread(Value factors, Value levels) {
  return repeat_elements(factors, {1, floor_divide(levels.size(1), factors.size(1))});
}

Value scaled(Value levels, Value scales) { return spread(scales, levels) * levels; }

constexpr double kUnevenLevels[] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
/// Twice the floats of 4 bits. Their scales are halved.
constexpr double kFourBitFloats[] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

Value five_bits(const Blocks& blocks, int64_t offset) {
  return blocks.codes(offset, 32, 1, 1) * 16 + blocks.codes(offset + 4, 32, 4, 16);
}

Value decode_q2_k(const Blocks& blocks) {
  const Value levels = blocks.codes(16, 256, 2, 32);
  const Values factors = split(blocks.codes(0, 32, 4, 16), 1, {16, 16});
  return scaled(levels, blocks.half(80) * factors[0]) - spread(blocks.half(82) * factors[1], levels);
}

Value decode_q3_k(const Blocks& blocks) {
  const Value scales = blocks.codes(96, 16, 4, 8) + blocks.codes(104, 16, 2, 4) * 16 - 32;
  return scaled(blocks.codes(32, 256, 2, 32) + blocks.codes(0, 256, 1, 32) * 4 - 4, blocks.half(108) * scales);
}

/// Twelve bytes hold eight scales and eight minima of 6 bits. The last four of each borrow the top bits of the first.
Value with_six_bit_factors(const Blocks& blocks, Value levels) {
  const Values low = split(blocks.codes(12, 8, 4, 4), 1, {4, 4});
  const auto factors = [&](int64_t which) {
    const Value first = blocks.bytes(4 + 4 * which, 4);
    return blocks.half(2 * which) *
           concat({as_float(binary(Op::Both, first, 63)), low[which] + as_float(first / 64) * 16}, 1);
  };
  return scaled(levels, factors(0)) - spread(factors(1), levels);
}

Value decode_q6_k(const Blocks& blocks) {
  const Value levels = blocks.codes(0, 256, 4, 64) + blocks.codes(128, 256, 2, 32) * 16 - 32;
  return scaled(levels, blocks.half(208) * blocks.signed_bytes(192, 16));
}

Value decode_iq4_xs(const Blocks& blocks) {
  const Value scales = blocks.codes(4, 8, 4, 1) + blocks.codes(2, 8, 2, 1) * 16 - 32;
  return scaled(look_up(kUnevenLevels, blocks.codes(8, 256, 4, 16)), blocks.half(0) * scales);
}

/// A byte is a fraction of 256. Each multiplication by 3 brings up its next ternary digit.
Value decode_tq1_0(const Blocks& blocks) {
  const auto digits = [&](int64_t offset, int64_t count, int64_t planes) {
    const Value bytes = unsqueeze(blocks.bytes(offset, count), {1});
    const Value powers = binary(Op::Power, 3, cast(iota(bytes.graph(), planes), DType::U8));
    return merge_axes(cast(bytes * unsqueeze(powers, {1}), DType::I32) * 3 / 256, 1, 3);
  };
  return blocks.half(52) * as_float(concat({digits(0, 32, 5), digits(32, 16, 5), digits(48, 4, 4)}, 1) - 1);
}

Value decode_mxfp4(const Blocks& blocks) {
  const auto scale = [](int byte) { return std::ldexp(1, byte - 128); };
  return look_up_bytes(scale, blocks.bytes(0, 1)) * look_up(kFourBitFloats, blocks.codes(1, 32, 4, 16));
}

Value decode_nvfp4(const Blocks& blocks) {
  const auto scale = [](int byte) {
    const int exponent = byte / 8 % 16, mantissa = byte % 8;
    return byte == 127 ? 0 : exponent == 0 ? std::ldexp(mantissa, -10) : std::ldexp(8 + mantissa, exponent - 11);
  };
  return scaled(look_up(kFourBitFloats, blocks.codes(4, 64, 4, 8)), look_up_bytes(scale, blocks.bytes(0, 4)));
}

struct Format {
  std::string_view name;
  int64_t elements;
  int64_t bytes;
  Value (*decode)(const Blocks&);
};

// clang-format off
constexpr Format kFormats[] = {
    {"q1_0", 128, 18, [](const Blocks& b) { return b.half(0) * (b.codes(2, 128, 1, 1) * 2 - 1); }},
    {"q2_0", 64, 18, [](const Blocks& b) { return b.half(0) * (b.codes(2, 64, 2, 1) - 1); }},
    {"q4_0", 32, 18, [](const Blocks& b) { return b.half(0) * (b.codes(2, 32, 4, 16) - 8); }},
    {"q4_1", 32, 20, [](const Blocks& b) { return b.half(0) * b.codes(4, 32, 4, 16) + b.half(2); }},
    {"q5_0", 32, 22, [](const Blocks& b) { return b.half(0) * (five_bits(b, 2) - 16); }},
    {"q5_1", 32, 24, [](const Blocks& b) { return b.half(0) * five_bits(b, 4) + b.half(2); }},
    {"q8_0", 32, 34, [](const Blocks& b) { return b.half(0) * b.signed_bytes(2, 32); }},
    {"q8_1", 32, 36, [](const Blocks& b) { return b.half(0) * b.signed_bytes(4, 32); }},
    {"q2_k", 256, 84, decode_q2_k},
    {"q3_k", 256, 110, decode_q3_k},
    {"q4_k", 256, 144, [](const Blocks& b) { return with_six_bit_factors(b, b.codes(16, 256, 4, 32)); }},
    {"q5_k", 256, 176,
     [](const Blocks& b) { return with_six_bit_factors(b, b.codes(48, 256, 4, 32) + b.codes(16, 256, 1, 32) * 16); }},
    {"q6_k", 256, 210, decode_q6_k},
    {"q8_k", 256, 292, [](const Blocks& b) { return b.single(0) * b.signed_bytes(4, 256); }},
    {"iq4_nl", 32, 18, [](const Blocks& b) { return b.half(0) * look_up(kUnevenLevels, b.codes(2, 32, 4, 16)); }},
    {"iq4_xs", 256, 136, decode_iq4_xs},
    {"tq1_0", 256, 54, decode_tq1_0},
    {"tq2_0", 256, 66, [](const Blocks& b) { return b.half(64) * (b.codes(0, 256, 2, 32) - 1); }},
    {"mxfp4", 32, 17, decode_mxfp4},
    {"nvfp4", 64, 36, decode_nvfp4},
};
// clang-format on

}  // namespace

Value decode_gguf(Value bytes, std::string_view format, const Shape& shape) {
  const Format* found = std::ranges::find(kFormats, format, &Format::name);
  if (found == std::end(kFormats)) fail("the GGUF format \"{}\" is not supported", format);
  if (bytes.dtype() != DType::U8 || bytes.rank() != 1) fail("blocks must be a vector of uint8, not {}", bytes.type());
  if (shape.empty() || modulo(shape.back(), found->elements) != 0) {
    fail("the rows of {} do not divide into blocks of {}", bracketed(shape), found->elements);
  }
  const Size count = floor_divide(product(shape), found->elements);
  bytes.graph().require(bytes.size(0), Requirement::Relation::Equal, count * found->bytes,
                        "there are {} bytes, but the blocks take {}");
  return reshape(found->decode(Blocks(reshape(bytes, {count, found->bytes}))), shape);
}

}  // namespace kiln
