#include "passes/storage.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/parallel.h"
#include "eval/interpreter.h"
#include "ir/view.h"
#include "passes/fusion_reads.h"
#include "passes/quantized.h"

namespace kiln {
namespace {

constexpr double kLargestHalf = 65504;
constexpr double kSmallestNormalHalf = 0x1p-14;
/// The mildest mask constant in common use. In 16 bits it would swallow the score that it is added to.
constexpr double kMaskMagnitude = 1e4;
constexpr int64_t kBigTable = 1 << 16;
/// A product no deeper than this is an outer product or a change of coordinates, such as positions times frequencies.
constexpr int64_t kShallowDepth = 4;
/// A tap this large costs four of the eleven bits that its operands have in f16.
constexpr double kSteepTap = 16;

bool is_product(Op op) { return op == Op::MatMul || op == Op::Conv || op == Op::ConvTranspose || op == Op::Attention; }

/// NaNs are left out. An infinity is a mask, and would look like an overflow if it were narrowed.
double largest_magnitude(const Tensor& tensor) {
  const Tensor singles = converted(tensor, DType::F32);
  const auto* elements = singles.data<float>();
  const int64_t count = singles.count();
  const auto take = [](float& largest, float element) { largest = std::max(largest, std::abs(element)); };
  // A whole model's weights pass through here, and a loop of fixed length vectorises.
  constexpr int kLanes = 16;
  std::array<float, kLanes> lanes{};
  int64_t index = 0;
  for (; index + kLanes <= count; index += kLanes) {
    for (int lane = 0; lane < kLanes; ++lane) take(lanes[lane], elements[index + lane]);
  }
  for (; index < count; ++index) take(lanes[0], elements[index]);
  return std::ranges::max(lanes);
}

/// The operands whose magnitudes bound a constant's. Weights are mostly moved and scaled, which need not be done for
/// that.
Values bounding_operands(Value constant) {
  const Node& node = constant.producer();
  if (node.op() == Op::Gather || is_widening(constant)) return {node.input(0)};
  return node.op() == Op::Multiply || class_of(node.op()) == OpClass::Movement ? node.inputs() : Values();
}

/// The largest magnitudes of the constants that have no such operands. They are most of a model, so all cores read
/// them.
std::unordered_map<Value, double> measure_constants(const std::vector<const Node*>& nodes) {
  Values pending;
  for (const Node* node : nodes) {
    if (node->output().dtype() != DType::F32) continue;
    std::ranges::copy_if(node->inputs(), std::back_inserter(pending),
                         [](Value x) { return x.is_constant() && is_float(x.dtype()); });
  }
  std::unordered_set<Value> seen;
  std::vector<std::pair<Value, double>> leaves;
  for (size_t next = 0; next < pending.size(); ++next) {
    if (!seen.insert(pending[next]).second) continue;
    const Values operands = bounding_operands(pending[next]);
    if (operands.empty()) leaves.emplace_back(pending[next], 0);
    pending.append_range(operands);
  }
  run_jobs(std::ssize(leaves),
           [&](int64_t index) { leaves[index].second = largest_magnitude(evaluate_constant(leaves[index].first)); });
  return {leaves.begin(), leaves.end()};
}

/// The values from which sums, products and movement alone lead to a logarithm.
std::unordered_set<Value> values_under_logarithms(const std::vector<const Node*>& nodes) {
  const auto is_algebraic = [](Op op) {
    constexpr std::array kOps{Op::Add,  Op::Subtract, Op::Negate, Op::Multiply, Op::Absolute,
                              Op::Sqrt, Op::Power,    Op::Reduce, Op::MatMul,   Op::Conv};
    return class_of(op) == OpClass::Movement || std::ranges::contains(kOps, op);
  };
  std::unordered_set<Value> values;
  for (auto next = nodes.rbegin(); next != nodes.rend(); ++next) {
    const Node* node = *next;
    if (node->op() == Op::Log) {
      // A floor keeps the logarithm finite.
      if (node->input(0).op() == Op::Maximum) node = &node->input(0).producer();
    } else if (!is_algebraic(node->op()) || !values.contains(node->output())) {
      continue;
    }
    values.insert(node->inputs().begin(), node->inputs().end());
  }
  return values;
}

}  // namespace

Storage::Storage(const std::vector<const Node*>& nodes, const Target& target)
    : target_(target), narrow_(target.storage) {
  if (narrow_ == DType::F32) return;
  bounds_ = measure_constants(nodes);
  under_logarithms_ = values_under_logarithms(nodes);
  for (const Node* node : nodes) {
    Facts facts = infer(*node);
    if (is_pinned(*node) && node->output().dtype() == DType::F32) {
      facts.narrows_operands = false;
      facts.magnitude = std::max(facts.magnitude, Magnitude::Grown);
    }
    facts_[node->output()] = facts;
  }
}

std::optional<DType> Storage::byte_type(const Node& node, size_t index) const {
  if (!has_plain_weights(node) || !is_widened_byte(node.input(1))) return std::nullopt;
  const DType left = stored_form(view_base(node, 0, target_), narrow_).dtype();
  const DType right = node.input(1).producer().input(0).dtype();
  if (!takes_bytes(node, left, target_) || right != (left == DType::F8 ? DType::F8 : DType::I8)) return std::nullopt;
  return index == 0 ? left : right;
}

DType Storage::dtype_read(const Node& reader, size_t index, Value loaded) const {
  if (loaded.dtype() != DType::F32) return loaded.dtype();
  if (const std::optional<DType> bytes = byte_type(reader, index)) return *bytes;
  if (is_pinned(reader) || byte_type(loaded.producer(), 0)) return DType::F32;
  const bool narrows_operands = facts_of(reader.output()).narrows_operands;
  if (is_product(reader.op())) return narrows_operands && index < 3 ? narrow_ : DType::F32;
  if (loaded.is_constant()) return narrows_operands ? narrow_ : DType::F32;
  const Facts facts = facts_of(loaded);
  const bool is_activation = facts.source == Source::Rounded && facts.magnitude <= Magnitude::Reciprocal;
  const Value stored = without_reshapes(loaded);
  return is_activation && !stored.is_output() && may_narrow(stored.producer(), target_) ? narrow_ : DType::F32;
}

Storage::Facts Storage::facts_of(Value value) const {
  if (value.op() == Op::Input) return {is_float(value.dtype()) ? Source::Data : Source::Integers};
  const auto found = facts_.find(value);
  return found == facts_.end() ? Facts() : found->second;
}

Storage::Facts Storage::infer(const Node& node) const {
  Facts facts;
  for (const Value operand : node.inputs()) facts.source = std::max(facts.source, facts_of(operand).source);
  const Value value = node.output();
  if (value.dtype() != DType::F32) return {std::min(facts.source, Source::Data)};
  if (byte_type(node, 0)) return {Source::Rounded};
  if (is_product(node.op())) return infer_product(node, facts.source);
  if (is_widening(value) && node.input(0).dtype() == narrow_) return {Source::Rounded};

  facts.magnitude = infer_magnitude(node);
  facts.is_statistic = node.op() == Op::Reduce || node.op() == Op::CumSum;
  for (size_t index = 0; index < node.inputs().size(); ++index) {
    facts.is_statistic =
        facts.is_statistic || (facts_of(node.input(index)).is_statistic && !repeats_operand(node, index));
  }
  if (facts.is_statistic) facts.source = std::min(facts.source, Source::Data);
  if (node.op() == Op::Gather && node.input(0).is_constant() && facts.source != Source::Sizes) {
    const Value table = node.input(0);
    facts.narrows_operands = table.rank() > 1 && table.count().constant() >= kBigTable && fits(table);
    facts.source = facts.narrows_operands ? Source::Rounded : Source::Data;
  }
  return facts;
}

Storage::Facts Storage::infer_product(const Node& node, Source source) const {
  for (const Value operand : std::span(node.inputs()).first(node.op() == Op::Attention ? 3 : 2)) {
    const bool is_huge = operand.is_constant() ? narrow_ == DType::F16 && largest(operand, kLargestHalf) > kLargestHalf
                                               : magnitude_of(operand) == Magnitude::Huge;
    if (is_huge) return {Source::Data, Magnitude::Huge};
    if (operand.is_constant() && !fits(operand)) return {Source::Data, Magnitude::Grown};
  }
  // A batch norm that is folded into a depthwise filter blows up a channel that hardly varies, and its rounding with
  // it.
  if (node.op() == Op::Conv && node.input(1).size(-1) == 1 && node.input(1).is_constant() && narrow_ == DType::F16 &&
      largest(node.input(1), kSteepTap) >= kSteepTap) {
    return {Source::Data};
  }
  // The filter bank of a log spectrogram: its quiet bins are what is left when loud ones cancel.
  if (source != Source::Rounded && under_logarithms_.contains(node.output())) return {source};
  if (node.op() == Op::MatMul && source != Source::Rounded) {
    if (node.input(0).size(-1).range().high <= kShallowDepth) return {source};
    // One-hot vectors times weights are data from here on.
    if (source == Source::Integers && node.input(1).is_constant()) return {Source::Data};
    if (source != Source::Data) return {source};
  }
  return {Source::Rounded, Magnitude::Ordinary, true};
}

Storage::Magnitude Storage::infer_magnitude(const Node& node) const {
  const auto operand = [&](size_t index) { return magnitude_of(node.input(index)); };
  const auto times = [](Magnitude a, Magnitude b) {
    if (a > b) std::swap(a, b);
    return a == Magnitude::Reciprocal && b > a ? Magnitude::Ordinary : b;
  };
  switch (node.op()) {
    case Op::Exp:
    case Op::Power: return Magnitude::Grown;
    case Op::Sign:
    case Op::Log:
    case Op::Sin:
    case Op::Cos:
    case Op::Tanh:
    case Op::Erf:
    case Op::Softmax:
    case Op::Normalize: return Magnitude::Ordinary;
    case Op::Sqrt: return operand(0) == Magnitude::Grown ? Magnitude::Ordinary : operand(0);
    case Op::Divide: return operand(1) >= Magnitude::Grown ? times(operand(0), Magnitude::Reciprocal) : operand(0);
    case Op::Multiply:
      if (node.input(0) == node.input(1)) return std::max(operand(0), Magnitude::Grown);
      // A constant is no sum that a reciprocal normalises.
      if (node.input(0).is_constant() || node.input(1).is_constant()) return std::max(operand(0), operand(1));
      return times(operand(0), operand(1));
    case Op::Minimum:
    case Op::Maximum:
      // A constant here is a bound, which is seldom reached.
      if (node.input(0).is_constant() || node.input(1).is_constant())
        return operand(node.input(0).is_constant() ? 1 : 0);
      break;
    case Op::Pool:
      if (node.attributes().op("combine") == Op::Maximum && node.input(0).op() == Op::Pad) {
        return magnitude_of(node.input(0).producer().input(0));
      }
      break;
    default: break;
  }
  Magnitude highest = Magnitude::Ordinary;
  for (const Value input : node.inputs()) highest = std::max(highest, magnitude_of(input));
  // A sum with a reciprocal, such as a residual stream behind a sigmoid, normalises nothing.
  return highest == Magnitude::Reciprocal && !is_strided(node.op()) ? Magnitude::Ordinary : highest;
}

Storage::Magnitude Storage::magnitude_of(Value value) const {
  if (!value.is_constant()) return facts_of(value).magnitude;
  return is_float(value.dtype()) && largest(value, kMaskMagnitude) >= kMaskMagnitude ? Magnitude::Huge
                                                                                     : Magnitude::Ordinary;
}

bool Storage::fits(Value constant) const {
  if (narrow_ == DType::BF16) return true;
  const double magnitude = largest(constant, kLargestHalf);
  return magnitude == 0 || (magnitude >= kSmallestNormalHalf && magnitude <= kLargestHalf);
}

double Storage::largest(Value constant, double limit) const {
  if (bound(constant) >= limit) bounds_[constant] = largest_magnitude(evaluate_constant(constant));
  return bound(constant);
}

double Storage::bound(Value constant) const {
  const auto is_known = [&](Value x) { return bounds_.contains(x); };
  for (Values pending{constant}; !pending.empty();) {
    const Value next = pending.back();
    const Values operands = bounding_operands(next);
    if (is_known(next)) {
      pending.pop_back();
    } else if (operands.empty()) {
      bounds_[next] = largest_magnitude(evaluate_constant(next));
    } else if (!std::ranges::all_of(operands, is_known)) {
      pending.append_range(operands);
    } else {
      double result = bounds_.at(operands.front());
      for (const Value operand : std::span(operands).subspan(1))
        result = next.op() == Op::Multiply ? result * bounds_.at(operand) : std::max(result, bounds_.at(operand));
      bounds_[next] = result;
    }
  }
  return bounds_.at(constant);
}

}  // namespace kiln
