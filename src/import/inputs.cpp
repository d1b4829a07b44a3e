#include "import/inputs.h"

#include <algorithm>
#include <array>

#include "ops/builder_folding.h"

namespace kiln {
namespace {

[[noreturn]] void fail_with(Needs needs, const std::string& message) {
  if (needs.empty()) throw Failure(message);
  throw Unhinted(message, std::move(needs));
}

}  // namespace

InputShape unnamed_axes(const Integers& sizes) {
  InputShape shape;
  for (const int64_t size : sizes) shape.push_back({size});
  return shape;
}

void fail_for_values(Value x, const std::string& message) {
  Needs needs;
  for (const Node* node : dependencies_of(std::array{x})) {
    if (node->op() != Op::Input) continue;
    const Value input = node->output();
    if (is_float(input.dtype()) || input.rank() > 1 || input.count().range().low > kMostFoldedElements)
      fail_with({}, message);
    needs[node->attributes().text("name")] = Need::Values;
  }
  fail_with(std::move(needs), message);
}

void fail_for_shapes(const Graph& graph, const Size& size, const std::string& message) {
  Needs needs;
  for (size_t index = 0; index < graph.inputs().size(); ++index) {
    const Value input = graph.inputs()[index];
    const std::string* length = input.rank() == 1 ? input.size(0).symbol_name() : nullptr;
    if (length != nullptr && size.depends_on(*length)) needs[graph.input_name(index)] = Need::Shape;
  }
  fail_with(std::move(needs), message);
}

}  // namespace kiln
