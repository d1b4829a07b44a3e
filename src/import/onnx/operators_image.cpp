// Convolution and pooling. ONNX puts channels first and the graph puts them last, so transposes surround
// each primitive until a pass cancels them.
#include <algorithm>

#include "import/onnx/operators.h"
#include "ops/deformable.h"
#include "ops/indexing.h"
#include "ops/norms.h"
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

Integers filter_extent(Call& call, Value filter) {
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

Value import_conv(Call& call) { return finish_conv(call, convolve(call, call.input(0), call.input(1))); }

Value import_conv_transpose(Call& call) {
  const Value x = channels_last(call.input(0));
  const int axes = x.rank() - 2;
  const Integers extent = filter_extent(call, call.input(1));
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

Value import_deform_conv(Call& call) {
  const Value x = channels_last(call.input(0));
  filter_extent(call, call.input(1));
  const Value y =
      deformable_conv(x, channels_last(call.input(1)), channels_last(call.input(2)),
                      call.has_input(4) ? channels_last(call.input(4)) : Value(), explicit_window(call, x.rank() - 2),
                      call.integer("group", 1), call.integer("offset_group", 1));
  return channels_first(call.has_input(3) ? y + one_for_each(call.input(3), y, -1, "bias") : y);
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

/// From counting an image's cells row by row, to counting them with the first spatial axis fastest.
Value in_column_order(Value cells, Value image) {
  Value result = size_scalar(cells.graph(), 0);
  for (int axis = image.rank() - 2; axis > 0; --axis) {
    const Value length = size_scalar(cells.graph(), image.size(axis));
    result = result * length + binary(Op::Remainder, cells, length);
    cells = cells / length;
  }
  return result;
}

Values import_max_pool(Call& call) {
  const bool by_column = call.flag("storage_order");
  const Pooling pooling(call);
  // The back ends pool floats, which hold every 8-bit integer.
  const DType dtype = pooling.x.dtype();
  const Value cells = byte_size(dtype) == 1 ? cast(pooling.x, DType::F32) : pooling.x;
  const Value pooled = cast(pooling.apply(Op::Maximum, cells), dtype);
  if (call.outputs().size() == 1) return {channels_first(pooled)};
  const Value x = pooling.x, places = max_pool_cells(x, pooled, pooling.extent, pooling.padded());
  const Value planes = positions_along(pooled, 0) * size_scalar(call.graph(), x.size(-1)) + positions_along(pooled, -1);
  const Value starts = planes * size_scalar(call.graph(), product(sizes_between(x, 1, x.rank() - 1)));
  return {channels_first(pooled), channels_first(starts + (by_column ? in_column_order(places, x) : places))};
}

Value import_max_unpool(Call& call) {
  const Value x = call.input(0);
  const int axes = static_cast<int>(sizes_between(x, 2, x.rank()).size());
  const Integers extent = list_of(call, "kernel_shape", axes, 1, {});
  const Window window = explicit_window(call, axes);
  Shape shape = x.shape();
  for (int axis = 0; axis < axes; ++axis) {
    shape[axis + 2] =
        (shape[axis + 2] - 1) * window.strides[axis] + extent[axis] - window.before[axis] - window.after[axis];
  }
  // The indices count the cells of the shape that is given, as the specification says and ONNX Runtime does.
  if (call.has_input(2)) shape = call.sizes_input(2, "shape");
  const Value zeros = expand(scalar(call.graph(), 0, x.dtype()), {product(shape)});
  return reshape(scatter(zeros, flattened(call.input(1)), flattened(x)), shape);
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

constexpr Operator kImageOperators[] = {
    {"AveragePool", import_average_pool},
    {"Col2Im", import_col2im},
    {"Conv", import_conv},
    {"ConvTranspose", import_conv_transpose},
    {"DeformConv", import_deform_conv},
    {"LpPool", import_lp_pool},
    {"MaxPool", import_max_pool},
    {"MaxUnpool", import_max_unpool},
};

}  // namespace

Value import_channels_last_conv(Call& call) {
  const Value x = call.input(0), filter = call.input(1);
  call.ignore({"kernel_shape"});
  const Window window = sliding_window(call, x, evaluate(sizes_between(filter, 1, filter.rank() - 1)));
  return channels_last(finish_conv(call, conv(x, filter, window, call.integer("group", 1))));
}

Value convolve(Call& call, Value x, Value filter) {
  x = channels_last(x);
  const Integers extent = filter_extent(call, filter);
  const Window window = sliding_window(call, x, extent);
  require_room(x, extent, window);
  return conv(x, channels_last(filter), window, call.integer("group", 1));
}

Operators image_operators() { return kImageOperators; }

}  // namespace kiln::onnx
