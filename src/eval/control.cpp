#include "eval/control.h"

#include <algorithm>

#include "base/error.h"
#include "ir/control.h"
#include "ir/custom.h"

namespace kiln {
namespace {

Tensor stack(const Node& loop, int index, std::span<const Tensor> rows, const Bindings& sizes) {
  if (rows.empty()) return {loop.output(index).dtype(), shape_without_rows(loop, index, sizes)};
  Integers shape = rows.front().shape();
  shape.insert(shape.begin(), std::ssize(rows));
  Tensor stacked(rows.front().dtype(), shape);
  auto* next = stacked.data<std::byte>();
  for (const Tensor& row : rows) {
    check_rows_agree(loop, rows.front().shape(), row.shape());
    next = std::ranges::copy(row.bytes(), next).out;
  }
  return stacked;
}

std::vector<Tensor> run_loop(const Node& node, std::vector<Tensor> values, const Bindings& sizes) {
  const Graph& body = *node.subgraphs().front();
  const auto carried = static_cast<int>(node.attributes().integer("carried"));
  std::vector<std::vector<Tensor>> rows(node.output_count());
  for (int64_t trips = node.attributes().sizes("trips").at(0).evaluate(sizes); trips > 0; --trips) {
    Bindings inner = sizes;
    for (int index = 0; index < carried; ++index) bind_result(node, index, values[index].shape(), inner);
    const std::vector<Tensor> outputs = evaluate(body, values, inner);
    std::copy_n(outputs.begin() + 1, carried, values.begin());
    for (int index = carried; index < node.output_count(); ++index) rows[index].push_back(outputs[index + 1]);
    if (outputs.front().integer(0) == 0) break;
  }
  values.resize(carried);
  for (int index = carried; index < node.output_count(); ++index)
    values.push_back(stack(node, index, rows[index], sizes));
  return values;
}

}  // namespace

std::vector<Tensor> evaluate_control(const Node& node, std::span<const Tensor> inputs, Bindings& sizes) {
  std::vector<Tensor> results;
  if (node.op() == Op::ReadSize) {
    const int64_t position = node.attributes().integer("position");
    bind_read(node, inputs[0], position, sizes);
    return {Tensor::from_integers(DType::I64, {}, Integers{inputs[0].integer(position)})};
  }
  if (node.op() == Op::If) {
    Bindings inner = sizes;
    const bool holds = node.attributes().sizes("condition").at(0).evaluate(sizes) != 0;
    results = evaluate(*node.subgraphs()[holds ? 0 : 1], inputs, inner);
  } else if (node.op() == Op::Custom) {
    const CustomNode custom(node);
    for (const Integers& shape : custom.infer(inputs, sizes))
      results.emplace_back(node.output(static_cast<int>(results.size())).dtype(), shape);
    custom.run(kHost, inputs, results, nullptr);
  } else {
    results = run_loop(node, {inputs.begin(), inputs.end()}, sizes);
  }
  for (int index = 0; index < node.output_count(); ++index) bind_result(node, index, results[index].shape(), sizes);
  return results;
}

void bind_read(const Node& node, const Tensor& elements, int64_t position, Bindings& sizes) {
  const Size& symbol = node.attributes().sizes("sets").front();
  const Range range = symbol.range();
  int64_t value = elements.integer(position);
  if (elements.dtype() == DType::U64 && value < 0) value = range.high;
  value = std::clamp(value, range.low, range.high);
  sizes[*symbol.symbol_name()] = {value, value};
}

Integers shape_without_rows(const Node& loop, int index, const Bindings& sizes) {
  Integers shape;
  for (const Size& size : loop.output(index).shape())
    shape.push_back(std::ranges::contains(loop.attributes().sizes("sets"), size) ? 0 : size.evaluate(sizes));
  return shape;
}

void check_rows_agree(const Node& loop, const Integers& first, const Integers& later) {
  if (first == later) return;
  fail("{}: an output that is stacked has the shape {} in the first iteration and {} in a later one", loop.origin(),
       bracketed(first), bracketed(later));
}

}  // namespace kiln
