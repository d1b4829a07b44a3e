// Calls into kernels/attention.cuh.
#include <numeric>

#include "cuda/generate/epilogue.h"
#include "cuda/generate/generated.h"

namespace kiln::cuda {
namespace {

constexpr int64_t kLargestHead = 256;

struct Blocking {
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

std::vector<Blocking> blockings(const Problem& problem) {
  const Node& attention = *problem.region.anchor();
  const auto size = [&](int operand, int axis) {
    return attention.input(operand).size(axis).range(problem.sizes).high;
  };
  const int64_t head = std::max(size(0, 3), size(2, 3));
  const int64_t keys = size(1, 1);
  const auto blocks = [&](int queries) { return size(0, 0) * size(0, 2) * ceil_divide(size(0, 1), queries); };
  const int multiprocessors = problem.architecture.multiprocessors;
  if (head > 128) return {{1, 4, 1, 16, 2}};

  std::vector<Blocking> all;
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
  if (head <= 64 && blocks(128) >= 4 * multiprocessors && size(0, 1) > 64) all.push_back({2, 4, 1, 64, 2});
  all.push_back({1, 4, 1, 64, keys <= 64 ? 1 : 2});
  if (blocks(64) >= multiprocessors && size(0, 1) > 64) all.push_back({1, 8, 1, 64, 2});
  if (blocks(64) >= multiprocessors && keys > 64 && keys <= 128 && head <= 64) all.push_back({1, 4, 1, 128, 1});

  // The least that a block may have on any device from sm_80 on.
  constexpr int kMostSharedBytes = 99 << 10;
  std::erase_if(all, [&](const Blocking& blocking) { return blocking.shared_bytes(attention) > kMostSharedBytes; });
  return all;
}

/// The address of an operand, and then its first `axes` strides.
std::string operand(Writer& writer, size_t index, int axes) {
  const View view = writer.problem().region.operand(index);
  std::string text = writer.operand(index).text;
  for (int axis = 0; axis < axes; ++axis)
    text += format(", {}", writer.print(view.shape[axis] == 1 ? 0 : view.strides[axis]));
  return text;
}

bool rows_are_aligned(const Region& region) {
  int64_t factor = 8;
  for (size_t index = 0; index < 3; ++index) {
    const View view = region.operand(index);
    factor = std::gcd(factor, std::gcd(view.offset.known_factor(), view.shape[3].constant()));
    for (int axis = 0; axis < 3; ++axis) {
      if (view.shape[axis] != 1) factor = std::gcd(factor, view.strides[axis].known_factor());
    }
  }
  return factor == 8;
}

std::string_view bias_kind(const Region& region) {
  if (region.anchor()->inputs().size() < 4) return "None";
  const View bias = region.operand(3);
  return bias.shape[2] == 1 || bias.strides[2] == 0 ? "PerKey" : "Full";
}

std::string entry_point(Writer& writer, const Blocking& blocking) {
  const Problem& problem = writer.problem();
  const Node& attention = *problem.region.anchor();
  const Attributes& attributes = attention.attributes();
  const Value query = attention.input(0);
  const Value value = attention.input(2);
  const std::string config = format(
      R"(struct Config {{
  using Element = {};
  static constexpr int depth = {}, width = {}, tiles = {}, query_warps = {}, key_warps = {}, warp_keys = {}, stages = {};
  static constexpr bool aligned = {}, causal = {}, zero_masked_rows = {};
  static constexpr BiasKind bias = BiasKind::{};
  static float scale() {{ return {}; }}
}};
static_assert(Attention<Config, Index>::kSharedBytes == {});
)",
      storage_name(problem.stored_type(0)), query.size(3), value.size(3), blocking.tiles, blocking.query_warps,
      blocking.key_warps, blocking.warp_keys, blocking.stages, rows_are_aligned(problem.region),
      attributes.integer("causal") != 0, attributes.integer("zero_masked_rows") != 0, bias_kind(problem.region),
      literal(Tensor::from_reals(DType::F32, {}, std::array{attributes.real("scale")}), 0),
      blocking.shared_bytes(attention));

  std::vector<std::string> arguments;
  for (size_t index = 0; index < 3; ++index) arguments.push_back(operand(writer, index, 3));
  arguments.push_back(attention.inputs().size() > 3 ? operand(writer, 3, 4) : "");
  arguments.push_back(writer.print_list({query.size(0), query.size(1), value.size(1), query.size(2), value.size(2)}));
  return config + format(R"(
extern "C" __global__ __launch_bounds__({}) void kiln_attention(const __grid_constant__ Arguments arguments) {{
  {}Attention<Config, Index>().run({{{}}}, Epilogue{{arguments}});
}}
)",
                         blocking.threads(), problem.device_symbols.empty() ? "" : "wait_for_producers();\n  ",
                         join(arguments, "}, {"));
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
  const Shape& shape = attention.output().shape();
  const int width = static_cast<int>(std::gcd(shape[3].constant(), 8));
  Candidates candidates;
  for (const Blocking& blocking : blockings(problem)) {
    const auto definitions = [&](Writer& writer) { return entry_point(writer, blocking); };
    const Size blocks = shape[0] * shape[2] * ceil_divide(shape[1], blocking.queries());
    candidates.push_back(
        single_kernel(problem,
                      format("attention:{}x{}:{}x{}x{}", blocking.query_warps, blocking.tiles * 16, blocking.stages,
                             blocking.key_warps, blocking.warp_keys),
                      with_epilogue(problem, shape[3], width, "kiln_attention", "attention.cuh", definitions),
                      blocking.threads(), blocks * blocking.threads(), blocking.shared_bytes(attention)));
  }
  return candidates;
}

}  // namespace kiln::cuda
