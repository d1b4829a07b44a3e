#include "import/onnx/scope.h"

#include <algorithm>

#include "base/error.h"

namespace kiln::onnx {

std::string full_type_of(const NodeProto& node) {
  return node.domain.empty() ? std::string(node.op) : format("{}.{}", node.domain, node.op);
}

Binding Scope::find(std::string_view name) const {
  if (name.empty()) return Value();
  if (const auto found = names.find(name); found != names.end()) return capture(*graph, found->second);
  if (outer == nullptr) fail("\"{}\" is not an input, an initializer or the result of an earlier node", name);
  return capture(*graph, outer->find(name));
}

std::vector<AttributeProto> Scope::resolve(std::span<const AttributeProto> attributes) const {
  std::vector<AttributeProto> resolved;
  for (const AttributeProto& attribute : attributes) {
    const auto is_referred_to = [&](const AttributeProto& argument) { return argument.name == attribute.reference; };
    if (attribute.reference.empty()) {
      resolved.push_back(attribute);
    } else if (const auto given = std::ranges::find_if(arguments, is_referred_to); given != arguments.end()) {
      resolved.push_back({attribute.name, {}, given->contents});
    }
  }
  return resolved;
}

Origin Scope::origin_of(const NodeProto& node) const {
  const std::string_view name = node.name.empty() && !node.outputs.empty() ? node.outputs.front() : node.name;
  return {prefix + std::string(name), full_type_of(node)};
}

Bound Scope::find(const Names& listed) const {
  Bound bindings;
  for (const std::string_view name : listed) bindings.push_back(find(name));
  return bindings;
}

std::optional<bool> Scope::decide(const NodeProto& node, Value condition) const {
  const std::optional<Shape> known = known_sizes(condition);
  if (known && is_static(*known)) return known->front() != 0;
  for (const Decision& decision : decisions) {
    if (decision.node == &node || (known && decision.condition == known)) return decision.holds;
  }
  return std::nullopt;
}

}  // namespace kiln::onnx
