#include "import/paddle/program.h"

#include "base/error.h"

namespace kiln::paddle {
namespace {

template <typename T>
T attribute_or(const Operation& operation, std::string_view name, const T& fallback) {
  const auto found = operation.attributes.find(name);
  const T* value = found == operation.attributes.end() ? nullptr : std::get_if<T>(&found->second);
  return value == nullptr ? fallback : *value;
}

}  // namespace

Setting list_of(const std::vector<Setting>& items) {
  Integers integers;
  Reals reals;
  for (const Setting& item : items) {
    if (const auto* integer = std::get_if<int64_t>(&item)) {
      integers.push_back(*integer);
      reals.push_back(static_cast<double>(*integer));
    } else if (const auto* real = std::get_if<double>(&item)) {
      reals.push_back(*real);
    } else {
      return {};
    }
  }
  return integers.size() == reals.size() ? Setting(integers) : Setting(reals);
}

Operation assignment(const std::string& target, const std::string& source) {
  return {.type = "assign", .name = target, .operands = {{"X", {source}}}, .results = {target}};
}

void for_each_within(const Operation& operation, const std::function<void(const Operation&)>& visit) {
  visit(operation);
  for (const Block& block : operation.blocks) {
    for (const Operation& inner : block) for_each_within(inner, visit);
  }
}

Declaration declaration_of(const Program& program, const std::string& variable) {
  const auto found = program.declarations.find(variable);
  return found == program.declarations.end() ? Declaration() : found->second;
}

void extract_ports(Program& program) {
  std::multimap<int64_t, Port> inputs, outputs;  // By column, then in the order of the file.
  std::erase_if(program.operations, [&](const Operation& operation) {
    const bool is_input = operation.type == "feed" || operation.type == "data";
    if (!is_input && operation.type != "fetch") return false;
    const Names& variables =
        is_input || operation.operands.empty() ? operation.results : operation.operands[0].variables;
    if (variables.size() != 1) fail("{}", kDamaged);
    const Port port{attribute_or(operation, "name", variables[0]), variables[0]};
    (is_input ? inputs : outputs).emplace(attribute_or<int64_t>(operation, "col", 0), port);
    return true;
  });
  for (const auto& [column, port] : inputs) program.inputs.push_back(port);
  for (const auto& [column, port] : outputs) program.outputs.push_back(port);
  if (outputs.empty()) fail("it has no outputs. Export it with paddle.jit.save or paddle.static.save_inference_model");
}

}  // namespace kiln::paddle
