#include "passes/lowering_products.h"

#include <algorithm>
#include <numeric>

#include "ir/view.h"
#include "ops/builder.h"
#include "passes/lowering.h"

namespace kiln {
namespace {

constexpr int64_t kFewChannels = 4;
/// Folded taps are copies, so more of them cost more in traffic than they save in arithmetic.
constexpr int64_t kMostFoldedChannels = 32;
/// Fewer multiply-adds than this take less time than the copy that would pad them.
constexpr int64_t kLargeProduct = 1 << 22;

/// The parts of a convolution with one group.
struct Convolution {
  static std::optional<Convolution> match(const Node& node, Op op) {
    if (node.op() != op || node.attributes().integer("groups") != 1 || !is_static(node.input(1).shape()))
      return std::nullopt;
    const Integers filter = evaluate(node.input(1).shape());
    const Shape& result = node.output().shape();
    return Convolution{node.input(0),
                       node.input(1),
                       Window::from(node.attributes()),
                       {filter.begin() + 1, filter.end() - 1},
                       {result.begin() + 1, result.end() - 1},
                       filter.back()};
  }

  bool has_unit_strides() const { return element_count(window.strides) == 1; }
  bool has_few_channels(const Target& target) const {
    return channels > 0 && channels <= kFewChannels && channels % target.channel_multiple != 0;
  }
  bool has_adjacent_taps() const {
    return std::ranges::equal(taps, window.dilations,
                              [](int64_t count, int64_t step) { return count == 1 || step == 1; });
  }
  bool skips_cells() const { return !std::ranges::equal(window.strides, taps, std::less_equal()); }
  bool tiles() const {
    const Shape none(taps.size(), 0);
    return taps == window.strides && has_adjacent_taps() && window.before == none && window.after == none;
  }

  Value x;
  Value filter;
  Window window;
  Integers taps;
  Shape positions;  ///< The result's spatial sizes.
  int64_t channels;
};

/// Pads or crops one axis to `length`, of which `before` are new.
Value pad_to(Value x, int axis, const Size& length, const Size& before = 0) {
  Shape befores(x.rank(), 0);
  Shape afters(x.rank(), 0);
  befores[axis] = before;
  afters[axis] = length - before - x.size(axis);
  return pad(x, befores, afters);
}

/// Whether the image comes from memory in which each channel is a plane, as most models' inputs do.
bool is_planar(Value x) {
  while (class_of(x.op()) == OpClass::Elementwise && x.producer().input(0).shape() == x.shape())
    x = x.producer().input(0);
  return view_of(x).strides.back() != 1;
}

/// [n, positions * block..., c] to [n, positions..., block... * c], or with c outermost in the last axis.
Value space_to_depth(Value x, const Shape& positions, const Integers& block, bool channels_outermost) {
  const int rank = static_cast<int>(block.size());
  Shape split{x.size(0)};
  Shape result{x.size(0)};
  Integers permutation{0};
  for (int axis = 0; axis < rank; ++axis) {
    split.insert(split.end(), {positions[axis], block[axis]});
    result.push_back(positions[axis]);
    permutation.push_back(1 + 2 * axis);
  }
  for (int axis = 0; axis < rank; ++axis) permutation.push_back(2 + 2 * axis);
  permutation.insert(channels_outermost ? permutation.end() - rank : permutation.end(), 1 + 2 * rank);
  split.push_back(x.size(-1));
  result.push_back(x.size(-1) * element_count(block));
  return reshape(transpose(reshape(x, split), permutation), result);
}

/// [n, positions..., block... * c] to [n, positions * block..., c].
Value depth_to_space(Value x, const Integers& block) {
  const int rank = static_cast<int>(block.size());
  Shape result = x.shape();
  Shape split(result.begin(), result.end() - 1);
  Integers permutation{0};
  for (int axis = 0; axis < rank; ++axis) {
    split.emplace_back(block[axis]);
    result[axis + 1] = result[axis + 1] * block[axis];
    permutation.insert(permutation.end(), {1 + axis, 1 + rank + axis});
  }
  result.back() = floor_divide(result.back(), element_count(block));
  split.push_back(result.back());
  permutation.push_back(1 + 2 * rank);
  return reshape(transpose(reshape(x, split), permutation), result);
}

/// The same convolution at stride 1, over blocks as large as its strides.
Value convolve_blocks(const Convolution& convolution) {
  auto [x, filter, window, taps, positions, channels] = convolution;
  // The order within a block follows memory, so that the copy reads runs.
  const bool planar = is_planar(x);
  Shape block_taps;
  for (int axis = 0; axis < window.rank(); ++axis) {
    const int64_t stride = window.strides[axis];
    block_taps.emplace_back(ceil_divide(taps[axis], stride));
    positions[axis] = positions[axis] + block_taps[axis] - 1;
    x = pad_to(x, axis + 1, positions[axis] * stride, window.before[axis]);
    filter = pad_to(filter, axis + 1, block_taps[axis] * stride);
  }
  const Integers ones(taps.size(), 1);
  const Shape none(taps.size(), 0);
  return conv(space_to_depth(x, positions, window.strides, planar),
              space_to_depth(filter, block_taps, window.strides, planar), {ones, ones, none, none});
}

/// Moves an axis to just before the last, and merges the two.
Value merge_into_channels(Value x, int axis) {
  Integers permutation(x.rank());
  std::ranges::iota(permutation, 0);
  std::rotate(permutation.begin() + axis, permutation.begin() + axis + 1, permutation.end() - 1);
  Shape shape = x.shape();
  shape.back() = shape.back() * shape[axis];
  shape.erase(shape.begin() + axis);
  return reshape(transpose(x, permutation), shape);
}

}  // namespace

std::optional<Value> conv_to_product(const Node& node, const Target& target) {
  const std::optional<Convolution> convolution = Convolution::match(node, Op::Conv);
  if (!convolution || !convolution->tiles()) return std::nullopt;
  const Value x = convolution->x;
  const Value filter = convolution->filter;
  if (convolution->has_unit_strides())
    return matmul(x, transpose(reshape(filter, {filter.size(0), filter.size(-1)}), {1, 0}));
  // An input that a convolution can read as it lies is not worth a copy.
  if (convolution->channels % target.channel_multiple == 0 && !is_planar(x)) return std::nullopt;
  return convolve_blocks(*convolution);
}

std::optional<Value> conv_transpose_to_conv(const Node& node, const Target& target) {
  const std::optional<Convolution> convolution = Convolution::match(node, Op::ConvTranspose);
  if (!convolution || !convolution->has_adjacent_taps()) return std::nullopt;
  if (target.vectorises_channels && convolution->skips_cells()) return std::nullopt;  // Most taps would be zeros.
  auto [x, filter, window, taps, positions, channels] = *convolution;
  // Cell r of block j is the sum over q of x[j - q] * filter[q * stride + r].
  const Integers ones(taps.size(), 1);
  Window over_blocks{ones, ones};
  Shape block_taps;
  for (int axis = 0; axis < window.rank(); ++axis) {
    const int64_t stride = window.strides[axis];
    const int64_t margin = ceil_divide(taps[axis], stride) - 1;
    // Blocks that would be cropped whole are not computed.
    const auto cropped = [&](const Size& crop) {
      return crop.is_constant() ? std::clamp<int64_t>(crop.constant() / stride, 0, margin) : 0;
    };
    over_blocks.before.emplace_back(margin - cropped(window.before[axis]));
    over_blocks.after.emplace_back(margin - cropped(window.after[axis]));
    window.before[axis] = window.before[axis] - cropped(window.before[axis]) * stride;
    block_taps.emplace_back(margin + 1);
    filter = pad_to(filter, axis + 1, (margin + 1) * stride);
  }
  const Size cells = element_count(window.strides);
  const Size all_taps = product(block_taps);
  Shape shape = block_taps;
  shape.insert(shape.begin(), cells * filter.size(0));
  shape.emplace_back(channels);
  filter =
      reshape(space_to_depth(filter, block_taps, window.strides, false), {filter.size(0), all_taps, cells, channels});
  filter = reshape(transpose(slice_axis(filter, 1, all_taps - 1, all_taps, -1), {2, 0, 1, 3}), shape);

  Value result = conv(x, filter, over_blocks);
  if (cells != 1) result = depth_to_space(result, window.strides);
  for (int axis = 0; axis < window.rank(); ++axis)
    result = pad_to(result, axis + 1, positions[axis], 0 - window.before[axis]);
  return result;
}

std::optional<Value> fold_strides(const Node& node, const Target& target) {
  const std::optional<Convolution> convolution = Convolution::match(node, Op::Conv);
  if (!convolution || !convolution->has_few_channels(target) || convolution->has_unit_strides()) return std::nullopt;
  if (convolution->skips_cells() || !convolution->has_adjacent_taps()) return std::nullopt;
  return convolve_blocks(*convolution);
}

std::optional<Value> fold_taps(const Node& node, const Target& target) {
  std::optional<Convolution> convolution = Convolution::match(node, Op::Conv);
  if (!convolution || !convolution->has_few_channels(target)) return std::nullopt;
  auto& [x, filter, window, taps, positions, channels] = *convolution;
  int axis = window.rank() - 1;
  while (axis >= 0 && taps[axis] == 1) --axis;
  if (axis < 0) return std::nullopt;

  // Of a long window, only runs of taps are folded. What is left of it is dilated, and keeps the stride.
  const int64_t folded = taps[axis] * channels <= kMostFoldedChannels ? taps[axis] : target.channel_multiple;
  const int64_t left = ceil_divide(taps[axis], folded);
  const int64_t dilation = window.dilations[axis];
  const int64_t step = left == 1 ? std::exchange(window.strides[axis], 1) : 1;
  const Size length = (positions[axis] - 1) * window.strides[axis] + (left - 1) * folded * dilation + 1;

  // Slices of a dynamic Iota are index arithmetic, where a table of offsets would be read for every element.
  const Value counting = iota(node.graph(), length * step + folded * dilation);
  const Value cells =
      reshape(slice_axis(counting, 0, 0, length, step), {length, 1}) + slice_axis(counting, 0, 0, folded, dilation);
  x = pad_to(x, axis + 1, (length - 1) * step + (folded - 1) * dilation + 1, window.before[axis]);
  Shape runs = filter.shape();
  runs[axis + 1] = folded;
  runs.insert(runs.begin() + axis + 1, left);
  filter = reshape(pad_to(filter, axis + 1, left * folded), runs);
  window.dilations[axis] = left == 1 ? 1 : folded * dilation;
  window.before[axis] = window.after[axis] = 0;
  return conv(merge_into_channels(gather(x, cells, axis + 1), axis + 2), merge_into_channels(filter, axis + 2), window);
}

std::optional<Value> outer_product_to_multiply(const Node& node, const Target& /*target*/) {
  if (node.op() != Op::MatMul || node.input(0).size(-1) != 1 || node.input(1).size(-2) != 1) return std::nullopt;
  return node.input(0) * node.input(1);
}

std::optional<Value> thin_product_to_sum(const Node& node, const Target& /*target*/) {
  if (node.op() != Op::MatMul || !is_float(node.output().dtype())) return std::nullopt;
  const Value left = node.input(0), right = node.input(1);
  if (right.is_constant() || right.size(-1) != 1) return std::nullopt;
  Shape line = right.shape();
  std::swap(line.back(), line.end()[-2]);
  return reshape(reduce(Op::Add, left * reshape(right, line), {node.output().rank() - 1}), node.output().shape());
}

std::optional<Value> pad_depth(const Node& node, const Target& target) {
  const bool is_linear = node.op() == Op::MatMul && node.input(1).is_constant() && node.input(1).rank() == 2;
  if (!is_linear && !Convolution::match(node, Op::Conv)) return std::nullopt;
  const Value x = node.input(0);
  const Value weights = node.input(1);
  const int summed = is_linear ? 0 : weights.rank() - 1;
  const int64_t depth = weights.size(summed).constant();
  const Shape& result = node.output().shape();
  const int64_t rows = at_optimum(product(std::span(result).first(result.size() - 1)), target);
  const bool pays = depth > kFewChannels && rows >= kLargeProduct / at_optimum(weights.count(), target);
  if (depth % target.channel_multiple == 0 || !pays) return std::nullopt;
  const int64_t padded = round_up(depth, target.channel_multiple);
  return remake(node, {pad_to(x, x.rank() - 1, padded), pad_to(weights, summed, padded)});
}

}  // namespace kiln
