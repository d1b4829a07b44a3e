#include "lowering_checks.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "eval/interpreter.h"
#include "graph_comparison.h"
#include "passes/lowering_norms.h"
#include "passes/pipeline.h"
#include "runtime/schedule.h"

namespace kiln {
namespace {

/// How a value in a body reads the anchor's result, or the Reduces'.
enum class Reads { Nothing, OwnElement, OwnRow };

class RegionChecker {
 public:
  RegionChecker(const Region& region, const Target& target, const Bindings& sizes)
      : region_(region), target_(target), sizes_(sizes) {}

  void check() {
    for (const Node* node : region_.body().nodes()) {
      if (is_anchor(*node)) check_anchor(*node);
      if (class_of(node->op()) == OpClass::Composite) expect(target_.claims(*node), "has an unclaimed composite");
      expect(node->op() != Op::Weight && (node->op() != Op::Constant || node->output().count() == 1), "holds a tensor");
      if (!target_.computes_indices) check_views(*node);
      reads_[node->output()] = trace(*node);
    }
    const Node* main = region_.reductions().empty() ? region_.anchor() : region_.reductions().front();
    const Value model = main != nullptr ? main->output() : region_.body().outputs().front().value;
    for (const Value output : region_.body().output_values()) {
      const bool fills_domain = !region_.reductions().empty() && count(output) == count(domain());
      expect(fills_domain || count(output) == count(model), "has outputs of different sizes");
    }
  }

 private:
  void expect(bool holds, std::string_view complaint) const {
    if (!holds) fail("the region \"{}\" {}", region_.summary(), complaint);
  }

  int64_t count(Value value) const { return value.count().evaluate(sizes_); }

  /// What a row's values are spread over.
  Value domain() const {
    return region_.anchor() ? region_.anchor()->output() : region_.reductions().front()->input(0);
  }

  Reads trace(const Node& node) {
    if (is_anchor(node)) return Reads::OwnElement;
    if (node.op() == Op::Reduce) {
      const Node& first = *region_.reductions().front();
      expect(node.input(0).shape() == first.input(0).shape() && node.output().shape() == first.output().shape(),
             "reduces two domains");
      expect(reads_[node.input(0)] != Reads::OwnRow, "reduces across its own rows");
      return Reads::OwnRow;
    }
    Reads result = Reads::Nothing;
    for (const Value operand : node.inputs()) {
      if (reads_[operand] == Reads::Nothing) continue;
      expect(class_of(node.op()) != OpClass::Movement || node.op() == Op::Reshape, "moves its results");
      result = reads_[operand];
      if (operand.count() == node.output().count() || node.op() == Op::Reshape) continue;
      expect(result == Reads::OwnRow && operand.shape() == region_.reductions().front()->output().shape() &&
                 node.output().shape() == domain().shape(),
             "broadcasts its results");
      result = Reads::OwnElement;
    }
    return result;
  }

  void check_alone(const Node& node) const {
    expect(region_.body().output_values() == Values{node.output()}, "adds to an op that stands alone");
  }

  void check_anchor(const Node& anchor) const {
    expect(&anchor == region_.anchor(), "has more than its one anchor");
    for (const Node* reduce : region_.reductions()) {
      const std::vector<const Node*> totals = row_totals_of(anchor);
      expect(region_.has_run_sums() ? is_run_sum(*reduce) : std::ranges::contains(totals, reduce),
             "reduces beside its anchor");
    }
    if (anchor.op() == Op::CumSum || anchor.op() == Op::Scatter || anchor.op() == Op::NonZero) check_alone(anchor);
    for (size_t index = 0; index < anchor.inputs().size(); ++index) {
      const View view = region_.operand(index);
      region_.input_index(view.base);
      const Integers strides = evaluate(view.strides, sizes_);
      const auto is_unit = [&](int from_end) {
        return view.shape.end()[-from_end] == 1 || strides.end()[-from_end] == 1;
      };
      expect(std::all_of(strides.begin(), strides.end(), [](int64_t stride) { return stride >= 0; }),
             "reads backwards");
      if (anchor.op() == Op::Attention) {
        expect(index == 3 ? region_.outer(view.base).dtype() == DType::F32 : is_unit(1), "cannot attend");
      } else if (anchor.op() != Op::MatMul) {
        expect(view.is_dense(), "has an operand that is not dense");
      } else if (anchor.input(1).rank() == 2 && region_.outer(region_.operand(1).base).is_constant()) {
        const Size rows = product(std::span(view.shape).first(view.shape.size() - 1));
        expect(is_unit(1) && view.reshaped({rows, view.shape.back()}), "has no rows for its weights");
      } else {
        expect(is_unit(1) || is_unit(2), "has an operand that is no matrix");
      }
    }
    if (anchor.op() == Op::MatMul || anchor.op() == Op::Conv || anchor.op() == Op::Attention) {
      expect(region_.outer(region_.operand(0).base).dtype() == region_.outer(region_.operand(1).base).dtype(),
             "multiplies two types");
    }
  }

  void check_views(const Node& node) const {
    if (class_of(node.op()) != OpClass::Movement || node.op() == Op::Reshape) return;
    if (!is_strided(node.op())) check_alone(node);
    for (const Value operand : node.inputs()) {
      const Value base = view_of(operand).base;
      expect(base.op() == Op::Input || base.count() == 1, "moves what it computes");
    }
  }

  const Region& region_;
  const Target& target_;
  const Bindings& sizes_;
  std::unordered_map<Value, Reads> reads_;
};

/// Floats lie in [-1, 1), and other types are 0 or 1.
bool claims_attention_and_gelu(const Node& node) { return node.op() == Op::Attention || node.op() == Op::Gelu; }

}  // namespace

Target generating_target(DType storage) {
  return {.storage = storage,
          .claims = claims_attention_and_gelu,
          .computes_indices = true,
          .channel_multiple = 8,
          .parallel_rows = 256};
}

Target viewing_target(DType storage) { return {.storage = storage, .claims = claims_attention_and_gelu}; }

void check_lowered(const Graph& lowered, const Target& target, const Bindings& sizes) {
  for (const Node* node : lowered.nodes()) {
    const bool is_allowed = node->op() == Op::Input || node->op() == Op::Reshape || node->op() == Op::Fused;
    if (!is_allowed && !node->output().is_constant()) fail("{} is outside every region", node->op());
  }
  for (const Step& step : Schedule(lowered).steps) RegionChecker(step.region, target, sizes).check();
}

double lowering_error(const Graph& graph, const Target& target, const Bindings& sizes) {
  const std::unique_ptr<Graph> lowered = graph.clone();
  lower(*lowered, target);
  Bindings counted = sizes;
  const double error = change_in_results(graph, *lowered, counted);
  check_lowered(*lowered, target, counted);
  return error;
}

std::string lowered_steps(const Graph& graph, const Target& target) {
  const std::unique_ptr<Graph> lowered = graph.clone();
  lower(*lowered, target);
  const auto dtypes = [](const Values& values) {
    std::vector<DType> list;
    for (const Value value : values) list.push_back(value.dtype());
    return join(list, " ");
  };
  std::string text = "\n";
  for (const Step& step : Schedule(*lowered).steps) {
    const Node& node = step.region.node();
    text += format("({}) {} -> ({})\n", dtypes(node.inputs()), step.region.summary(), dtypes(node.outputs()));
  }
  return text;
}

}  // namespace kiln
