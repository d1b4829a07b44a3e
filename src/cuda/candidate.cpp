#include "cuda/candidate.h"

#include <algorithm>

#include "cuda/generate/depthwise.h"
#include "cuda/generate/generated.h"
#include "cuda/hopper/candidates.h"
#include "cuda/libraries/libraries.h"

namespace kiln::cuda {
namespace {

/// Up to this depth a plain loop can match a library.
constexpr int64_t kShallow = 128;

Candidates product_candidates(const Problem& problem) {
  const Node& anchor = *problem.region.anchor();
  const bool is_depthwise =
      anchor.op() == Op::Conv && anchor.input(1).size(-1) == 1 && anchor.attributes().integer("groups") > 1;
  const bool is_attention = anchor.op() == Op::Attention;
  Candidates candidates = is_attention ? attention_candidates(problem) : Candidates();
  const auto add = [&](Candidates more) { std::ranges::move(more, std::back_inserter(candidates)); };
  if (is_depthwise) {
    add(depthwise_candidates(problem));
    add(loop_candidates(problem));
    std::ranges::stable_sort(candidates, {}, &Candidate::runs_sequel);
    return candidates;
  }
  add(hopper_candidates(problem));
  const bool has_own_kernel = !candidates.empty();
  // No library takes sizes from the device, or has Reduces beside its product.
  if (problem.device_symbols.empty() && problem.region.reductions().empty()) add(library_candidates(problem));
  if (!has_own_kernel && (candidates.empty() || problem.depth() <= kShallow)) add(loop_candidates(problem));
  return candidates;
}

}  // namespace

int64_t Problem::depth() const {
  const int64_t results = region.anchor()->output().count().range(sizes).high;
  return region.operations().range(sizes).high / 2 / std::max<int64_t>(results, 1);
}

bool fits_32_bits(const Region& region, const Bindings& sizes) {
  constexpr int64_t kMostElements = (int64_t{1} << 31) - (int64_t{1} << 27);
  return std::ranges::all_of(region.body().nodes(), [&](const Node* node) {
    const Shape& shape = node->output().shape();
    const bool holds_small_sizes =
        node->op() != Op::Sizes || std::ranges::all_of(node->attributes().sizes("values"), [&](const Size& size) {
          return size.range(sizes).low > -kMostElements && size.range(sizes).high < kMostElements;
        });
    double count = 1;
    for (const Size& size : shape) count *= static_cast<double>(std::max<int64_t>(size.range(sizes).high, 1));
    return holds_small_sizes && count < kMostElements;
  });
}

Target target_for(const Architecture& architecture, Precision precision) {
  Target target;
  target.storage = precision == Precision::BF16 && architecture.capability < 80 ? DType::F32 : storage_type(precision);
  target.claims = [architecture, storage = target.storage](const Node& node) {
    return node.op() == Op::Gelu || (node.op() == Op::Attention && has_attention_kernel(node, architecture, storage));
  };
  target.computes_indices = true;
  target.channel_multiple = 16 / byte_size(target.storage);
  if (architecture.capability == 90 && is_narrow_float(target.storage)) {
    target.norm_folding_results = int64_t{128} * 256 * architecture.multiprocessors;  // One wave of large tiles.
    // About half a millisecond's worth, beside which finding the tokens costs a few per cent.
    target.packing_operations = int64_t{1} << 38;
  }
  if (architecture.capability == 90) target.multiplies_bytes = suits_hopper_bytes;
  target.parallel_rows = int64_t{4} * architecture.multiprocessors;
  return target;
}

Candidates list_candidates(const Problem& problem) {
  const Node* anchor = problem.region.anchor();
  if (anchor == nullptr)
    return problem.region.reductions().empty() ? loop_candidates(problem) : row_candidates(problem);
  switch (anchor->op()) {
    case Op::Pool: return loop_candidates(problem);
    case Op::Recur: return recurrence_candidates(problem);
    case Op::Sort:
    case Op::Suppress:
    case Op::RoiPool: return selection_candidates(problem);
    case Op::Scatter:
      return (anchor->attributes().has("combine") ? selection_candidates : sequence_candidates)(problem);
    case Op::CumSum:
    case Op::Reinterpret:
    case Op::NonZero: return sequence_candidates(problem);
    default: return product_candidates(problem);
  }
}

}  // namespace kiln::cuda
