// Calls into kernels/attention.cuh.
#include "cuda/hopper/attention.h"
#include "cuda/generate/attention_step.h"
#include "cuda/generate/epilogue.h"
#include "cuda/generate/generated.h"

namespace kiln::cuda {
namespace {

constexpr int64_t kLargestHead = 256;

struct AttentionBlocking {
  int tiles;
  int query_warps;
  int key_warps;
  int warp_keys;
  int stages;

  int queries() const { return query_warps * tiles * 16; }
  int threads() const { return query_warps * key_warps * 32; }
  /// As the kernel lays it out, which a static assertion there confirms.
  int shared_bytes(const Node& attention) const {
    const int64_t key_pitch = round_up(attention.input(0).size(3).constant(), 16) + 8;
    const int64_t value_pitch = round_up(attention.input(2).size(3).constant(), 16) + 8;
    const int64_t operands =
        queries() * key_pitch * 2 + int64_t{stages} * key_warps * warp_keys * ((key_pitch + value_pitch) * 2 + 4);
    return static_cast<int>(std::max(operands, int64_t{key_warps} * queries() * (value_pitch * 4 + 8)));
  }
};

std::vector<AttentionBlocking> blockings(const Problem& problem) {
  const Node& attention = *problem.region.anchor();
  const AttentionStep step(problem.region);
  const auto most = [&](const Size& size) { return size.range(problem.sizes).high; };
  const int64_t head = std::max(step.depth, step.width);
  const int64_t keys = most(step.keys);
  const auto blocks = [&](int queries) { return most(step.blocks(queries)); };
  const int multiprocessors = problem.architecture.multiprocessors;
  if (head > 128) return {{1, 4, 1, 16, 2}};

  std::vector<AttentionBlocking> all;
  if (blocks(64) < multiprocessors) {
    // Too few queries to fill the device: warps share out the keys, all in one step if they fit.
    const int warp_keys = keys <= 64 ? 16 : keys <= 128 || head > 64 ? 32 : 64;
    const int key_warps = keys <= 32 ? 2 : 4;
    const int stages = keys <= int64_t{key_warps} * warp_keys ? 1 : 2;
    const bool one_wave = blocks(16) <= multiprocessors;
    for (const int query_warps : {one_wave ? 1 : 2, one_wave ? 2 : 1})
      all.push_back({1, query_warps, key_warps, warp_keys, stages});
    if (keys > 64 && keys <= 256 && head <= 64) all.push_back({1, one_wave ? 1 : 2, 8, warp_keys / 2, 1});
  }
  if (head <= 64 && blocks(128) >= 4 * multiprocessors && most(step.queries) > 64) all.push_back({2, 4, 1, 64, 2});
  all.push_back({1, 4, 1, 64, keys <= 64 ? 1 : 2});
  if (blocks(64) >= multiprocessors && most(step.queries) > 64) all.push_back({1, 8, 1, 64, 2});
  if (blocks(64) >= multiprocessors && keys > 64 && keys <= 128 && head <= 64) all.push_back({1, 4, 1, 128, 1});

  // The least that a block may have on any device from sm_80 on.
  constexpr int kMostSharedBytes = 99 << 10;
  std::erase_if(all,
                [&](const AttentionBlocking& blocking) { return blocking.shared_bytes(attention) > kMostSharedBytes; });
  return all;
}

std::string entry_point(Writer& writer, const AttentionBlocking& blocking) {
  const Problem& problem = writer.problem();
  const AttentionStep step(problem.region);
  const std::string members =
      format("tiles = {}, query_warps = {}, key_warps = {}, warp_keys = {}, stages = {}, aligned = {}", blocking.tiles,
             blocking.query_warps, blocking.key_warps, blocking.warp_keys, blocking.stages, step.rows_are_aligned());
  const std::string config =
      step.config(members) + format("static_assert(Attention<Config, Index>::kSharedBytes == {});\n",
                                    blocking.shared_bytes(*problem.region.anchor()));
  std::vector<std::string> arguments;
  for (size_t index = 0; index < 3; ++index) arguments.push_back(step.operand(writer, index));
  arguments.push_back(step.bias_and_sizes(writer));
  const std::string prologue = problem.device_symbols.empty()
                                   ? ""
                                   : format("wait_for_producers();\n  if ({}) return;\n  ", writer.sizes_are_invalid());
  return config + format(R"(
extern "C" __global__ __launch_bounds__({}) void kiln_attention(const __grid_constant__ Arguments arguments) {{
  {}Attention<Config, Index>().run({}, Epilogue{{arguments}});
}}
)",
                         blocking.threads(), prologue, join(arguments));
}

}  // namespace

bool has_attention_kernel(const Node& attention, const Architecture& architecture, DType storage) {
  const auto fits = [](const Size& head) {
    return head.is_constant() && head.constant() > 0 && head.constant() <= kLargestHead;
  };
  return architecture.capability >= 80 && is_narrow_float(storage) && attention.output().dtype() == DType::F32 &&
         fits(attention.input(0).size(3)) && fits(attention.input(2).size(3));
}

Candidates attention_candidates(const Problem& problem) {
  const Node& attention = *problem.region.anchor();
  const AttentionStep step(problem.region);
  Candidates candidates = hopper_attention_candidates(problem);
  std::vector<AttentionBlocking> wanted = blockings(problem);
  // Hopper's own kernel takes 64 queries at a time, and is the faster unless there are fewer.
  const bool has_few_queries = step.queries.range(problem.sizes).high < 64;
  if (!candidates.empty()) wanted.resize(has_few_queries && !step.packed ? 1 : 0);
  for (const AttentionBlocking& blocking : wanted) {
    const auto definitions = [&](Writer& writer) { return entry_point(writer, blocking); };
    const Size blocks = step.blocks(blocking.queries());
    candidates.push_back(
        single_kernel(problem,
                      format("attention:{}x{}:{}x{}x{}", blocking.query_warps, blocking.tiles * 16, blocking.stages,
                             blocking.key_warps, blocking.warp_keys),
                      with_epilogue(problem, step.width, step.lanes(), "kiln_attention", "attention.cuh", definitions),
                      blocking.threads(), blocks * blocking.threads(), blocking.shared_bytes(attention)));
  }
  return candidates;
}

}  // namespace kiln::cuda
