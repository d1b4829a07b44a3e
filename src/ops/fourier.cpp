// Inside, signals are [rows, parts, length], so that each part is contiguous.
#include "ops/fourier.h"

#include <numbers>

#include "base/error.h"
#include "ops/arithmetic.h"
#include "ops/indexing.h"
#include "ops/shapes.h"

namespace kiln {
namespace {

/// Up to this length, one product with the whole table beats the passes over memory that a split needs.
constexpr int64_t kLongestDirect = 512;
constexpr int64_t kLargestRadix = 64;

/// exp(sign * 2 pi i * steps / period), with the parts on a new axis before the last. The steps are reduced as
/// integers, so that the angles stay exact.
Value roots(Value steps, const Size& period, int sign, DType dtype) {
  Graph& graph = steps.graph();
  const Value turns = cast(binary(Op::Remainder, steps, size_scalar(graph, period)), DType::F64) /
                      size_scalar(graph, period, DType::F64);
  const Value angles = unsqueeze(turns * (sign * 2 * std::numbers::pi), {-2});
  return cast(concat({unary(Op::Cos, angles), unary(Op::Sin, angles)}, -2), dtype);
}

Value outer_steps(Graph& graph, const Size& rows, const Size& columns) {
  return unsqueeze(iota(graph, rows), {1}) * iota(graph, columns);
}

/// The parts are on the axis before the last, and `a` may be real.
Value complex_product(Value a, Value b) {
  if (a.size(-2) == 1) return a * b;
  const Values x = split(a, -2, {1, 1}), y = split(b, -2, {1, 1});
  return x[0] * b + x[1] * concat({-y[1], y[0]}, -2);
}

/// The first `bins` bins, by the definition.
Value direct(Value x, const Size& bins, int sign) {
  const Size& length = x.size(2);
  Value table = roots(outer_steps(x.graph(), length, bins), length, sign, x.dtype());
  if (x.size(1) == 2) table = concat({table, concat({-slice_axis(table, 1, 1, 1), slice_axis(table, 1, 0, 1)}, 1)}, 0);
  return split_axis(matmul(merge_axes(x, 1, 3), merge_axes(table, 1, 3)), 1, {2, bins});
}

/// Cooley and Tukey's split, for a length that is the product of the factors.
Value factored(Value x, std::span<const Size> factors, int sign) {
  if (factors.size() == 1) return direct(x, factors[0], sign);
  const Size &rows = x.size(0), &radix = factors[0], rest = product(factors.subspan(1));
  const Value columns = merge_axes(move_axis(split_axis(x, 2, {radix, rest}), 3, 1), 0, 2);
  const Value twiddles = roots(outer_steps(x.graph(), rest, radix), radix * rest, sign, x.dtype());
  const Value turned = complex_product(split_axis(direct(columns, radix, sign), 0, {rows, rest}), twiddles);
  const Value bins = factored(merge_axes(transpose(turned, {0, 3, 2, 1}), 0, 2), factors.subspan(1), sign);
  return merge_axes(move_axis(split_axis(bins, 0, {rows, radix}), 1, 3), 2, 4);
}

/// Nothing if a prime factor is too large.
std::optional<Shape> factors_of(int64_t length) {
  Shape factors;
  while (length > (factors.empty() ? kLongestDirect : kLargestRadix)) {
    int64_t radix = 1;
    for (int64_t divisor = 2; divisor <= kLongestDirect && divisor * divisor <= length; ++divisor) {
      if (length % divisor == 0 && (divisor <= kLargestRadix || radix == 1)) radix = divisor;
    }
    if (radix == 1) break;
    factors.emplace_back(radix);
    length /= radix;
  }
  factors.emplace_back(length);
  return length <= kLongestDirect ? std::optional(factors) : std::nullopt;
}

Value zero_extended(Value x, const Size& length) { return pad(x, {0, 0, 0}, {0, 0, length - x.size(2)}); }

/// Bluestein's identity, 2nk = n^2 + k^2 - (k - n)^2, makes any length a convolution, which is padded until it splits.
Value by_chirp(Value x, int sign) {
  Graph& graph = x.graph();
  const Size length = x.size(2), least = max(length * 2 - 1, 1);
  const Shape factors{min(least, 32), min(ceil_divide(least, 32), 32), ceil_divide(least, 1024)};
  const Size padded = product(factors);
  const auto chirp = [&](Value places, int turn) { return roots(places * places, length * 2, turn, x.dtype()); };
  const Value places = iota(graph, padded);
  const Value filter = unsqueeze(chirp(minimum(places, size_scalar(graph, padded) - places), -sign), {0});
  const Value signal = zero_extended(complex_product(x, chirp(iota(graph, length), sign)), padded);
  const Value spectrum = complex_product(factored(signal, factors, -1),
                                         factored(filter, factors, -1) / size_scalar(graph, padded, x.dtype()));
  return complex_product(slice_axis(factored(spectrum, factors, 1), 2, 0, length), chirp(iota(graph, length), sign));
}

/// Which bins of a real signal's spectrum are real themselves.
Value are_real(Value bins, const Size& length) {
  return either(equal(bins, 0), equal(bins * 2, size_scalar(bins.graph(), length)));
}

Value transform(Value x, const Size& bins, int sign) {
  const std::optional<Shape> factors = x.size(2).is_constant() ? factors_of(x.size(2).constant()) : std::nullopt;
  if (factors && factors->size() == 1) return direct(x, bins, sign);
  const Value spectrum = slice_axis(factors ? factored(x, *factors, sign) : by_chirp(x, sign), 2, 0, bins);
  if (x.size(1) == 2) return spectrum;
  // Rounding noise in their imaginary parts would flip their phase.
  const Value is_noise = both(are_real(iota(x.graph(), bins), x.size(2)), equal(positions_along(spectrum, 1), 1));
  return select(is_noise, 0, spectrum);
}

}  // namespace

Value dft(Value x, int64_t axis, const Size& length, const FourierOptions& options) {
  Graph& graph = x.graph();
  const int along = normalize_axis(axis, x.rank());
  if (along == x.rank() - 1 || (x.size(-1) != 1 && x.size(-1) != 2) || !is_float(x.dtype())) {
    fail("{} has no signal on axis {}: it needs floats, and a last axis of the fixed size 1 or 2", x.type(), axis);
  }
  graph.require(1, Requirement::Relation::AtMost, length, "a transform needs {} point or more, not {}");
  const Value moved = move_axis(x, along, -1);
  const Size half = floor_divide(length, 2) + 1;
  Value lines = merge_axes(moved, 0, x.rank() - 2);
  if (options.inverse && options.one_sided) {
    // Each bin but the real ones stands for its conjugate too, which doubles its share of the real part.
    lines = zero_extended(lines, half) * (2 - cast(are_real(iota(graph, half), length), x.dtype()));
  }
  lines = transform(zero_extended(lines, length), options.one_sided && !options.inverse ? half : length,
                    options.inverse ? 1 : -1);
  if (options.inverse)
    lines = slice_axis(lines, 1, 0, options.one_sided ? 1 : 2) / size_scalar(graph, length, x.dtype());
  return move_axis(split_axis(lines, 0, sizes_between(moved, 0, x.rank() - 2)), -1, along);
}

Value frames_of(Value signal, const Size& length, const Size& step) {
  Graph& graph = signal.graph();
  if (signal.rank() != 3) fail("the signal must be [batch, samples, parts], not {}", signal.type());
  graph.require(1, Requirement::Relation::AtMost, step, "the step must be {} or more, not {}");
  graph.require(length, Requirement::Relation::AtMost, signal.size(1), "a frame has {} samples, but the signal has {}");
  const Value starts = iota(graph, floor_divide(signal.size(1) - length, step) + 1) * size_scalar(graph, step);
  return gather(signal, unsqueeze(starts, {1}) + iota(graph, length), 1);
}

Value cosine_window(Graph& graph, const Size& length, const Size& period, const std::vector<double>& coefficients) {
  const Value angles =
      cast(iota(graph, length), DType::F64) * (2 * std::numbers::pi) / size_scalar(graph, period, DType::F64);
  Value sum = scalar(graph, coefficients.at(0), DType::F64);
  for (int term = 1; term < std::ssize(coefficients); ++term) {
    sum = sum + unary(Op::Cos, angles * term) * (term % 2 == 0 ? coefficients[term] : -coefficients[term]);
  }
  return sum;
}

}  // namespace kiln
