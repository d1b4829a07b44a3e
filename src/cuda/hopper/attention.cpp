// Calls into kernels/hopper_attention.cuh.
#include "cuda/hopper/attention.h"

#include <algorithm>

#include "cuda/driver.h"
#include "cuda/generate/attention_step.h"
#include "cuda/generate/epilogue.h"
#include "cuda/kernels/hopper_attention_config.h"

namespace kiln::cuda {
namespace {

using hopper::AttentionLayout;

constexpr int kLargestHead = 128;
constexpr int kSharedBytes = 228 << 10;  // Of a multiprocessor, which keeps 1024 for each block.

/// What a tensor map says of the query, the key or the value. Sizes are innermost first, and strides are in bytes.
struct Operand {
  int input;
  int64_t offset;
  std::array<cuuint64_t, 4> sizes;
  std::array<cuuint64_t, 3> strides;

  CUtensorMap map(Launcher& launcher, int slab, int rows) const {
    const std::array<cuuint32_t, 4> box{cuuint32_t(slab), cuuint32_t(rows), 1, 1}, steps{1, 1, 1, 1};
    CUtensorMap map;
    KILN_CUDA(cuTensorMapEncodeTiled, &map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 4,
              static_cast<char*>(launcher.input(input)) + offset, sizes.data(), strides.data(), box.data(),
              steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
              slab == 32 ? CU_TENSOR_MAP_SWIZZLE_64B : CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
              CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return map;
  }
};

/// Nothing if it is empty, or repeats along an axis.
std::optional<Operand> operand_at(const AttentionStep& step, size_t index, const Bindings& bindings) {
  const View view = step.region.operand(index);
  const Size tokens = index == 0 ? step.queries : step.keys;
  const Shape strides = step.strides(index);
  // See AttentionMaps for the windows of packed sequences.
  const Size windows = step.packed ? step.batch * tokens + 1 : step.batch;
  const Size offset = step.packed ? view.offset - tokens * strides[1] : view.offset;
  const Integers sizes = evaluate(Shape{tokens, view.shape[2], windows}, bindings);
  const Integers steps = evaluate(Shape{strides[1], strides[2], strides[0]}, bindings);
  Operand operand{
      step.region.input_index(view.base), 2 * offset.evaluate(bindings), {cuuint64_t(view.shape[3].constant())}, {}};
  for (int axis = 0; axis < 3; ++axis) {
    if (sizes[axis] == 0 || (sizes[axis] > 1 && steps[axis] == 0)) return std::nullopt;
    operand.sizes[axis + 1] = sizes[axis];
    operand.strides[axis] = std::max<int64_t>(2 * steps[axis], 16);
  }
  return operand;
}

/// Whether tensor maps can be made for the operands, from sizes that the host knows.
bool can_map(const Problem& problem, const AttentionStep& step) {
  Shape needed{step.batch, step.queries, step.keys, step.heads, step.key_heads};
  for (size_t index = 0; index < std::min<size_t>(step.region.anchor()->inputs().size(), 4); ++index) {
    const View view = step.region.operand(index);
    if (index < 3 && step.region.outer(view.base).is_constant()) return false;
    needed.push_back(view.offset);
    std::ranges::copy(step.strides(index), std::back_inserter(needed));
  }
  return step.rows_are_aligned() && std::ranges::none_of(problem.device_symbols, [&](const std::string& symbol) {
           return std::ranges::any_of(needed, [&](const Size& size) { return size.depends_on(symbol); });
         });
}

/// The likely fastest comes first.
std::vector<AttentionLayout> layouts_for(const Problem& problem, const AttentionStep& step) {
  const auto most = [&](const Size& size) { return std::max<int64_t>(size.range(problem.sizes).high, 1); };
  const int64_t multiprocessors = problem.architecture.multiprocessors;
  const int64_t tiles = ceil_divide(most(step.queries), 64), all_tiles = most(step.blocks(64));
  const bool is_narrow = std::max(step.depth, step.width) <= 64;
  // Registers hold a step's scores, and a warp group that has a multiprocessor to itself has the most.
  const int64_t keys = most(step.keys);
  const int64_t steps = is_narrow && all_tiles <= multiprocessors && keys <= 208 ? 1 : ceil_divide(keys, 128);
  const int step_keys = static_cast<int>(round_up(ceil_divide(keys, steps), 16));
  const auto layout_of = [&](int warpgroups) {
    AttentionLayout layout{step.depth, step.width, warpgroups, step_keys, 4, 2};
    // A block with one job stays small, so that the kernels before and after it can share its multiprocessor.
    if (most(step.blocks(64 * warpgroups)) <= layout.occupancy() * multiprocessors) {
      layout.stages = static_cast<int>(std::clamp<int64_t>(steps, 2, 4));
      layout.query_stages = 1;
    }
    while (layout.stages > 2 && (layout.shared_bytes() + 1024) * layout.occupancy() > kSharedBytes) --layout.stages;
    return layout;
  };

  if (tiles == 1 || all_tiles <= multiprocessors) return {layout_of(1)};
  if (all_tiles <= 2 * multiprocessors) return {layout_of(1), layout_of(2)};
  // Three warp groups would have too few registers for wide heads.
  if (!is_narrow || tiles == 2) return {layout_of(2), layout_of(1)};
  return {layout_of(3), layout_of(2)};
}

std::string entry_point(Writer& writer, const AttentionStep& step, const AttentionLayout& layout) {
  // The epilogue may use sizes that are on the device.
  const Code invalid = writer.sizes_are_invalid();
  const std::string guard =
      invalid.text == "false" ? "" : format("wait_for_producers();\n  if ({}) return;\n  ", invalid);
  return step.config(format("warpgroups = {}, step_keys = {}, stages = {}, query_stages = {}", layout.warpgroups,
                            layout.step_keys, layout.stages, layout.query_stages)) +
         format(R"(
extern "C" __global__ __launch_bounds__({}, {}) void hopper_attention(
    const __grid_constant__ Arguments arguments, int backwards, const __grid_constant__ hopper::AttentionMaps maps) {{
  extern __shared__ __align__(1024) char shared[];
  {}hopper::AttentionBlock<Config>({}, shared).run(maps, backwards, Epilogue{{arguments}});
}}
)",
                layout.threads(), layout.occupancy(), guard, step.bias_and_sizes(writer));
}

Candidate candidate_of(const Problem& problem, const AttentionStep& step, const AttentionLayout& layout) {
  const int64_t most_blocks = int64_t{layout.occupancy()} * problem.architecture.multiprocessors;
  const auto bind = [=](const Bindings& sizes) -> std::optional<Invocation> {
    if (!fits_32_bits(step.region, sizes)) return std::nullopt;
    const auto query = operand_at(step, 0, sizes), key = operand_at(step, 1, sizes), value = operand_at(step, 2, sizes);
    if (!query || !key || !value) return std::nullopt;
    const int64_t jobs = step.blocks(64 * layout.warpgroups).evaluate(sizes);
    const Geometry geometry{{std::min(jobs, most_blocks), 1, 1}, layout.threads(), layout.shared_bytes()};
    return Invocation{0, [=](Launcher& launcher) {
                        const std::array maps{query->map(launcher, layout.slab(), 64),
                                              key->map(launcher, layout.slab(), layout.step_keys),
                                              value->map(launcher, layout.slab(), layout.step_keys)};
                        launcher.launch_with(0, geometry, int{launcher.choose_backwards()}, maps);
                      }};
  };
  const auto definitions = [&](Writer& writer) { return entry_point(writer, step, layout); };
  return {format("hopper:attention:{}x64:{}x{}{}", layout.warpgroups, layout.stages, layout.step_keys,
                 layout.query_stages == 1 ? ":once" : ""),
          {with_epilogue(problem, step.width, step.lanes(), "hopper_attention", "hopper_attention.cuh", definitions)},
          {},
          bind};
}

}  // namespace

Candidates hopper_attention_candidates(const Problem& problem) {
  const AttentionStep step(problem.region);
  if (problem.architecture.capability != 90 || std::max(step.depth, step.width) > kLargestHead ||
      !can_map(problem, step)) {
    return {};
  }
  Candidates candidates;
  for (const AttentionLayout& layout : layouts_for(problem, step)) {
    candidates.push_back(candidate_of(problem, step, layout));
    if (!candidates.back().bind(problem.sizes)) return {};
    // Where packed sequences start is not known when a step is timed alone.
    if (step.packed) break;
  }
  return candidates;
}

}  // namespace kiln::cuda
