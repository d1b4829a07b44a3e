// Convolution, pooling and resampling. ONNX puts channels first and the graph puts them last, so transposes surround
// each primitive until a pass cancels them.
#include <algorithm>

#include "import/onnx/operators.h"
#include "ops/grid_sample.h"
#include "ops/norms.h"
#include "ops/resize.h"
#include "ops/shapes.h"
#include "ops/windows.h"

namespace kiln::onnx {
namespace {

Integers list_of(Call& call, std::string_view name, size_t count, int64_t least, std::optional<Integers> fallback) {
  Integers list = call.integers(name, std::move(fallback));
  const auto is_out_of_range = [&](int64_t entry) { return entry < least || entry > Size::kLargest; };
  if (list.size() != count || std::any_of(list.begin(), list.end(), is_out_of_range)) {
    fail("{} must be {} numbers of at least {}, not {}", name, count, least, bracketed(list));
  }
  return list;
}

Window explicit_window(Call& call, int axes) {
  const Shape pads = to_shape(list_of(call, "pads", 2 * axes, 0, Integers(2 * axes, 0)));
  return {list_of(call, "strides", axes, 1, Integers(axes, 1)),
          list_of(call, "dilations", axes, 1, Integers(axes, 1)),
          {pads.begin(), pads.begin() + axes},
          {pads.begin() + axes, pads.end()}};
}

/// Nothing unless auto_pad asks for SAME padding.
std::optional<Surplus> same_surplus(Call& call) {
  const bool has_pads = std::ranges::any_of(call.integers("pads", Integers()), [](int64_t pad) { return pad != 0; });
  if (has_pads && call.text("auto_pad", "NOTSET") != "NOTSET") fail("it has both pads and auto_pad");
  return call.choice<std::optional<Surplus>>(
      "auto_pad", {{"NOTSET", {}}, {"VALID", {}}, {"SAME_UPPER", Surplus::After}, {"SAME_LOWER", Surplus::Before}});
}

Window sliding_window(Call& call, Value x, const Integers& extent) {
  const Window window = explicit_window(call, x.rank() - 2);
  const std::optional<Surplus> same = same_surplus(call);
  return same ? same_padding(window, x, extent, *same) : window;
}

Integers filter_extent(Call& call) {
  const Value filter = call.input(1);
  if (filter.rank() != call.input(0).rank() || !is_static(filter.shape())) {
    fail("the filter {} must have a fixed shape of the same rank as {}", filter.type(), call.input(0).type());
  }
  Integers extent = evaluate(sizes_between(filter, 2, filter.rank()));
  if (call.integers("kernel_shape", extent) != extent) fail("kernel_shape differs from the filter {}", filter.type());
  return extent;
}

Value finish_conv(Call& call, Value result) {
  return channels_first(call.has_input(2) ? result + one_for_each(call.input(2), result, -1, "bias") : result);
}

Value import_conv(Call& call) {
  const Value x = channels_last(call.input(0));
  const Integers extent = filter_extent(call);
  const Window window = sliding_window(call, x, extent);
  require_room(x, extent, window);
  return finish_conv(call, conv(x, channels_last(call.input(1)), window, call.integer("group", 1)));
}

Value import_conv_transpose(Call& call) {
  const Value x = channels_last(call.input(0));
  const int axes = x.rank() - 2;
  const Integers extent = filter_extent(call);
  const Integers growth = list_of(call, "output_padding", axes, 0, Integers(axes, 0));
  const std::optional<Surplus> same = same_surplus(call);
  const bool has_target = same || call.has("output_shape");
  Window window = explicit_window(call, axes);
  Shape target;
  for (int axis = 0; axis < axes; ++axis) {
    window.after[axis] = (has_target ? 0 : window.after[axis]) - growth[axis];
    target.push_back(x.size(axis + 1) * window.strides[axis]);
  }
  if (call.has("output_shape")) target = to_shape(list_of(call, "output_shape", axes, 1, {}));
  if (has_target) window = crop_to(window, x, extent, target, same.value_or(Surplus::Before));
  const int64_t groups = call.integer("group", 1);
  return finish_conv(call, conv_transpose(x, transposed_filter(call.input(1), groups), window, groups));
}

Value import_col2im(Call& call) {
  const Shape spatial = call.sizes_input(1, "image shape");
  const Integers extent = call.integers_input(2, "block shape");
  if (extent.size() != spatial.size()) fail("the image shape and the block shape differ in rank");
  return fold_patches(call.input(0), spatial, extent, explicit_window(call, static_cast<int>(extent.size())));
}

struct Pooling {
  explicit Pooling(Call& call)
      : x(channels_last(call.input(0))),
        extent(list_of(call, "kernel_shape", x.rank() - 2, 1, {})),
        window(sliding_window(call, x, extent)),
        partial_windows(call.flag("ceil_mode") && !same_surplus(call)) {
    require_room(x, extent, padded());
  }

  Window padded() const { return partial_windows ? keep_partial_windows(window, extent) : window; }
  Value apply(Op combine, Value cells) const { return pool(combine, cells, extent, padded()); }

  Value x;
  Integers extent;
  Window window;
  bool partial_windows;
};

Value import_max_pool(Call& call) {
  call.ignore({"storage_order"});  // It is for the indices.
  const Pooling pooling(call);
  // The back ends pool floats, which hold every 8-bit integer.
  const DType dtype = pooling.x.dtype();
  const Value cells = byte_size(dtype) == 1 ? cast(pooling.x, DType::F32) : pooling.x;
  return channels_first(cast(pooling.apply(Op::Maximum, cells), dtype));
}

Value import_average_pool(Call& call) {
  const auto [x, extent, window, partial_windows] = Pooling(call);
  return channels_first(average_pool(x, extent, window, partial_windows, call.flag("count_include_pad")));
}

Value import_lp_pool(Call& call) {
  const Pooling pooling(call);
  const auto sum = [&](Value terms) { return pooling.apply(Op::Add, terms); };
  return channels_first(vector_norm(pooling.x, call.integer("p", 2), sum));
}

ResizeOptions resize_options(Call& call) {
  call.ignore({"extrapolation_value"});  // It and the region of interest are for tf_crop_and_resize.
  using enum Interpolation;
  using enum Sampling;
  using enum Rounding;
  return {call.choice<Interpolation>("mode", {{"nearest", Nearest}, {"linear", Linear}, {"cubic", Cubic}}),
          call.choice<Sampling>("coordinate_transformation_mode", {{"half_pixel", HalfPixel},
                                                                   {"half_pixel_symmetric", HalfPixelCentred},
                                                                   {"pytorch_half_pixel", HalfPixelOrFirst},
                                                                   {"tf_half_pixel_for_nn", HalfPixelUnshifted},
                                                                   {"align_corners", AlignCorners},
                                                                   {"asymmetric", Asymmetric}}),
          call.choice<Rounding>(
              "nearest_mode",
              {{"round_prefer_floor", HalfDown}, {"round_prefer_ceil", HalfUp}, {"floor", Floor}, {"ceil", Ceil}}),
          call.real("cubic_coeff_a", -0.75),
          call.flag("exclude_outside"),
          call.flag("antialias")};
}

/// The least or greatest of the scales.
Fraction common_scale(const Fractions& scales, bool least) {
  const auto is_smaller = [](const Fraction& a, const Fraction& b) {
    const Size difference = a.numerator * b.denominator - b.numerator * a.denominator;
    if (!difference.is_constant()) fail("keep_aspect_ratio_policy needs fixed sizes");
    return difference.constant() < 0;
  };
  const auto [smallest, largest] = std::minmax_element(scales.begin(), scales.end(), is_smaller);
  return least ? *smallest : *largest;
}

Value import_resize(Call& call) {
  const Value x = call.input(0);
  const ResizeOptions options = resize_options(call);
  const auto shrinks_to_fit = call.choice<std::optional<bool>>(
      "keep_aspect_ratio_policy", {{"stretch", {}}, {"not_larger", true}, {"not_smaller", false}});
  Integers axes = call.integers("axes", axes_between(0, x.rank()));
  for (int64_t& axis : axes) axis = normalize_axis(axis, x.rank());
  Fractions given = call.has_input(2) ? call.fractions_input(2, "scales") : Fractions();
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

constexpr Operator kOperators[] = {
    {"AveragePool", import_average_pool},
    {"Col2Im", import_col2im},
    {"Conv", import_conv},
    {"ConvTranspose", import_conv_transpose},
    {"GridSample", import_grid_sample},
    {"LpPool", import_lp_pool},
    {"MaxPool", import_max_pool},
    {"Resize", import_resize},
};

}  // namespace

Operators image_operators() { return kOperators; }

}  // namespace kiln::onnx
