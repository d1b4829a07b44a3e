#include "passes/lowering_reductions.h"

#include <algorithm>
#include <bit>

#include "eval/elementwise.h"
#include "ir/view.h"
#include "ops/builder.h"
#include "passes/lowering.h"

namespace kiln {
namespace {

/// Rows that lie side by side in memory are reduced together, so that this many count as one.
constexpr int64_t kAdjacentRows = 64;
/// Below this many elements, a row or a bundle of adjacent ones takes less time than another launch.
constexpr int64_t kLongStridedRow = 1 << 15;
constexpr int64_t kLongContiguousRow = 1 << 17;
constexpr int64_t kShortestSplitRow = 1024;
constexpr int64_t kShortestPart = 64;

/// A reduction's work at the target's optimum, in bundles of adjacent rows.
struct Work {
  Work(const Shape& domain, const Integers& axes, const Target& target) {
    double rows = 1;
    for (int64_t axis = 0; axis < std::ssize(domain); ++axis) {
      const bool is_reduced = std::binary_search(axes.begin(), axes.end(), axis);
      const auto size =
          static_cast<double>(is_reduced ? at_optimum(domain[axis], target) : at_optimum(domain[axis], target, 1));
      (is_reduced ? length : rows) *= size;
      if (axis > axes.back()) width = std::min<double>(width * size, kAdjacentRows);
    }
    bundles = rows / width;
  }

  double bundles = 1;
  double width = 1;
  double length = 1;
};

/// Cuts the longest run of adjacent reduced axes into a fixed number of parts. The first stage reduces within a part
/// and nothing else, so that it reads whole lines of memory.
class Split {
 public:
  Split(const Shape& domain, const Integers& axes, const Target& target) : reduced_(domain) {
    int64_t longest = 0;
    for (size_t first = 0, last = 0; first < axes.size(); first = ++last) {
      while (last + 1 < axes.size() && axes[last + 1] == axes[last] + 1) ++last;
      const Size length = product(std::span(domain).subspan(axes[first], last - first + 1));
      if (at_optimum(length, target) <= longest) continue;
      longest = at_optimum(length, target);
      axis_ = axes[first];
      merged_ = domain;
      merged_.erase(merged_.begin() + axis_ + 1, merged_.begin() + axes[last] + 1);
      merged_[axis_] = length;
      last_axes_.assign(axes.begin(), axes.begin() + static_cast<int64_t>(first) + 1);
      for (size_t later = last + 1; later < axes.size(); ++later)
        last_axes_.push_back(axes[later] - (axes[last] - axis_) + 1);
    }
    for (const int64_t axis : axes) reduced_[axis] = 1;
    // A power of two is more than half of what is wanted, so the first stage is not split again.
    const double wanted = static_cast<double>(target.parallel_rows) / Work(merged_, {axis_}, target).bundles;
    const int64_t most = std::max<int64_t>(longest / kShortestPart, 1);
    parts_ = static_cast<int64_t>(
        std::bit_floor(static_cast<uint64_t>(std::clamp<double>(wanted, 1, static_cast<double>(most)))));
  }

  bool divides() const { return parts_ > 1; }

  /// The operand of the first stage.
  Value in_parts(Value x, Op combine) const {
    const Size part = ceil_divide(merged_[axis_], parts_);
    Shape after(merged_.size(), 0);
    after[axis_] = part * parts_ - merged_[axis_];
    Shape shape = merged_;
    shape[axis_] = part;
    shape.insert(shape.begin() + axis_, parts_);
    return reshape(
        pad(reshape(x, merged_), Shape(merged_.size(), 0), after, constant(x.graph(), identity_of(combine, x.dtype()))),
        shape);
  }

  Value finish(Op combine, Value parts) const {
    Attributes attributes{{"combine", combine}, {"axes", Integers{axis_ + 1}}, {"parts", int64_t{1}}};
    const Value partial = make(parts.graph(), Op::Reduce, {parts}, std::move(attributes));
    return reshape(reduce(combine, partial, last_axes_), reduced_);
  }

 private:
  Shape reduced_;
  Shape merged_;  ///< The domain with the run as one axis.
  int64_t axis_ = 0;
  int64_t parts_ = 1;
  Integers last_axes_;  ///< Those of the second stage.
};

/// The first element of each row, or zero if the rows are empty.
Value first_of_rows(Value x, const Integers& axes) {
  const Shape zeros(x.rank(), 0);
  Shape shape = x.shape();
  Shape after = zeros;
  for (const int64_t axis : axes) {
    shape[axis] = min(shape[axis], 1);
    after[axis] = 1 - shape[axis];
  }
  return pad(slice(x, zeros, Integers(x.rank(), 1), shape), zeros, after);
}

/// x * scale + shift, where the scale and the shift are the same all along a row. The shift may be null.
struct Affine {
  Value x;
  Value scale;
  Value shift;
};

/// Whether the value is a convolution's result, with at most a few terms added.
bool follows_convolution(Value x, int depth = 3) {
  x = without_reshapes(x);
  if (x.op() == Op::Conv) return true;
  return x.op() == Op::Add && depth > 0 &&
         std::ranges::any_of(x.producer().inputs(), [&](Value term) { return follows_convolution(term, depth - 1); });
}

Affine as_affine(const Node& normalize, const Target& target) {
  const Value x = normalize.input(0);
  const Integers& axes = normalize.attributes().integers("axes");
  const double epsilon = normalize.attributes().real("epsilon");
  const Split split(x.shape(), axes, target);
  Size length = 1;
  for (const int64_t axis : axes) length = length * x.size(axis);
  const auto average = [&](Value parts) {
    return split.finish(Op::Add, parts) / size_scalar(x.graph(), length, x.dtype());
  };

  if (normalize.attributes().integer("centred") == 0) {
    const Value parts = split.in_parts(x, Op::Add);
    return {x, 1 / sqrt(average(parts * parts) + epsilon)};
  }
  // Moments about a sample do not cancel as moments about zero do when the mean is large. But a convolution can gather
  // only those about zero, and of its 16-bit results more was lost in the rounding.
  const Value sample = target.norm_folding_results > 0 && follows_convolution(x) ? Value() : first_of_rows(x, axes);
  const Value parts = split.in_parts(sample ? x - sample : x, Op::Add);
  const Value offset = average(parts);
  const Value scale = 1 / sqrt(maximum(average(parts * parts) - offset * offset, 0.0) + epsilon);
  return {x, scale, -(sample ? sample + offset : offset) * scale};
}

bool is_long_normalize(const Node& node, const Target& target) {
  return node.op() == Op::Normalize &&
         has_few_long_rows(node.input(0).shape(), node.attributes().integers("axes"), target);
}

/// If the value's one user is an `op` with a constant that is the same all along a row, that constant.
Value row_constant_after(Value value, Op op, const Integers& axes) {
  if (!value.has_one_user() || value.users().front()->op() != op) return {};
  const Node& user = *value.users().front();
  const Value other = user.input(user.input(0) == value ? 1 : 0);
  const auto is_repeated = [&](int64_t axis) { return other.rank() == 0 || other.size(axis) == 1; };
  const bool suits = other.is_constant() && user.output().shape() == value.shape();
  return suits && std::all_of(axes.begin(), axes.end(), is_repeated) ? other : Value();
}

}  // namespace

bool has_few_long_rows(const Shape& domain, const Integers& axes, const Target& target) {
  if (axes.empty()) return false;
  const Work work(domain, axes, target);
  const bool is_contiguous = axes.front() + axes.size() == domain.size();
  const bool is_long = work.length >= kShortestSplitRow &&
                       work.length * work.width >= (is_contiguous ? kLongContiguousRow : kLongStridedRow);
  return is_long && 2 * work.bundles <= static_cast<double>(target.parallel_rows);
}

std::optional<Value> split_long_reduce(const Node& node, const Target& target) {
  if (node.op() != Op::Reduce) return std::nullopt;
  const Value x = node.input(0);
  const Integers& axes = node.attributes().integers("axes");
  if (!has_few_long_rows(x.shape(), axes, target)) return std::nullopt;
  const Op combine = node.attributes().op("combine");
  const Split split(x.shape(), axes, target);
  if (!split.divides()) return std::nullopt;
  return split.finish(combine, split.in_parts(x, combine));
}

std::optional<Value> split_long_normalize(const Node& node, const Target& target) {
  const Node* normalize = &node;
  for (const Op op : {Op::Add, Op::Multiply}) {
    if (normalize->op() == op) normalize = &normalize->input(normalize->input(0).is_constant() ? 1 : 0).producer();
  }
  if (!is_long_normalize(*normalize, target)) return std::nullopt;

  const Integers& axes = normalize->attributes().integers("axes");
  Value last = normalize->output();
  const Value gain = row_constant_after(last, Op::Multiply, axes);
  if (gain) last = last.users().front()->output();
  const Value bias = row_constant_after(last, Op::Add, axes);
  if (bias) last = last.users().front()->output();
  if (last != node.output()) return std::nullopt;

  auto [x, scale, shift] = as_affine(*normalize, target);
  if (gain) scale = scale * gain;
  if (gain && shift) shift = shift * gain;
  if (bias) shift = shift ? shift + bias : bias;
  return shift ? x * scale + shift : x * scale;
}

}  // namespace kiln
