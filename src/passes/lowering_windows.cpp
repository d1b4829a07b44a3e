#include "passes/lowering_windows.h"

#include <algorithm>

#include "eval/elementwise.h"
#include "eval/strided.h"
#include "ops/builder.h"
#include "ops/shapes.h"

namespace kiln {
namespace {

constexpr int64_t kMostTaps = 11;  ///< On one axis.

Value padded(const Node& node, const Window& window, Op combine) {
  const auto with_ends = [](Shape spatial) {
    spatial.insert(spatial.begin(), 0);
    spatial.emplace_back(0);
    return spatial;
  };
  return pad(node.input(0), with_ends(window.before), with_ends(window.after),
             constant(node.graph(), identity_of(combine, node.output().dtype())));
}

/// What one tap on one spatial axis reads of a padded image.
Value tap_of(Value image, const Node& node, const Window& window, int axis, int64_t tap) {
  return slice_axis(image, axis + 1, tap * window.dilations[axis], node.output().size(axis + 1), window.strides[axis]);
}

/// One axis at a time, so that the last, whose slices are strided, has the fewest elements left.
Value pool_slices(const Node& node, const Window& window, const Integers& taps) {
  const Op combine = node.attributes().op("combine");
  Value x = padded(node, window, combine);
  for (int axis = 0; axis < window.rank(); ++axis) {
    Value total = tap_of(x, node, window, axis, 0);
    for (int64_t tap = 1; tap < taps[axis]; ++tap) total = binary(combine, total, tap_of(x, node, window, axis, tap));
    x = total;
  }
  return x;
}

Value convolve_slices(const Node& node, const Window& window, const Integers& taps) {
  const Value image = padded(node, window, Op::Add), filter = reshape(node.input(1), {element_count(taps)});
  Value total;
  int64_t position = 0;
  for_each_index(taps, [&](const Integers& tap) {
    Value term = image;
    for (int axis = 0; axis < window.rank(); ++axis) term = tap_of(term, node, window, axis, tap[axis]);
    term = term * slice_axis(filter, 0, position++, 1);
    total = total ? term + total : term;
  });
  return total;
}

}  // namespace

std::optional<Value> repeat_channels(const Node& node, const Target& /*target*/) {
  constexpr int64_t kMostRepeats = 15;  // More fill the vectors of a product.
  if (node.op() != Op::Conv || node.input(1).size(-1) != 1 || !node.output().size(-1).is_constant())
    return std::nullopt;
  const int64_t groups = node.attributes().integer("groups"), channels = node.output().size(-1).constant();
  if (groups == 1 || channels <= groups || channels > groups * kMostRepeats) return std::nullopt;
  const Value x = node.input(0);
  Shape apart = x.shape(), merged = x.shape();
  apart.emplace_back(channels / groups);
  merged.back() = channels;
  return conv(reshape(expand(unsqueeze(x, {x.rank()}), apart), merged), node.input(1), Window::from(node.attributes()),
              channels);
}

std::optional<Value> window_to_slices(const Node& node, const Target& /*target*/) {
  if (node.op() != Op::Pool && node.op() != Op::Conv) return std::nullopt;
  const Window window = Window::from(node.attributes());
  const bool is_plane = node.input(0).size(-1) == 1 && node.output().size(-1) == 1;
  if (node.op() == Op::Pool) {
    const Integers& taps = node.attributes().integers("extent");
    if (std::ranges::max(taps) > kMostTaps || (!is_plane && node.output().dtype() == DType::F32)) return std::nullopt;
    return pool_slices(node, window, taps);
  }
  if (!is_plane || window.rank() > 2 || window.strides.back() != 1 || !is_static(node.input(1).shape()))
    return std::nullopt;
  const Integers taps = evaluate(std::span(node.input(1).shape()).subspan(1, window.rank()));
  if (std::ranges::max(taps) > kMostTaps || element_count(taps) == 0) return std::nullopt;
  return convolve_slices(node, window, taps);
}

}  // namespace kiln
