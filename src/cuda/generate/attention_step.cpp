#include "cuda/generate/attention_step.h"

#include <numeric>

namespace kiln::cuda {
namespace {

constexpr size_t kBias = 3, kQueryStarts = 4, kKeyStarts = 5;

std::string_view bias_kind(const Region& region) {
  if (region.anchor()->inputs().size() <= kBias) return "None";
  const View bias = region.operand(kBias);
  return bias.shape[2] == 1 || bias.strides[2] == 0 ? "PerKey" : "Full";
}

}  // namespace

AttentionStep::AttentionStep(const Region& step) : region(step) {
  const Node& attention = *region.anchor();
  const Value query = attention.input(0), value = attention.input(2);
  packed = attention.inputs().size() > kQueryStarts;
  batch = packed ? attention.input(kQueryStarts).size(0) - 1 : query.size(0);
  queries = packed ? attention.attributes().sizes("longest")[0] : query.size(1);
  keys = packed ? attention.attributes().sizes("longest")[1] : value.size(1);
  heads = query.size(2);
  key_heads = value.size(2);
  depth = static_cast<int>(query.size(3).constant());
  width = static_cast<int>(value.size(3).constant());
}

int AttentionStep::lanes() const { return std::gcd(width, 8); }

bool AttentionStep::rows_are_aligned() const {
  int64_t factor = std::gcd(depth, lanes());
  for (size_t index = 0; index < kBias; ++index) {
    factor = std::gcd(factor, region.operand(index).offset.known_factor());
    for (const Size& stride : strides(index)) factor = std::gcd(factor, stride.known_factor());
  }
  return factor == 8;
}

Shape AttentionStep::strides(size_t index) const {
  View view = region.operand(index);
  for (int axis = 0; axis < 4; ++axis) {
    if (view.shape[axis] == 1) view.strides[axis] = 0;
  }
  if (packed) view.strides[0] = view.strides[index == kBias ? 3 : 1];
  if (index != kBias) view.strides.pop_back();
  return view.strides;
}

std::string AttentionStep::config(std::string_view members) const {
  const Attributes& attributes = region.anchor()->attributes();
  return format(R"(struct Config {{
  using Element = {};
  static constexpr int depth = {}, width = {}, {};
  static constexpr bool causal = {}, zero_masked_rows = {}, packed = {};
  static constexpr BiasKind bias = BiasKind::{};
  static float scale() {{ return {}; }}
}};
)",
                storage_name(region.outer(region.operand(0).base).dtype()), depth, width, members,
                attributes.integer("causal") != 0, attributes.integer("zero_masked_rows") != 0, packed,
                bias_kind(region),
                literal(Tensor::from_reals(DType::F32, {}, std::array{attributes.real("scale")}), 0));
}

std::string AttentionStep::operand(Writer& writer, size_t index) const {
  if (index >= region.anchor()->inputs().size()) return "{}";
  const Code address = writer.operand(index);
  return format("{{{}, {}}}", address, writer.print_list(strides(index)));
}

std::string AttentionStep::bias_and_sizes(Writer& writer) const {
  const auto sequences = [&](const Size& longest, size_t starts) {
    const Code count = writer.print(longest);
    return format("{{{}, {}}}", count, packed ? writer.operand(starts).text : "nullptr");
  };
  const std::string bias = operand(writer, kBias);
  const std::array sizes{writer.print_list({batch, heads, key_heads}), sequences(queries, kQueryStarts),
                         sequences(keys, kKeyStarts)};
  return format("{}, {{{}}}", bias, join(sizes));
}

}  // namespace kiln::cuda
