#include "ir/control.h"

#include <algorithm>

#include "base/error.h"

namespace kiln {
namespace {

std::vector<Type> types_of(std::span<const Value> values) {
  std::vector<Type> types;
  for (const Value value : values) types.push_back(value.type());
  return types;
}

void check_alike(std::span<const Type> given, std::span<const Type> wanted, std::string_view role) {
  const auto alike = [](const Type& a, const Type& b) {
    return a.dtype == b.dtype && a.shape.size() == b.shape.size();
  };
  if (!std::ranges::equal(given, wanted, alike)) fail("the {} are ({}), not ({})", role, join(given), join(wanted));
}

void check_loop(const Values& inputs, int64_t carried, const Graph& body, std::span<const Type> results) {
  if (carried < 0 || carried > std::min(std::ssize(inputs), std::ssize(results))) {
    fail("the loop cannot carry {} values", carried);
  }
  check_alike(types_of(std::span(inputs).first(carried)), results.first(carried), "carried operands");
  std::vector<Type> given = types_of(body.output_values());
  for (size_t index = carried + 1; index < given.size(); ++index)
    given[index].shape.insert(given[index].shape.begin(), 1);
  proceed_of(body);
  check_alike(std::span(given).subspan(1), results, "loop's results");
}

}  // namespace

Attributes control_attributes(std::span<const Type> results, Shape sets) {
  Attributes attributes{{"results", std::ssize(results)}, {"sets", std::move(sets)}};
  for (size_t index = 0; index < results.size(); ++index) {
    attributes.set(format("dtype{}", index), results[index].dtype);
    attributes.set(format("shape{}", index), results[index].shape);
  }
  return attributes;
}

std::vector<Type> control_types(Op op, const Values& inputs, const Attributes& attributes, const Subgraphs& subgraphs) {
  std::vector<Type> results;
  for (int64_t index = 0; index < attributes.integer("results"); ++index) {
    results.push_back({attributes.dtype(format("dtype{}", index)), attributes.sizes(format("shape{}", index))});
  }
  if (results.empty()) fail("{} has no results", op);
  if (std::ranges::contains(attributes.sizes("sets"), nullptr, &Size::symbol_name)) fail("only symbols can be set");
  if (subgraphs.size() != (op == Op::If ? 2 : op == Op::Loop ? 1 : 0)) {
    fail("{} cannot have {} subgraphs", op, subgraphs.size());
  }
  for (const auto& subgraph : subgraphs) {
    check_alike(types_of(inputs), types_of(subgraph->inputs()), "operands");
    if (op == Op::If) check_alike(types_of(subgraph->output_values()), results, "branch's results");
  }
  if (op == Op::If || op == Op::Loop) {
    const std::string_view name = op == Op::If ? "condition" : "trips";
    if (attributes.sizes(name).size() != 1) fail("the attribute \"{}\" must be one size", name);
  }
  if (op == Op::Loop) check_loop(inputs, attributes.integer("carried"), *subgraphs[0], results);
  if (op == Op::ReadSize) {
    const int64_t position = attributes.integer("position");
    if (inputs.size() != 1 || is_float(inputs[0].dtype()) || position < 0 || position >= inputs[0].count().constant() ||
        attributes.sizes("sets").size() != 1 || results != std::vector<Type>{{DType::I64, {}}}) {
      fail("read_size sets one symbol to one element of its integer operand");
    }
  }
  return results;
}

bool is_control(const Node* node) { return class_of(node->op()) == OpClass::Control; }

std::vector<std::string> symbols_set_by(const Node& node) {
  if (node.op() == Op::NonZero) return {node.attributes().text("symbol")};
  if (!is_control(&node)) return {};
  std::vector<std::string> names;
  for (const Size& symbol : node.attributes().sizes("sets")) names.push_back(*symbol.symbol_name());
  return names;
}

void bind_result(const Node& node, int index, std::span<const int64_t> shape, Bindings& sizes) {
  const Shape& sets = node.attributes().sizes("sets");
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Size& size = node.output(index).shape()[axis];
    if (!std::ranges::contains(sets, size)) continue;
    if (!size.range().contains(shape[axis])) fail("{}: the size {} is out of range", node.origin(), shape[axis]);
    sizes[*size.symbol_name()] = {shape[axis], shape[axis]};
  }
}

Size proceed_of(const Graph& body) {
  const Value first = body.outputs().empty() ? Value() : body.outputs().front().value;
  if (!first || first.type() != Type{DType::I64, {}} || (first.op() != Op::Constant && first.op() != Op::Sizes)) {
    fail("a loop's first output must be one size");
  }
  const Attributes& attributes = first.producer().attributes();
  return first.op() == Op::Sizes ? attributes.sizes("values").front() : attributes.tensor().integer(0);
}

void collect_symbols(std::span<const Size> sizes, Bindings& symbols) {
  for (const Size& size : sizes) {
    for (const Term& term : size.terms()) {
      for (const auto& atom : term.factors) {
        if (atom->kind == Atom::Kind::Symbol) {
          symbols.emplace(atom->text, atom->range);
        } else {
          collect_symbols(Shape{atom->left, atom->right}, symbols);
        }
      }
    }
  }
}

void collect_symbols(const Node& node, Bindings& symbols) {
  for (const auto& [name, attribute] : node.attributes().entries()) {
    if (const Shape* sizes = std::get_if<Shape>(&attribute)) collect_symbols(*sizes, symbols);
  }
  for (const Value output : node.outputs()) collect_symbols(output.shape(), symbols);
}

void collect_symbols(const Graph& graph, Bindings& symbols) {
  for (const Node* node : graph.nodes()) collect_symbols(*node, symbols);
  for (const Requirement& each : graph.requirements()) collect_symbols(Shape{each.left, each.right}, symbols);
}

}  // namespace kiln
