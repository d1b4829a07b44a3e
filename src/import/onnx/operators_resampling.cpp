#include "import/onnx/operators.h"
#include "ops/detection.h"
#include "ops/grid_sample.h"
#include "ops/resize.h"
#include "ops/shapes.h"
#include "ops/windows.h"

namespace kiln::onnx {
namespace {

ResizeOptions resize_options(Call& call) {
  using enum Interpolation;
  using enum Sampling;
  using enum Rounding;
  const auto interpolation = call.choice<Interpolation>(
      "mode", {{"nearest", Nearest}, {"linear", Linear}, {"bilinear", Linear}, {"cubic", Cubic}});
  if (call.opset() < 11) return {interpolation, Asymmetric, Floor};
  return {interpolation,
          call.choice<Sampling>("coordinate_transformation_mode", {{"half_pixel", HalfPixel},
                                                                   {"half_pixel_symmetric", HalfPixelCentred},
                                                                   {"pytorch_half_pixel", HalfPixelOrFirst},
                                                                   {"tf_half_pixel_for_nn", HalfPixelUnshifted},
                                                                   {"align_corners", AlignCorners},
                                                                   {"asymmetric", Asymmetric},
                                                                   {"tf_crop_and_resize", AlignCorners}}),
          call.choice<Rounding>(
              "nearest_mode",
              {{"round_prefer_floor", HalfDown}, {"round_prefer_ceil", HalfUp}, {"floor", Floor}, {"ceil", Ceil}}),
          call.real("cubic_coeff_a", -0.75),
          call.flag("exclude_outside"),
          call.flag("antialias")};
}

/// The least or greatest of the scales.
Fraction common_scale(const Fractions& scales, bool least) {
  Fraction best = scales.at(0);
  for (const Fraction& scale : std::span(scales).subspan(1)) {
    const Size a = best.numerator * scale.denominator, b = scale.numerator * best.denominator;
    best = {least ? min(a, b) : max(a, b), best.denominator * scale.denominator};
  }
  return best;
}

/// They were an attribute before opset 9, and the second input before opset 11.
Fractions given_scales(Call& call) {
  if (call.opset() < 9) {
    const std::vector<double> scales = call.reals("scales");
    return fractions_in(constant(call.graph(), Tensor::from_reals(DType::F32, {std::ssize(scales)}, scales)), "scales");
  }
  const size_t index = call.opset() < 11 ? 1 : 2;
  return call.has_input(index) ? call.fractions_input(index, "scales") : Fractions();
}

Value cropped(Call& call, const Integers& axes, const Shape& shape, const ResizeOptions& options) {
  Value x = call.input(0);
  const Value bounds = split_axis(call.input(1), 0, {2, std::ssize(axes)});
  for (int64_t index = 0; index < std::ssize(axes); ++index) {
    const Values ends = split(flattened(slice_axis(bounds, 1, index, 1)), 0, {1, 1});
    const int axis = static_cast<int>(axes[index]);
    x = crop_and_resize(x, axis, ends[0], ends[1], shape[axis], call.real("extrapolation_value", 0), options);
  }
  return x;
}

Value import_resize(Call& call) {
  const Value x = call.input(0);
  const ResizeOptions options = resize_options(call);
  const auto shrinks_to_fit = call.choice<std::optional<bool>>(
      "keep_aspect_ratio_policy", {{"stretch", {}}, {"not_larger", true}, {"not_smaller", false}});
  Integers axes = call.integers("axes", axes_between(0, x.rank()));
  for (int64_t& axis : axes) axis = normalize_axis(axis, x.rank());
  Fractions given = given_scales(call);
  const Shape wanted = call.has_input(3) ? call.sizes_input(3, "size") : Shape();
  if (given.empty() == wanted.empty() || given.size() + wanted.size() != axes.size()) {
    fail("it needs either scales or sizes, one for each of {} axes", axes.size());
  }
  for (size_t index = 0; index < wanted.size(); ++index) given.push_back({wanted[index], x.size(axes[index])});
  if (!wanted.empty() && shrinks_to_fit) given.assign(given.size(), common_scale(given, *shrinks_to_fit));

  Shape shape = x.shape();
  Fractions scales(x.rank(), {1});
  for (size_t index = 0; index < axes.size(); ++index) {
    const auto& [numerator, denominator] = scales[axes[index]] = given[index];
    Size& size = shape[axes[index]];
    if (wanted.empty()) {
      call.graph().require(1, Requirement::Relation::AtMost, numerator, "a scale must be positive");
      size = floor_divide(size * numerator, denominator);
    } else {
      size = shrinks_to_fit ? floor_divide(size * numerator * 2 + denominator, denominator * 2) : wanted[index];
    }
  }
  call.ignore({"extrapolation_value"});
  if (call.text("coordinate_transformation_mode", "") == "tf_crop_and_resize")
    return cropped(call, axes, shape, options);
  return resize(x, shape, scales, options);
}

Value import_grid_sample(Call& call) {
  using enum Interpolation;
  const auto interpolation = call.choice<Interpolation>(
      "mode", {{"linear", Linear}, {"bilinear", Linear}, {"nearest", Nearest}, {"cubic", Cubic}, {"bicubic", Cubic}});
  const auto outside = call.choice<Outside>(
      "padding_mode", {{"zeros", Outside::Zeros}, {"border", Outside::Edge}, {"reflection", Outside::Reflection}});
  return channels_first(
      grid_sample(channels_last(call.input(0)), call.input(1), interpolation, outside, call.flag("align_corners")));
}

Value import_affine_grid(Call& call) {
  const Shape image = call.sizes_input(1, "size");
  if (image.size() < 3) fail("the size {} has no spatial axes", bracketed(image));
  return affine_grid(float_input(call), {image.begin() + 2, image.end()}, call.flag("align_corners"));
}

Value import_roi_align(Call& call) {
  const bool half_pixel =
      call.choice<bool>("coordinate_transformation_mode", {{"half_pixel", true}, {"output_half_pixel", false}});
  const RoiOptions options{{call.integer("output_height", 1), call.integer("output_width", 1)},
                           call.real("spatial_scale", 1),
                           call.integer("sampling_ratio", 0),
                           half_pixel && call.opset() >= 16,
                           call.choice<Op>("mode", {{"avg", Op::Add}, {"max", Op::Maximum}})};
  return channels_first(roi_align(channels_last(call.input(0)), call.input(1), call.input(2), options));
}

Value import_max_roi_pool(Call& call) {
  const Values columns = split(call.input(1), 1, {1, 4});
  return channels_first(roi_max_pool(channels_last(call.input(0)), columns[1], flattened(columns[0]),
                                     call.integers("pooled_shape"), call.real("spatial_scale", 1)));
}

Value import_non_max_suppression(Call& call) {
  Value boxes = call.input(0);
  if (call.flag("center_point_box")) {
    const Values parts = split(boxes, -1, {2, 2});
    boxes = concat({parts[0] - parts[1] / 2, parts[0] + parts[1] / 2}, -1);
  }
  const auto or_zero = [&](size_t index) {
    return call.has_input(index) ? call.input(index) : size_scalar(call.graph(), 0);
  };
  return non_max_suppression(boxes, call.input(1), or_zero(2), or_zero(3), call.has_input(4) ? call.input(4) : Value());
}

constexpr Operator kResamplingOperators[] = {
    {"AffineGrid", import_affine_grid},  {"GridSample", import_grid_sample},
    {"MaxRoiPool", import_max_roi_pool}, {"NonMaxSuppression", import_non_max_suppression},
    {"Resize", import_resize},           {"RoiAlign", import_roi_align},
    {"Upsample", import_resize},
};

}  // namespace

Operators resampling_operators() { return kResamplingOperators; }

}  // namespace kiln::onnx
