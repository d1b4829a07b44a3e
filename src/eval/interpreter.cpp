#include "eval/interpreter.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "base/cancellation.h"
#include "base/error.h"
#include "base/parallel.h"
#include "eval/accumulation.h"
#include "eval/control.h"
#include "eval/elementwise.h"
#include "eval/folding_limit.h"
#include "eval/movement.h"
#include "eval/selection.h"
#include "eval/strided.h"
#include "ir/control.h"

namespace kiln {
namespace {

using Known = std::unordered_map<Value, Tensor>;

Tensor elementwise(Op op, std::span<const Tensor> inputs, DType dtype, const Integers& shape) {
  constexpr int64_t kTile = 2048;
  constexpr int64_t kJob = kTile * 512;
  const ElementwiseLoop loop = elementwise_loop(op, inputs.back().dtype(), dtype);
  Tensor result(dtype, shape);
  const int64_t count = result.count();
  const auto job = [&](int64_t number) {
    std::array<std::array<int64_t, kTile>, 3> tiles;
    for (int64_t first = number * kJob; first < std::min(count, (number + 1) * kJob); first += kTile) {
      const int64_t length = std::min(kTile, count - first);
      std::array<const void*, 3> operands{};
      for (size_t index = 0; index < inputs.size(); ++index) {
        const Tensor& input = inputs[index];
        const int64_t width = byte_size(input.dtype());
        if (input.count() == count) {
          operands[index] = advanced(input.data(), first * width);
          continue;
        }
        Integers merged = shape;
        Integers strides = broadcast_strides(input.shape(), shape.size());
        merge_axes(merged, std::array{&strides});
        read_strided(merged, strides, width, input.data(), first, length, tiles[index].data());
        operands[index] = tiles[index].data();
      }
      loop(advanced(result.data(), first * byte_size(dtype)), operands[0], operands[1], operands[2], length);
    }
  };
  count <= kJob ? job(0) : run_jobs(ceil_divide(count, kJob), job);
  return result;
}

Tensor accumulate_widely(const Node& node, std::span<const Tensor> inputs, const Bindings& sizes) {
  const DType dtype = node.output().dtype();
  const DType wide = accumulator_of(dtype);
  std::vector<Tensor> widened;
  for (const Tensor& input : inputs) widened.push_back(converted(input, wide));
  return converted(accumulate(node, widened, converted(identity_of(combiner_of(node), dtype), wide), sizes), dtype);
}

Tensor nonzero(const Node& node, const Tensor& x, Bindings& sizes) {
  Integers positions;
  for (int64_t index = 0; index < x.shape()[0]; ++index) {
    if (x.data<bool>()[index]) positions.push_back(index);
  }
  const int64_t count = std::ssize(positions);
  sizes[node.attributes().text("symbol")] = {count, count};
  return Tensor::from_integers(DType::I64, {count}, positions);
}

Tensor primitive(const Node& node, std::span<const Tensor> inputs, Bindings& sizes) {
  const Type& type = node.output().type();
  if (class_of(node.op()) == OpClass::Elementwise) {
    return elementwise(node.op(), inputs, type.dtype, evaluate(type.shape, sizes));
  }
  if (class_of(node.op()) == OpClass::Movement || node.op() == Op::Scatter) return move_elements(node, inputs, sizes);
  switch (node.op()) {
    case Op::Input: fail("the input \"{}\" has no value", node.attributes().text("name"));
    case Op::Weight:
    case Op::Constant: return node.attributes().tensor();
    case Op::Sizes:
      return Tensor::from_integers(type.dtype, evaluate(type.shape),
                                   evaluate(node.attributes().sizes("values"), sizes));
    case Op::Iota: {
      Tensor result(DType::I64, evaluate(type.shape, sizes));
      std::iota(result.data<int64_t>(), result.data<int64_t>() + result.count(), int64_t{0});
      return result;
    }
    case Op::Reinterpret: return {type.dtype, inputs[0].shape(), inputs[0].storage()};
    case Op::Sort:
    case Op::Suppress:
    case Op::RoiPool: {
      Tensor result(type.dtype, evaluate(type.shape, sizes));
      select_into(node, inputs, result, 0, result.shape()[0]);
      return result;
    }
    case Op::NonZero: return nonzero(node, inputs[0], sizes);
    case Op::Recur: return evaluate_recurrence(node, inputs);
    default: return accumulate_widely(node, inputs, sizes);
  }
}

bool sets_symbol(const Node* node) {
  if (node->body() == nullptr) return !symbols_set_by(*node).empty();
  return std::ranges::any_of(node->body()->nodes(), sets_symbol);
}

/// Computes `roots` from what is known, and frees each value after its last reader.
std::vector<Tensor> compute(std::span<const Value> roots, Known known, std::span<const Requirement> requirements,
                            Bindings& sizes) {
  const auto check = [&] {
    for (const Requirement& requirement : requirements) requirement.check(sizes);
  };
  const std::vector<Node*> nodes = dependencies_of(roots);
  std::unordered_map<Value, int> readers;
  for (const Value root : roots) ++readers[root];
  for (const Node* node : nodes) {
    for (const Value input : node->inputs()) ++readers[input];
  }
  check();
  for (const Node* node : nodes) {
    if (known.contains(node->output())) continue;
    std::vector<Tensor> inputs;
    for (const Value input : node->inputs()) {
      inputs.push_back(known.at(input));
      if (--readers[input] == 0) known.erase(input);
    }
    int index = 0;
    for (Tensor& result : evaluate(*node, inputs, sizes)) known[node->output(index++)] = std::move(result);
    if (!requirements.empty() && sets_symbol(node)) check();
  }
  std::vector<Tensor> results;
  for (const Value root : roots) results.push_back(known.at(root));
  return results;
}

}  // namespace

Tensor converted(const Tensor& x, DType dtype) {
  return x.dtype() == dtype ? x : elementwise(Op::Cast, {&x, 1}, dtype, x.shape());
}

std::vector<Tensor> evaluate(const Node& node, std::span<const Tensor> inputs, Bindings& sizes) {
  stop_if_cancelled();
  if (is_control(&node)) return evaluate_control(node, inputs, sizes);
  if (node.body() == nullptr) return {primitive(node, inputs, sizes)};
  // The types inside and outside differ only where a Fused node stores values narrow.
  std::vector<Tensor> widened;
  for (const Value input : node.body()->inputs()) widened.push_back(converted(inputs[widened.size()], input.dtype()));
  std::vector<Tensor> results = evaluate(*node.body(), widened, sizes);
  for (int index = 0; index < node.output_count(); ++index) {
    results[index] = converted(results[index], node.output(index).dtype());
  }
  return results;
}

std::vector<Tensor> evaluate(const Graph& graph, std::span<const Tensor> inputs, Bindings& sizes) {
  if (inputs.size() != graph.inputs().size()) {
    fail("the graph takes {} inputs, but is given {}", graph.inputs().size(), inputs.size());
  }
  Known known;
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Value input = graph.inputs()[index];
    const Tensor& given = inputs[index];
    if (given.dtype() != input.dtype() || given.shape() != evaluate(input.shape(), sizes)) {
      fail("the input \"{}\" is {}, but is given {}{}", graph.input_name(index), input.type(), given.dtype(),
           bracketed(given.shape()));
    }
    known[input] = given;
  }
  return compute(graph.output_values(), std::move(known), graph.requirements(), sizes);
}

Tensor evaluate_constant(Value value) {
  check_folding(dependencies_of({&value, 1}));
  Bindings none;
  return compute({&value, 1}, {}, {}, none).front();
}

}  // namespace kiln
