// Convolution, pooling and resampling. Filters are [spatial..., in / groups, out].
#include <algorithm>

#include "import/tensorflow/call.h"
#include "ops/activations.h"
#include "ops/resize.h"
#include "ops/shapes.h"
#include "ops/windows.h"

namespace kiln::tensorflow {
namespace {

using Relation = Requirement::Relation;

/// An input with its channels last.
Value image_input(const Call& call, size_t index) {
  const Value x = call.input(index);
  const int rank = call.op().contains("3D") ? 5 : 4;
  if (x.rank() != rank) fail("the image must have rank {}, not {}", rank, x.type());
  return call.has_channels_first() ? channels_last(x) : x;
}

Value in_own_layout(const Call& call, Value x) { return call.has_channels_first() ? channels_first(x) : x; }

/// The spatial entries of a list with one for each axis, where the batch and the channels must have the `least`.
Integers spatial_part(const Call& call, Integers list, int rank, int64_t least, std::string_view role) {
  const auto is_out_of_range = [&](int64_t entry) { return entry < least || entry > Size::kLargest; };
  if (std::ssize(list) != rank || std::ranges::any_of(list, is_out_of_range)) {
    fail("the {} must be {} numbers of at least {}, not {}", role, rank, least, bracketed(list));
  }
  if (call.has_channels_first()) std::rotate(list.begin() + 1, list.begin() + 2, list.end());
  if (list.front() != least || list.back() != least) fail("{} over the batch or the channels are not supported", role);
  return {list.begin() + 1, list.end() - 1};
}

bool pads_to_same(const Call& call) {
  const std::string_view padding = call.text("padding");
  if (padding != "SAME" && padding != "VALID" && padding != "EXPLICIT") fail("the padding \"{}\" is unknown", padding);
  return padding == "SAME";
}

/// With no padding unless it is explicit.
Window given_window(const Call& call, int rank, const Integers& strides) {
  const Integers amounts = call.text("padding") == "EXPLICIT" ? call.integers("explicit_paddings") : Integers(2 * rank);
  Integers sides[2];
  for (size_t index = 0; index < amounts.size(); ++index) sides[index % 2].push_back(amounts[index]);
  return {spatial_part(call, strides, rank, 1, "strides"),
          spatial_part(call, call.integers("dilations", Integers(rank, 1)), rank, 1, "dilations"),
          to_shape(spatial_part(call, sides[0], rank, 0, "paddings")),
          to_shape(spatial_part(call, sides[1], rank, 0, "paddings"))};
}

Window sliding_window(const Call& call, Value x, const Integers& extent, const Integers& strides) {
  Window window = given_window(call, x.rank(), strides);
  if (pads_to_same(call)) window = same_padding(window, x, extent, Surplus::After);
  require_room(x, extent, window);
  return window;
}

Integers filter_extent(Value filter, Value x) {
  if (filter.rank() != x.rank() || !is_static(filter.shape()) || filter.count() == 0) {
    fail("the filter {} must have a fixed shape of the same rank as {}", filter.type(), x.type());
  }
  return evaluate(sizes_between(filter, 0, filter.rank() - 2));
}

/// Dynamic channels, as an input of unknown rank has, are taken to be those that the filter expects.
Value with_channels(Value x, const Size& expected) {
  if (x.size(-1).is_constant()) return x;
  x.graph().require(x.size(-1), Relation::Equal, expected, "the image has {} channels, but the filter takes {}");
  Shape shape = x.shape();
  shape.back() = expected;
  return reshape(x, std::move(shape));
}

Value convolve(const Call& call, Value filter) {
  Value x = image_input(call, 0);
  const Integers extent = filter_extent(filter, x);
  x = with_channels(x, filter.size(-2));
  const int rank = x.rank();
  if (call.op() == "DepthwiseConv2dNative") filter = unsqueeze(merge_axes(filter, rank - 2, rank), {-2});
  const int64_t groups = call.op() == "DepthwiseConv2dNative" ? call.input(1).size(-2).constant()
                                                              : x.size(-1).constant() / filter.size(-2).constant();
  Integers out_first = axes_between(-1, rank - 1);
  const Window window = sliding_window(call, x, extent, call.integers("strides"));
  return in_own_layout(call, conv(x, transpose(filter, std::move(out_first)), window, groups));
}

Value import_conv(const Call& call) { return convolve(call, call.input(1)); }

/// From TensorFlow 1's contrib. Its inputs are the image, the filter, the bias, a side input, and a scale for each of
/// the image and the side input. The side input may be empty if its scale is 0.
Value import_fused_conv(const Call& call) {
  const Value filter = call.input(1);
  const bool is_out_first =
      choose<bool>("filter format", call.text("filter_format", "HWIO"), {{"HWIO", false}, {"OIHW", true}});
  Value y = convolve(call, is_out_first ? transpose(filter, {2, 3, 1, 0}) : filter) * call.scalar_input(4);
  y = y + one_for_each(call.input(2), y, call.has_channels_first() ? 1 : -1, "bias");
  if (call.input(3).count() != 0) y = y + call.input(3) * call.scalar_input(5);
  return choose<bool>("activation", call.text("activation_mode", "Relu"), {{"Relu", true}, {"None", false}}) ? relu(y)
                                                                                                             : y;
}

/// The gradient of a convolution: it gives the shape of that convolution's input, and has its window.
Value import_conv_transpose(const Call& call) {
  const Value filter = call.input(1), gradient = image_input(call, 2);
  const Integers extent = filter_extent(filter, gradient);
  const Value x = with_channels(gradient, filter.size(-1));
  const int rank = x.rank();
  Shape target = sizes_in(call.input(0), "shape of the result");
  int64_t groups = 1;
  if (std::ssize(target) == rank) {
    if (call.has_channels_first()) std::rotate(target.begin() + 1, target.begin() + 2, target.end());
    call.graph().require(target.front(), Relation::Equal, x.size(0), "the batch sizes {} and {} differ");
    if (target.back().is_constant()) groups = target.back().constant() / filter.size(-2).constant();
    call.graph().require(target.back(), Relation::Equal, filter.size(-2) * groups, "it asks for {} channels, not {}");
    target = Shape(target.begin() + 1, target.end() - 1);
  }
  if (target.size() != extent.size()) fail("the shape of the result must have {} sizes", rank);
  const Window given = given_window(call, rank, call.integers("strides"));
  Window window = crop_to(given, x, extent, target, Surplus::After);
  for (int axis = 0; axis < window.rank(); ++axis) {
    const int64_t stride = given.strides[axis];
    const Size excess = window.before[axis] + window.after[axis];
    Size steps = ceil_divide(target[axis], stride);
    if (!pads_to_same(call)) {
      window.before[axis] = given.before[axis];
      window.after[axis] = excess - given.before[axis];
      steps = x.size(axis + 1) + floor_divide(given.after[axis] - window.after[axis], stride);
    }
    call.graph().require(steps, Relation::Equal, x.size(axis + 1),
                         "a result of the shape asked for needs {} cells on an axis of the input, not {}");
  }
  Integers channels_leading = axes_between(-2, rank - 2);
  std::swap(channels_leading[0], channels_leading[1]);
  const Value flipped = transposed_filter(transpose(filter, std::move(channels_leading)), groups);
  return in_own_layout(call, conv_transpose(x, flipped, window, groups));
}

/// The V2 op takes as inputs what the others take as attributes.
Value import_pool(const Call& call) {
  const auto list = [&](size_t index, std::string_view name) {
    return call.op().ends_with("V2") ? integers_in(call.input(index), name) : call.integers(name);
  };
  const Value x = image_input(call, 0);
  const Integers extent = spatial_part(call, list(1, "ksize"), x.rank(), 1, "windows");
  const Window window = sliding_window(call, x, extent, list(2, "strides"));
  const bool averages = call.op().starts_with("Avg");
  return in_own_layout(call,
                       averages ? average_pool(x, extent, window, false, false) : pool(Op::Maximum, x, extent, window));
}

template <Interpolation kInterpolation>
Value import_resize(const Call& call) {
  constexpr bool kIsNearest = kInterpolation == Interpolation::Nearest;
  const Value x = image_input(call, 0);
  const Shape size = sizes_in(call.input(1), "size");
  if (size.size() != 2) fail("the size must be a height and a width, not {}", bracketed(size));
  ResizeOptions options{.interpolation = kInterpolation, .sampling = Sampling::Asymmetric, .rounding = Rounding::Floor};
  if (call.flag("half_pixel_centers"))
    options.sampling = kIsNearest ? Sampling::HalfPixelUnshifted : Sampling::HalfPixel;
  if (call.flag("align_corners")) options = {kInterpolation, Sampling::AlignCorners, Rounding::HalfUp};
  for (const int axis : {1, 2}) {
    call.graph().require(1, Relation::AtMost, min(x.size(axis), size[axis - 1]),
                         "an image needs {} cell or more, not {}");
  }
  return resize(kIsNearest ? x : cast(x, DType::F32), {x.size(0), size[0], size[1], x.size(3)},
                {{1}, {size[0], x.size(1)}, {size[1], x.size(2)}, {1}}, options);
}

template <Value (*kRearrange)(Value, int64_t, BlockOrder)>
Value import_blocks(const Call& call) {
  const Value x = channels_first(image_input(call, 0));
  return in_own_layout(call, channels_last(kRearrange(x, call.integer("block_size"), BlockOrder::CellsFirst)));
}

constexpr Operator kImageOperators[] = {
    {"AvgPool", import_pool},
    {"AvgPool3D", import_pool},
    {"Conv2D", import_conv},
    {"Conv2DBackpropInput", import_conv_transpose},
    {"Conv3D", import_conv},
    {"Conv3DBackpropInputV2", import_conv_transpose},
    {"DepthToSpace", import_blocks<depth_to_space>},
    {"DepthwiseConv2dNative", import_conv},
    {"FusedConv2DBiasActivation", import_fused_conv},
    {"MaxPool", import_pool},
    {"MaxPool3D", import_pool},
    {"MaxPoolV2", import_pool},
    {"ResizeBilinear", import_resize<Interpolation::Linear>},
    {"ResizeNearestNeighbor", import_resize<Interpolation::Nearest>},
    {"SpaceToDepth", import_blocks<space_to_depth>},
};

}  // namespace

Operators image_operators() { return kImageOperators; }

}  // namespace kiln::tensorflow
