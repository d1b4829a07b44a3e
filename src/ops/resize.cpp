#include "ops/resize.h"

#include <utility>

#include "base/error.h"
#include "ops/activations.h"
#include "ops/arithmetic.h"
#include "ops/shapes.h"

namespace kiln {
namespace {

/// Position x of the result samples the input at (slope * x + offset) / divisor.
struct Line {
  Size slope;
  Size offset;
  Size divisor;
};

Line sampling_line(Sampling sampling, const Size& size, const Size& new_size, const Fraction& scale) {
  const auto& [grown, from] = scale;
  switch (sampling) {
    case Sampling::Asymmetric: return {from, 0, grown};
    case Sampling::HalfPixel: return {from * 2, from - grown, grown * 2};
    case Sampling::HalfPixelOrFirst: return {from * 2, (from - grown) * min(new_size - 1, 1), grown * 2};
    case Sampling::HalfPixelCentred: return {from * 2, from - grown + size * grown - new_size * from, grown * 2};
    case Sampling::HalfPixelUnshifted: return {from * 2, from, grown * 2};
    case Sampling::AlignCorners: return {size - 1, 0, max(new_size - 1, 1)};
  }
  std::unreachable();
}

/// The line whose floor is the rounded value of this one.
Line rounded(const Line& line, Rounding rounding) {
  const auto& [slope, offset, divisor] = line;
  switch (rounding) {
    case Rounding::Floor: return line;
    case Rounding::Ceil: return {slope, offset + divisor - 1, divisor};
    case Rounding::HalfDown: return {slope * 2, offset * 2 + divisor - 1, divisor * 2};
    case Rounding::HalfUp: return {slope * 2, offset * 2 + divisor, divisor * 2};
  }
  std::unreachable();
}

/// Whether floor(line(x)) = floor(x / factor) for every x.
bool repeats_each_cell(const Line& line, const Size& factor) {
  return factor.is_constant() && line.divisor == line.slope * factor && line.offset.range().low >= 0 &&
         (line.slope - line.offset).range().low >= 1;
}

class AxisResampler {
 public:
  AxisResampler(Value x, int axis, const Size& new_size, const Line& line, const ResizeOptions& options)
      : x_(x), axis_(axis), options_(options) {
    // No coordinate is below -1, so one more than it is natural, and a truncating division is its floor.
    const Value shifted = iota(x.graph(), new_size) * number(line.slope) + number(line.offset + line.divisor);
    const Value divisor = number(line.divisor);
    cell_ = shifted / divisor - 1;
    fraction_ = real(binary(Op::Remainder, shifted, divisor)) / real(divisor);
  }

  AxisResampler(Value x, int axis, Value coordinates, const ResizeOptions& options)
      : x_(x), axis_(axis), options_(options) {
    const Value whole = unary(Op::Floor, coordinates);
    cell_ = cast(whole, DType::I64);
    fraction_ = real(coordinates - whole);
  }

  Value nearest() const { return read(cell_); }

  Value linear() const {
    const Value share = spread(fraction_);
    return read(cell_) * (1 - share) + read(cell_ + 1) * share;
  }

  Value interpolated() const { return options_.interpolation == Interpolation::Linear ? linear() : cubic(); }

  Value cubic() const {
    Value sum, total;
    for (const int tap : {-1, 0, 1, 2}) {
      const Value weight = weigh(cell_ + tap, fraction_ - tap);
      const Value term = read(cell_ + tap) * spread(weight);
      sum = sum ? sum + term : term;
      total = total ? total + weight : weight;
    }
    return options_.exclude_outside ? sum / spread(total) : sum;
  }

  /// The number of taps depends on the scale, so they lie along an axis of their own.
  Value antialiased(const Fraction& scale) const {
    const int64_t support = options_.interpolation == Interpolation::Cubic ? 2 : 1;
    const Size radius = max(ceil_divide(scale.denominator * support, scale.numerator), support);
    const Value taps = iota(x_.graph(), radius * 2) - number(radius - 1);
    const Value cells = unsqueeze(cell_, {1}) + taps;
    const Value stretch = minimum(real(number(scale.numerator)) / real(number(scale.denominator)), 1);
    const Value weights = weigh(cells, (unsqueeze(fraction_, {1}) - real(taps)) * stretch);
    const Value shares = unsqueeze(weights / reduce(Op::Add, weights, {1}), axes_between(2, x_.rank() - axis_ + 1));
    return squeeze(reduce(Op::Add, read(cells) * shares, {axis_ + 1}), {axis_ + 1});
  }

 private:
  Value number(const Size& size) const { return size_scalar(x_.graph(), size); }
  Value real(Value integers) const { return cast(integers, is_float(x_.dtype()) ? x_.dtype() : DType::F32); }
  Value spread(Value vector) const { return along_axis(vector, axis_, x_.rank()); }
  Value inside(Value cells) const { return clamp(cells, 0, number(x_.size(axis_) - 1)); }
  Value read(Value cells) const { return gather(x_, inside(cells), axis_); }

  Value weigh(Value cells, Value distance) const {
    const Value weight = interpolation_weight(distance, options_.interpolation, options_.cubic_coefficient);
    return options_.exclude_outside ? select(equal(cells, inside(cells)), weight, 0) : weight;
  }

  Value x_;
  int axis_;
  const ResizeOptions& options_;
  Value cell_;      ///< The floor of each coordinate.
  Value fraction_;  ///< And the rest of it.
};

/// Interpolates integers as floats, and rounds the result.
Value through_floats(Value x, const std::function<Value(Value)>& interpolate) {
  return cast(unary(Op::Round, interpolate(cast(x, byte_size(x.dtype()) > 2 ? DType::F64 : DType::F32))), x.dtype());
}

}  // namespace

Value crop_and_resize(Value x, int axis, Value start, Value end, const Size& size, double fill,
                      const ResizeOptions& options) {
  Graph& graph = x.graph();
  const bool is_nearest = options.interpolation == Interpolation::Nearest;
  if (!is_nearest && !is_float(x.dtype())) {
    return through_floats(x, [&](Value real) { return crop_and_resize(real, axis, start, end, size, fill, options); });
  }
  if (options.antialias) fail("a crop cannot be antialiased");
  const Value last = size_scalar(graph, x.size(axis) - 1, start.dtype());
  const Value gaps = size_scalar(graph, size - 1, start.dtype()), extent = (end - start) * last;
  Value coordinates =
      start * last + select(equal(gaps, 0), extent / 2, cast(iota(graph, size), start.dtype()) * extent / gaps);
  const Value is_inside = along_axis(both(less_equal(0, coordinates), less_equal(coordinates, last)), axis, x.rank());
  if (is_nearest) {
    const bool takes_floor = options.rounding == Rounding::Floor || options.rounding == Rounding::HalfUp;
    const double half = options.rounding == Rounding::HalfUp || options.rounding == Rounding::HalfDown ? 0.5 : 0;
    coordinates = takes_floor ? coordinates + half : unary(Op::Ceil, coordinates - half);
  }
  const AxisResampler resampler(x, axis, coordinates, options);
  return select(is_inside, is_nearest ? resampler.nearest() : resampler.interpolated(), fill);
}

Value interpolation_weight(Value distance, Interpolation interpolation, double cubic_coefficient) {
  const Value d = absolute(distance);
  if (interpolation == Interpolation::Linear) return relu(1 - d);
  // Keys' cubic convolution kernel.
  const double a = cubic_coefficient;
  const Value near = (d * (a + 2) - (a + 3)) * d * d + 1;
  const Value far = (((d - 5) * d + 8) * d - 4) * a;
  return select(less_equal(d, 1), near, select(less(d, 2), far, 0));
}

Value resize(Value x, const Shape& shape, const Fractions& scales, const ResizeOptions& options) {
  const bool is_nearest = options.interpolation == Interpolation::Nearest;
  if (!is_nearest && !is_float(x.dtype())) {
    return through_floats(x, [&](Value real) { return resize(real, shape, scales, options); });
  }
  Shape repeats(x.rank(), 1);
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Size size = x.size(axis);
    Fraction scale = scales.at(axis);
    if (scale.numerator == scale.denominator && shape.at(axis) == size) continue;
    if (const std::optional<Size> whole = divide_exactly(scale.numerator, scale.denominator)) scale = {*whole};
    Line line = sampling_line(options.sampling, size, shape[axis], scale);
    if (is_nearest) line = rounded(line, options.rounding);
    if (is_nearest && shape[axis] == size * scale.numerator && repeats_each_cell(line, scale.numerator)) {
      repeats[axis] = scale.numerator;
      continue;
    }
    const AxisResampler resampler(x, axis, shape[axis], line, options);
    if (is_nearest) {
      x = resampler.nearest();
    } else if (options.antialias && (scale.numerator - scale.denominator).range().low < 0) {
      x = resampler.antialiased(scale);
    } else {
      x = resampler.interpolated();
    }
  }
  return repeat_elements(x, repeats);
}

}  // namespace kiln
