// ((x - mean) / deviation * scale + shift) . W  =  (x . W') / deviation + shift . W,
// where W' is scale * W less the mean of each column, which cancels the mean of x. The product thus reads x itself.
// The product that makes x adds up runs of it and of its squares, and this one adds those into the row's statistics. A
// residual connection that wants the normalised x recomputes it from them.
#include "passes/lowering_norms.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "ir/region.h"
#include "ops/composites.h"
#include "passes/axes.h"
#include "passes/fusion_order.h"
#include "passes/lowering.h"
#include "passes/rewrite.h"
#include "passes/storage.h"

namespace kiln {
namespace {

bool has_mark(const Node& node, std::string_view name) {
  const auto& attributes = node.attributes().entries();
  return std::ranges::contains(attributes, name, &Attributes::Entry::first);
}

/// A Normalize along the last axis, with what follows it.
struct Norm {
  const Node* normalize;
  Value scale, shift;  ///< Vectors, or null.
  Value result;
  std::vector<const Node*> projections;
  const Node* residual = nullptr;  ///< An Add that reads the result too.
};

/// If all that happens to `x` is this op with a constant along its last axis, steps past it and gives the constant.
Value take_vector(Value& x, Op op) {
  const Node* user = only_user(x);
  if (user == nullptr || user->op() != op || user->input(0) != x) return {};
  const Value vector = user->input(1);
  if (!vector.is_constant() || vector.count() != x.size(-1) || vector.size(-1) != x.size(-1)) return {};
  x = user->output();
  return reshape(vector, {x.size(-1)});
}

class Finder {
 public:
  Finder(const Graph& graph, const Target& target)
      : target_(target), order_(run_order(graph)), storage_(order_, target) {}

  std::vector<Norm> find() {
    std::vector<Norm> norms;
    for (const Node* node : order_) {
      note_source(*node);
      if (node->op() != Op::Normalize) continue;
      if (std::optional<Norm> norm = match(*node)) {
        taken_.insert(norm->projections.front());
        if (norm->residual != nullptr) taken_.insert(norm->residual);
        norms.push_back(*std::move(norm));
      }
    }
    return norms;
  }

 private:
  /// The last product or norm that a value follows from element for element, and its place in the order.
  struct Source {
    const Node* node = nullptr;
    size_t place = 0;
  };

  void note_source(const Node& node) {
    Source source{&node, sources_.size() + 1};
    if (!is_anchor(node) && node.op() != Op::Reduce) {
      source = {};
      for (const Value operand : node.inputs()) {
        const auto found = sources_.find(operand);
        if (found != sources_.end() && found->second.place > source.place) source = found->second;
      }
      if (!is_pointwise(node) && node.op() != Op::Reshape) source.node = nullptr;
    }
    sources_[node.output()] = source;
  }

  /// Whether it is a small projection by narrow weights, of rows that are aligned in memory.
  bool suits(const Node& product) const {
    if (!is_projection(product) || !product.input(1).is_constant() || product.input(1).size(1) == 1) return false;
    if (at_optimum(product.output().count(), target_) > target_.norm_folding_results) return false;
    const View rows = view_of(product.input(0));
    const auto is_aligned = [&](const Size& size) { return size.known_factor() % target_.channel_multiple == 0; };
    return is_aligned(rows.offset) && std::all_of(rows.strides.begin(), rows.strides.end() - 1, is_aligned) &&
           storage_.dtype_read(product, 0, product.input(0)) == target_.storage;
  }

  std::optional<Norm> match(const Node& node) const {
    const Value x = node.input(0);
    const Size& depth = x.size(-1);
    const Node* source = sources_.contains(x) ? sources_.at(x).node : nullptr;
    if (node.attributes().integers("axes") != Integers{x.rank() - 1} || !depth.is_constant() ||
        depth.constant() <= kSummedRun || depth.constant() % kSummedRun != 0 || source == nullptr || !suits(*source) ||
        taken_.contains(source) || source->output().size(-1) != depth || source->output().count() != x.count()) {
      return std::nullopt;
    }
    // The projections will round x, which must be stored that way already.
    if (storage_.dtype_read(node, 0, x) != target_.storage) return std::nullopt;

    Norm norm{.normalize = &node, .result = node.output()};
    norm.scale = take_vector(norm.result, Op::Multiply);
    norm.shift = take_vector(norm.result, Op::Add);
    for (const Node* user : norm.result.users()) {
      if (suits(*user)) {
        norm.projections.push_back(user);
      } else if (user->op() != Op::Add || taken_.contains(user) || std::exchange(norm.residual, user) != nullptr) {
        return std::nullopt;
      }
    }
    if (norm.projections.empty() || norm.result.is_output()) return std::nullopt;
    return norm;
  }

  const Target& target_;
  std::vector<const Node*> order_;
  Storage storage_;
  std::unordered_map<Value, Source> sources_;
  std::unordered_set<const Node*> taken_;  ///< What earlier norms are folded into.
};

struct Statistics {
  Value mean;    ///< Null unless the norm is centred.
  Value factor;  ///< The reciprocal of the deviation.
};

Statistics statistics_of(const Node& normalize) {
  const Value x = normalize.input(0);
  const int64_t depth = x.size(-1).constant();
  Shape parts = x.shape();
  parts.back() = depth / kSummedRun;
  Shape runs = parts;
  runs.emplace_back(kSummedRun);
  const auto row_mean = [&](Value terms) {
    const Attributes attributes{{"axes", Integers{x.rank()}}, {"combine", Op::Add}, {"run_sum", int64_t{1}}};
    const Value sums = make(x.graph(), Op::Reduce, {terms}, attributes);
    return reduce(Op::Add, reshape(sums, parts), {-1}) * (1.0 / static_cast<double>(depth));
  };
  const Value in_runs = reshape(x, runs);
  const Value mean = normalize.attributes().integer("centred") != 0 ? row_mean(in_runs) : Value();
  const Value mean_square = row_mean(in_runs * in_runs);
  // What cancels here in f32 is far less than was lost when x was rounded to 16 bits.
  const Value variance = mean ? maximum(mean_square - mean * mean, 0.0) : mean_square;
  return {mean, 1 / sqrt(variance + normalize.attributes().real("epsilon"))};
}

void fold_into_projection(const Norm& norm, const Statistics& statistics, const Node& projection) {
  Graph& graph = projection.graph();
  graph.set_origin(projection.origin());
  const Value weights = projection.input(1);
  const Size& depth = weights.size(0);
  Value folded = norm.scale ? weights * reshape(norm.scale, {depth, 1}) : weights;
  if (statistics.mean) folded = folded - mean(folded, {0});
  Attributes attributes;
  if (&projection == norm.projections.front()) attributes.set("row_totals", int64_t{1});
  const Value scaled = make(graph, Op::MatMul, {norm.normalize->input(0), folded}, attributes) * statistics.factor;

  Value old = projection.output();
  Value bias = take_vector(old, Op::Add);
  if (norm.shift) {
    const Value shifted = reshape(matmul(reshape(norm.shift, {1, depth}), weights), {weights.size(1)});
    bias = bias ? bias + shifted : shifted;
  }
  substitute(old, bias ? scaled + bias : scaled);
}

void fold_into_residual(const Norm& norm, const Statistics& statistics) {
  const Node& sum = *norm.residual;
  sum.graph().set_origin(sum.origin());
  const Value x = norm.normalize->input(0);
  Value normalized = (statistics.mean ? x - statistics.mean : x) * statistics.factor;
  if (norm.scale) normalized = normalized * norm.scale;
  Value branch = sum.input(sum.input(0) == norm.result ? 1 : 0), shift = norm.shift;
  // One vector fewer for the epilogue to hold.
  if (shift && branch.op() == Op::Add && branch.has_one_user() && operand_of(branch, 1).is_constant()) {
    shift = operand_of(branch, 1) + shift;
    branch = operand_of(branch, 0);
  }
  substitute(sum.output(), branch + (shift ? normalized + shift : normalized));
}

void fold_norm(const Norm& norm) {
  norm.result.graph().set_origin(norm.normalize->origin());
  const Statistics statistics = statistics_of(*norm.normalize);
  if (norm.residual != nullptr) fold_into_residual(norm, statistics);
  for (const Node* projection : norm.projections) fold_into_projection(norm, statistics, *projection);
}

void collect_reduces(Value value, std::vector<const Node*>& reduces) {
  if (value.op() == Op::Reduce) return reduces.push_back(&value.producer());
  if (value.is_constant()) return;
  for (const Value operand : value.producer().inputs()) collect_reduces(operand, reduces);
}

}  // namespace

void fold_norms_into_products(Graph& graph, const Target& target) {
  const auto is_norm = [](const Node* node) { return node->op() == Op::Normalize; };
  if (target.norm_folding_results == 0 || std::ranges::none_of(graph.nodes(), is_norm)) return;
  const std::vector<Norm> norms = Finder(graph, target).find();
  // From the last to the first, so that folding one leaves the nodes of the rest alone.
  std::for_each(norms.rbegin(), norms.rend(), fold_norm);
  graph.erase_dead();
  dump_after("fold-norms", graph);
}

bool is_run_sum(const Node& node) { return has_mark(node, "run_sum"); }

std::vector<const Node*> row_totals_of(const Node& node) {
  std::vector<const Node*> totals;
  if (has_mark(node, "row_totals")) collect_reduces(only_user(node.output())->input(1), totals);
  return totals;
}

}  // namespace kiln
