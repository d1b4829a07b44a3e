#include "cpu/steps.h"

#include <algorithm>

#include "cpu/attention.h"
#include "cpu/byte_product.h"
#include "cpu/double_product.h"
#include "cpu/movement.h"
#include "cpu/onednn.h"
#include "cpu/product.h"
#include "cpu/recurrence.h"
#include "cpu/reduction.h"
#include "cpu/threads.h"
#include "cpu/window.h"
#include "cpu/winograd.h"
#include "eval/interpreter.h"
#include "eval/selection.h"

namespace kiln::cpu {
namespace {

using TensorWork = std::function<void(std::span<const Tensor> inputs, const Tensor& result, const Bindings& sizes)>;

/// A node that is computed on dense tensors of its own types.
void add_on_tensors(Builder& builder, const Node& node, const TensorWork& work) {
  std::vector<Array> operands;
  for (const Value input : node.inputs()) operands.push_back(builder.dense(input, input.dtype()));
  const Array result = builder.define(node.output(), node.output().dtype());
  builder.set_method("scalar");
  builder.add(node.output().count(), [=](const Bindings& sizes) -> Task {
    std::vector<BoundArray> bound;
    bound.reserve(operands.size());
    for (const Array& operand : operands) bound.push_back(operand.at(sizes));
    return [=, result = result.at(sizes)](const Frame& frame) {
      std::vector<Tensor> inputs;
      inputs.reserve(bound.size());
      for (const BoundArray& operand : bound) inputs.push_back(operand.borrow(frame));
      work(inputs, result.borrow(frame), sizes);
    };
  });
}

/// The reference loops, for the element types and sizes that no kernel takes.
void add_scalar_anchor(Builder& builder, const Node& node) {
  add_on_tensors(builder, node, [&node](std::span<const Tensor> inputs, const Tensor& result, Bindings sizes) {
    std::ranges::copy(evaluate(node, inputs, sizes).front().bytes(), result.data<std::byte>());
  });
}

/// A Sort, Suppress or RoiPool. The threads share the first axis.
void add_selection(Builder& builder, const Node& node) {
  add_on_tensors(
      builder, node, [&node](std::span<const Tensor> inputs, const Tensor& result, const Bindings& /*sizes*/) {
        const int64_t entries = result.shape()[0], jobs = std::min<int64_t>(entries, int64_t{8} * thread_count());
        parallel_for(jobs, 2 * inputs[0].count() + 16 * result.count(), [&](int64_t job) {
          select_into(node, inputs, result, entries * job / jobs, entries * (job + 1) / jobs);
        });
      });
}

/// With few rows the weights' way from memory is what counts, and ours are prefetched.
bool suits_narrow_panels(const Builder& builder, const Node& node) {
  constexpr int64_t kFewRows = 256;
  const Value right = node.input(1);
  return builder.settings().bf16 == Bf16::Vectors && node.op() == Op::MatMul && right.rank() == 2 &&
         builder.is_constant(right) && right.size(0).constant() % 2 == 0 &&
         builder.settings().at_optimum(node.output().count()) <= kFewRows * right.size(1).constant();
}

/// A MatMul, Conv or ConvTranspose. oneDNN runs it unless one of our kernels is faster.
void add_multiplication(Builder& builder, const Node& node) {
  const Settings& settings = builder.settings();
  const DType stored = builder.stored_type(node.input(0));
  if (stored == DType::U8) return add_byte_product(builder, node);
  if (stored == DType::BF16 && settings.bf16 != Bf16::None) {
    return (suits_narrow_panels(builder, node) ? add_product : add_onednn)(builder, node, DType::BF16);
  }
  if (settings.isa == Isa::Portable || node.op() == Op::ConvTranspose) return add_onednn(builder, node, DType::F32);
  const Value right = node.input(1);
  if (has_narrow_groups(node, settings.isa)) return add_window(builder, node);
  if (!builder.is_constant(right) || (node.op() == Op::MatMul && right.rank() > 2)) {
    return add_unpacked_product(builder, node);
  }
  if (suits_winograd(node, settings)) return add_winograd(builder, node);
  add_product(builder, node, DType::F32);
}

void add_fast_anchor(Builder& builder, const Node& node) {
  const auto is_empty = [](Value input) { return input.count() == 0; };
  const bool multiplies_doubles = node.op() == Op::MatMul && node.output().dtype() == DType::F64;
  if ((node.output().dtype() != DType::F32 && !multiplies_doubles) || std::ranges::any_of(node.inputs(), is_empty)) {
    return add_scalar_anchor(builder, node);
  }
  for (const Value input : node.inputs()) builder.require_positive(input.count());
  if (multiplies_doubles) return add_double_product(builder, node);
  if (node.op() == Op::Attention) return add_attention(builder, node);
  if (node.op() == Op::Pool) return add_window(builder, node);
  add_multiplication(builder, node);
}

Recipe make_recipe(const Region& region, Context& context, void (*add_anchor)(Builder&, const Node&)) {
  Builder builder(region, context);
  for (const Node* node : region.body().nodes()) {
    switch (node->op()) {
      case Op::Pad: add_pad(builder, *node); break;
      case Op::Concat: add_concat(builder, *node); break;
      case Op::Gather: add_gather(builder, *node); break;
      case Op::Scatter: add_scatter(builder, *node); break;
      case Op::NonZero: add_nonzero(builder, *node); break;
      case Op::CumSum: add_cumsum(builder, *node); break;
      case Op::Recur: add_recurrence(builder, *node); break;
      case Op::Sort:
      case Op::Suppress:
      case Op::RoiPool: add_selection(builder, *node); break;
      case Op::Reinterpret: add_scalar_anchor(builder, *node); break;
      case Op::Reduce: add_reduce(builder, *node); break;
      default:
        if (is_anchor(*node)) add_anchor(builder, *node);
    }
  }
  return builder.finish();
}

}  // namespace

Recipe make_fast_recipe(const Region& region, Context& context) {
  if (!reduces_rows(region)) return make_recipe(region, context, add_fast_anchor);
  Builder builder(region, context);
  add_rows(builder);
  return builder.finish();
}

Recipe make_general_recipe(const Region& region, Context& context) {
  return make_recipe(region, context, add_scalar_anchor);
}

}  // namespace kiln::cpu
