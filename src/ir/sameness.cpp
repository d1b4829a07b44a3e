#include "ir/sameness.h"

#include <algorithm>
#include <bit>

#include "base/hash.h"

namespace kiln {
namespace {

uint64_t mix(uint64_t hash, uint64_t word) {
  hash = (hash ^ word) * 0x9E3779B97F4A7C15;
  return hash ^ (hash >> 29);
}

uint64_t hash_of(const Size& size) {
  uint64_t hash = size.constant_term();
  for (const Term& term : size.terms()) {
    hash = mix(mix(1, hash), term.coefficient);
    for (const auto& atom : term.factors) hash = mix(hash, std::hash<std::string>()(atom->text));
  }
  return hash;
}

template <typename T>
uint64_t hash_of(const T& value) {
  if constexpr (std::is_same_v<T, Tensor>) {
    return mix(mix(hash_of(value.shape()), checksum(value.bytes())), hash_of(value.dtype()));
  } else if constexpr (std::is_same_v<T, Integers> || std::is_same_v<T, Shape>) {
    uint64_t hash = mix(0, value.size());
    for (const auto& item : value) hash = mix(hash, hash_of(item));
    return hash;
  } else {
    return std::hash<T>()(value);
  }
}

/// Floats are compared by their bits.
bool is_same_entry(const Attributes::Entry& a, const Attributes::Entry& b) {
  const auto equals_other = [&]<typename T>(const T& value) {
    const T& other = std::get<T>(b.second);
    if constexpr (std::is_same_v<T, Tensor>) {
      return value.dtype() == other.dtype() && value.shape() == other.shape() &&
             std::ranges::equal(value.bytes(), other.bytes());
    } else if constexpr (std::is_same_v<T, double>) {
      return std::bit_cast<uint64_t>(value) == std::bit_cast<uint64_t>(other);
    } else {
      return value == other;
    }
  };
  return a.first == b.first && a.second.index() == b.second.index() && std::visit(equals_other, a.second);
}

}  // namespace

std::optional<uint64_t> node_hash(Op op, const Values& inputs, const Attributes& attributes) {
  if (op == Op::Input || op == Op::Fused || (class_of(op) == OpClass::Control && op != Op::ReadSize)) return {};
  if (op == Op::Weight) return hash_of(attributes.text("name"));
  uint64_t hash = mix(0, hash_of(op));
  for (const auto& [name, value] : attributes.entries())
    hash = mix(hash, std::visit([](const auto& held) { return hash_of(held); }, value));
  for (size_t position = 0; position < inputs.size(); ++position) hash += input_term(position, inputs[position]);
  return hash;
}

uint64_t input_term(size_t position, Value input) {
  return mix(mix(mix(0, position + 1), input.producer().id()), input.index());
}

bool is_same_node(const Node& node, Op op, const Values& inputs, const Attributes& attributes) {
  if (node.op() != op || node.inputs() != inputs) return false;
  if (op == Op::Weight) return node.attributes().text("name") == attributes.text("name");
  return std::ranges::equal(node.attributes().entries(), attributes.entries(), is_same_entry);
}

}  // namespace kiln
