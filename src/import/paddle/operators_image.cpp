// Convolution, pooling and resampling. Transposes surround each primitive until a pass cancels them.
#include <algorithm>
#include <cmath>

#include "import/paddle/operators.h"
#include "ops/arithmetic.h"
#include "ops/bounds.h"
#include "ops/composites.h"
#include "ops/deformable.h"
#include "ops/grid_sample.h"
#include "ops/shapes.h"
#include "ops/windows.h"

namespace kiln::paddle {
namespace {

bool has_channels_last(Call& call) {
  const std::string_view layout = call.text("data_format", "NCHW");
  if (layout.starts_with("NC") || layout == "AnyLayout") return false;
  if (!layout.starts_with('N') || !layout.ends_with('C')) fail("the layout \"{}\" is not supported", layout);
  return true;
}

Value with_channels_last(Call& call, const std::function<Value(Value)>& function) {
  return with_channels_first(call, [&](Value x) { return channels_first(function(channels_last(x))); });
}

/// One number for each spatial axis, each at least `least`, which is also the default.
Integers per_axis(Call& call, std::string_view name, size_t count, int64_t least) {
  Integers list = call.has(name) ? call.integers(name) : Integers(count, least);
  const auto is_out_of_range = [&](int64_t entry) { return entry < least || entry > Size::kLargest; };
  if (list.size() != count || std::ranges::any_of(list, is_out_of_range)) {
    fail("{} must be {} numbers of at least {}, not {}", name, count, least, bracketed(list));
  }
  return list;
}

Window window_of(Call& call, Value x, const Integers& extent) {
  const size_t axes = extent.size();
  Window window{per_axis(call, "strides", axes, 1), Integers(axes, 1), Shape(axes), Shape(axes)};
  enum Padding { Explicit, Valid, Same };
  const auto padding =
      call.choice<Padding>("padding_algorithm", {{"EXPLICIT", Explicit}, {"VALID", Valid}, {"SAME", Same}});
  if (padding == Same) return same_padding(window, x, extent, Surplus::After);  // Paddle drops the dilations here.
  window.dilations = per_axis(call, "dilations", axes, 1);
  if (padding == Valid) return window;
  const size_t sides = call.integers("paddings").size() == axes ? 1 : 2;
  const Integers amounts = per_axis(call, "paddings", sides * axes, 0);
  for (size_t axis = 0; axis < axes; ++axis) {
    window.before[axis] = amounts[sides * axis];
    window.after[axis] = amounts[sides * axis + sides - 1];
  }
  return window;
}

Integers filter_extent(Value filter, Value x) {
  if (filter.rank() != x.rank() || !is_static(filter.shape())) {
    fail("the filter {} must have a fixed shape of the same rank as {}", filter.type(), x.type());
  }
  return evaluate(sizes_between(filter, 2, filter.rank()));
}

Value import_conv(Call& call) {
  return with_channels_last(call, [&](Value x) {
    const Value filter = call.operand("Filter");
    const Integers extent = filter_extent(filter, x);
    const Window window = window_of(call, x, extent);
    require_room(x, extent, window);
    return conv(x, channels_last(filter), window, call.integer("groups", 1));
  });
}

Value import_deformable_conv(Call& call) {
  const Value x = channels_last(call.operand()), filter = call.operand("Filter");
  const Value mask = call.has_operand("Mask") ? channels_last(call.operand("Mask")) : Value();
  return channels_first(deformable_conv(x, channels_last(filter), channels_last(call.operand("Offset")), mask,
                                        window_of(call, x, filter_extent(filter, x)), call.integer("groups", 1),
                                        call.integer("deformable_groups", 1)));
}

Value import_conv_transpose(Call& call) {
  return with_channels_last(call, [&](Value x) {
    const Value filter = call.operand("Filter");
    const Integers extent = filter_extent(filter, x);
    const Integers growth = per_axis(call, "output_padding", extent.size(), 0);
    const Shape target = call.sizes("output_size");
    if (!target.empty() && target.size() != extent.size()) fail("output_size must have {} sizes", extent.size());
    Window window = window_of(call, x, extent);
    for (int axis = 0; axis < window.rank(); ++axis) {
      const Size whole =
          (x.size(axis + 1) - 1) * window.strides[axis] + Size(extent[axis] - 1) * window.dilations[axis] + 1;
      window.after[axis] =
          target.empty() ? window.after[axis] - growth[axis] : whole - window.before[axis] - target[axis];
    }
    const int64_t groups = call.integer("groups", 1);
    return conv_transpose(x, transposed_filter(filter, groups), window, groups);
  });
}

/// Cell i of `cells` covers [floor(i * length / cells), ceil((i + 1) * length / cells)).
Value adaptive_pool(Value x, int axis, int64_t cells, bool averages) {
  const Size& length = x.size(axis);
  if (const std::optional<Size> extent = divide_exactly(length, cells)) {
    const Value parts = split_axis(x, axis, {cells, *extent});
    return squeeze(averages ? mean(parts, {axis + 1}) : reduce(Op::Maximum, parts, {axis + 1}), {axis + 1});
  }
  Graph& graph = x.graph();
  const Value total = size_scalar(graph, length);
  const Value scaled = along_axis(iota(graph, cells), axis, x.rank() + 1) * total;
  const auto count = static_cast<double>(cells);
  const Value first = scaled / count, end = (scaled + total + (count - 1)) / count;
  const Value position = along_axis(iota(graph, length), axis + 1, x.rank() + 1);
  const Value inside = both(less_equal(first, position), less(position, end));
  const Value terms = select(inside, unsqueeze(x, {axis}), averages ? 0 : -INFINITY);
  const Value combined = reduce(averages ? Op::Add : Op::Maximum, terms, {axis + 1});
  return squeeze(averages ? combined / cast(end - first, x.dtype()) : combined, {axis + 1});
}

Value sliding_pool(Call& call, Value x, const Integers& extent, bool averages) {
  Window window = window_of(call, x, extent);
  const bool partial_windows = call.flag("ceil_mode");
  const Shape none(extent.size());
  const bool counts_padding =
      averages && !call.flag("exclusive", true) && (window.before != none || window.after != none);
  const auto room_on = [&](int axis) {
    return window.before[axis] + x.size(axis + 1) + window.after[axis] - extent[axis];
  };
  for (int axis = 0; !partial_windows && axis < window.rank(); ++axis) {
    // Paddle's count of windows rounds towards zero, so the first may overhang by less than a stride.
    const int64_t stride = window.strides[axis];
    const Size overhang = larger(call.graph(), 0 - room_on(axis), 0);
    const Size most = extent[axis] - 1 - window.before[axis] - window.after[axis];
    if (!never_above(call.graph(), most, 0)) window.after[axis] = window.after[axis] + min(overhang, stride - 1);
  }
  if (counts_padding && window.before != window.after) fail("an average that counts uneven padding is not supported");
  const Window padded = partial_windows ? keep_partial_windows(window, extent) : window;
  require_room(x, extent, padded);
  const Value result = averages ? average_pool(x, extent, window, partial_windows, counts_padding)
                                : pool(Op::Maximum, x, extent, padded);
  for (int axis = 0; partial_windows && axis < window.rank(); ++axis) {
    call.graph().require(ceil_divide(room_on(axis), window.strides[axis]) + 1, Requirement::Relation::Equal,
                         result.size(axis + 1), "ceil_mode gives {} windows, but only {} hold any of the input");
  }
  return result;
}

Value import_pool(Call& call) {
  const bool averages = call.choice<bool>("pooling_type", {{"max", false}, {"avg", true}});
  return with_channels_last(call, [&](Value x) {
    const Integers spatial = axes_between(1, x.rank() - 1);
    const bool is_adaptive = call.flag("adaptive");
    call.ignore("ksize");
    if (call.flag("global_pooling") || (is_adaptive && call.integers("ksize") == Integers(spatial.size(), 1))) {
      return averages ? mean(x, spatial) : reduce(Op::Maximum, x, spatial);
    }
    const Integers extent = per_axis(call, "ksize", spatial.size(), 1);
    if (!is_adaptive) return sliding_pool(call, x, extent, averages);
    for (const int64_t axis : spatial) x = adaptive_pool(x, static_cast<int>(axis), extent[axis - 1], averages);
    return x;
  });
}

ResizeOptions resize_options(Call& call) {
  using enum Interpolation;
  using enum Sampling;
  const auto interpolation = call.choice<Interpolation>(
      "interp_method",
      {{"bilinear", Linear}, {"linear", Linear}, {"trilinear", Linear}, {"nearest", Nearest}, {"bicubic", Cubic}});
  if (call.flag("align_corners", true)) return {interpolation, AlignCorners, Rounding::HalfUp};
  const bool is_centred = interpolation == Cubic || (interpolation == Linear && call.integer("align_mode", 1) == 0);
  return {interpolation, is_centred ? HalfPixelOrFirst : Asymmetric, Rounding::Floor};
}

Value import_interpolate(Call& call) {
  return with_channels_first(call, [&](Value x) {
    const int axes = x.rank() - 2;
    if (axes < 1 || axes > 3) fail("{} cannot be interpolated", x.type());
    Shape wanted = call.sizes("OutSize");
    if (call.has_operand("SizeTensor")) wanted = call.sizes("SizeTensor");
    Fractions factors;
    if (call.has("scale") && wanted.empty()) factors = fractions_in(call.numbers("scale", DType::F32), "scales");
    std::erase_if(factors, [](const Fraction& factor) { return factor.numerator.range().high <= 0; });
    if (factors.size() == 1) factors.resize(axes, Fraction(factors.front()));
    if (wanted.empty() && factors.empty()) {
      constexpr std::string_view kNames[] = {"out_d", "out_h", "out_w"};
      for (const std::string_view name : std::span(kNames).last(axes)) wanted.emplace_back(call.integer(name));
    }
    if (std::ssize(wanted) + std::ssize(factors) != axes) fail("it needs a scale or a size for each of {} axes", axes);

    // The first version of these operators uses a scale only to find the size.
    const bool samples_by_size = factors.empty() || (call.is_legacy() && !call.type().ends_with("_v2"));
    Shape shape = x.shape();
    Fractions scales(x.rank(), {1});
    for (int axis = 0; axis < axes; ++axis) {
      const Size& size = x.size(axis + 2);
      shape[axis + 2] =
          factors.empty() ? wanted[axis] : floor_divide(size * factors[axis].numerator, factors[axis].denominator);
      scales[axis + 2] = samples_by_size ? Fraction{shape[axis + 2], size} : factors[axis];
    }
    const ResizeOptions options = resize_options(call);
    for (int axis = 2; axis < x.rank(); ++axis) {
      if (options.interpolation != Interpolation::Cubic || options.sampling == Sampling::AlignCorners) break;
      call.graph().require(min(x.size(axis), 2), Requirement::Relation::AtMost, shape[axis],
                           "bicubic interpolation needs a result of {} cells or more, not {}");
    }
    return resize(x, shape, scales, options);
  });
}

Value import_grid_sample(Call& call) {
  const auto interpolation =
      call.choice<Interpolation>("mode", {{"bilinear", Interpolation::Linear}, {"nearest", Interpolation::Nearest}});
  const auto outside = call.choice<Outside>(
      "padding_mode", {{"zeros", Outside::Zeros}, {"border", Outside::Edge}, {"reflection", Outside::Reflection}});
  return with_channels_last(call, [&](Value x) {
    return grid_sample(x, call.operand("Grid"), interpolation, outside, call.flag("align_corners", true));
  });
}

template <Value (*rearrange)(Value, int64_t, BlockOrder)>
Value import_blocks(Call& call) {
  return with_channels_first(call,
                             [&](Value x) { return rearrange(x, call.integer("factor"), BlockOrder::ChannelsFirst); });
}

Value import_channel_shuffle(Call& call) {
  return with_channels_first(call, [&](Value x) {
    const int64_t groups = call.integer("groups");
    if (groups < 1 || x.rank() != 4) fail("{} cannot be shuffled in {} groups", x.type(), groups);
    return merge_axes(transpose(split_axis(x, 1, {groups, floor_divide(x.size(1), groups)}), {0, 2, 1, 3, 4}), 1, 3);
  });
}

/// One share of the channels comes from the frame before, another from the frame after, and the rest stay.
Value import_temporal_shift(Call& call) {
  return with_channels_first(call, [&](Value x) {
    const int64_t frames = call.integer("seg_num");
    const double share = call.real("shift_ratio", 0.25);
    if (frames < 1 || x.rank() != 4 || !(share >= 0 && share <= 0.5)) fail("{} cannot be shifted as asked", x.type());
    const int64_t channels = x.size(1).constant();
    const auto edge = [&](float shares) {
      return static_cast<int64_t>(static_cast<float>(channels) * shares * static_cast<float>(share));
    };
    Values parts = split(split_axis(x, 0, {floor_divide(x.size(0), frames), frames}), 2,
                         {edge(1), edge(2) - edge(1), channels - edge(2)});
    const Shape more{0, 1, 0, 0, 0}, fewer{0, -1, 0, 0, 0};
    return reshape(concat({pad(parts[0], more, fewer), pad(parts[1], fewer, more), parts[2]}, 2), x.shape());
  });
}

constexpr Operator kImageOperators[] = {
    {"bicubic_interp bilinear_interp linear_interp nearest_interp trilinear_interp "
     "bicubic_interp_v2 bilinear_interp_v2 linear_interp_v2 nearest_interp_v2 trilinear_interp_v2",
     "X OutSize SizeTensor scale=Scale; data_format=data_layout", import_interpolate},
    {"channel_shuffle shuffle_channel", "X; groups=group", import_channel_shuffle},
    {"conv2d conv3d depthwise_conv2d", "X=Input Filter", import_conv},
    {"conv2d_transpose conv3d_transpose depthwise_conv2d_transpose", "X=Input Filter output_size",
     import_conv_transpose},
    {"deformable_conv deformable_conv_v1", "X=Input Offset Filter Mask", import_deformable_conv},
    {"grid_sample grid_sampler", "X Grid", import_grid_sample},
    {"pixel_shuffle", "X; factor=upscale_factor", import_blocks<depth_to_space>},
    {"pixel_unshuffle", "X; factor=downscale_factor", import_blocks<space_to_depth>},
    {"pool2d pool3d max_pool2d_with_index max_pool3d_with_index", "X ksize=kernel_size", import_pool},
    {"temporal_shift", "X", import_temporal_shift},
};

}  // namespace

Value with_channels_first(Call& call, const std::function<Value(Value)>& function) {
  const Value x = call.operand();
  return has_channels_last(call) && x.rank() > 2 ? channels_last(function(channels_first(x))) : function(x);
}

Operators image_operators() { return kImageOperators; }

}  // namespace kiln::paddle
