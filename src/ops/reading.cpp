#include "ops/reading.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/limits.h"
#include "eval/interpreter.h"
#include "ir/control.h"
#include "ops/builder_folding.h"
#include "ops/subgraphs.h"

namespace kiln {
namespace {

/// How many ops to look back through, and how long a list may be.
constexpr int kLongestLookBack = 8;
constexpr int64_t kLongestList = 1024;

struct Element {
  Value list;
  int64_t position;
};

Size add_read(const Element& element, Range range) {
  const auto& [list, position] = element;
  Graph& graph = list.graph();
  const std::string suffix =
      format("{}_{}_{}{}", list.producer().id(), list.index(), position, range.low < 0 ? "" : "n");
  Size symbol = scoped_symbol(graph, "size", suffix, range);
  Attributes attributes = control_attributes(std::vector<Type>{{DType::I64, {}}}, {symbol});
  attributes.set("position", position);
  graph.add(Op::ReadSize, {list}, std::move(attributes));
  return symbol;
}

/// Where the node took one element of its result from, if it only moved or widened it.
std::optional<Element> source_of(const Element& element) {
  const Node& node = element.list.producer();
  if (!std::ranges::all_of(node.inputs(), is_small) || !is_small(element.list)) return std::nullopt;
  const bool widens = node.op() == Op::Cast && element.list.dtype() == DType::I64 &&
                      (node.input(0).dtype() == DType::I32 || node.input(0).dtype() == DType::Bool);
  if (widens || node.op() == Op::Reshape) return Element{node.input(0), element.position};
  if (class_of(node.op()) != OpClass::Movement || (node.op() == Op::Gather && !node.input(1).is_constant())) {
    return std::nullopt;
  }
  Bindings symbols;
  collect_symbols(node, symbols);
  if (!symbols.empty()) return std::nullopt;
  // The interpreter moves numbers that stand for the elements.
  std::vector<Tensor> numbers;
  for (const Value input : node.inputs()) {
    const Tensor& each = numbers.emplace_back(DType::I64, evaluate(input.shape()));
    std::iota(each.data<int64_t>(), each.data<int64_t>() + each.count(), (std::ssize(numbers) - 1) * kLongestList);
  }
  if (node.op() == Op::Gather) numbers[1] = evaluate_constant(node.input(1));
  const int64_t number = evaluate(node, numbers, symbols).front().integer(element.position);
  return Element{node.input(number / kLongestList), number % kLongestList};
}

/// The element as a scalar, if it follows from constants and shapes although its neighbours do not.
Value known_element(Element element, int steps) {
  const DType dtype = element.list.dtype();
  const auto& [list, position] = element;
  while (!list.is_constant()) {
    const std::optional<Element> source = source_of(element);
    if (!source) break;
    element = *source;
  }
  if (list.is_constant() || list.op() == Op::Sizes) {
    const Value place = scalar(list.graph(), static_cast<double>(position), DType::I64);
    return cast(gather(reshape(list, {list.count()}), place, 0), dtype);
  }
  if (steps == 0 || class_of(list.op()) != OpClass::Elementwise) return {};
  Values operands;
  for (const Value operand : list.producer().inputs()) {
    if (operand.count() != 1 && operand.count() != list.count()) return {};
    if (!operands.emplace_back(known_element({operand, operand.count() == 1 ? 0 : position}, steps - 1))) return {};
  }
  return cast(remake(list.producer(), operands), dtype);
}

Size read_element(Element element) {
  if (const Value known = known_element(element, kLongestLookBack)) {
    if (const std::optional<Shape> sizes = known_sizes(known)) return sizes->front();
  }
  while (const std::optional<Element> source = source_of(element)) element = *source;
  return add_read(element, element.list.dtype() == DType::Bool ? Range{0, 1} : Range{-Size::kLargest, Size::kLargest});
}

}  // namespace

Shape read_sizes(Value list) {
  if (is_float(list.dtype())) fail("sizes must be integers, not {}", list.dtype());
  if (std::optional<Shape> known = known_sizes(list)) return *std::move(known);
  if (list.is_constant()) {
    Allowance::spend(list.count().constant());
    const Tensor elements = evaluate_constant(cast(list, DType::I64));
    return to_shape({elements.data<int64_t>(), static_cast<size_t>(elements.count())});
  }
  if (!list.count().is_constant() || list.count().constant() > kLongestList) {
    fail("a list of sizes must have a fixed length of at most {}, since it decides a rank, but this one is {}",
         kLongestList, list.type());
  }
  Shape sizes;
  for (int64_t position = 0; position < list.count().constant(); ++position)
    sizes.push_back(read_element({list, position}));
  return sizes;
}

Size read_size(Value x) { return read_sizes(reshape(x, {})).front(); }

Fractions read_fractions(Value list) {
  Fractions fractions;
  if (!is_float(list.dtype())) {
    for (const Size& size : read_sizes(list)) fractions.push_back({size});
    return fractions;
  }
  // The least denominator up to kSimple that gives the number, or else one that keeps all its bits.
  constexpr int64_t kSimple = 1000, kFine = 1 << 24;
  const Value numbers = cast(reshape(list, {list.count(), 1}), DType::F64);
  const Value tried = cast(iota(list.graph(), kSimple), DType::F64) + 1;
  const Value is_exact =
      equal(cast(unary(Op::Round, numbers * tried) / tried, list.dtype()), cast(numbers, list.dtype()));
  const Value least = reduce(Op::Minimum, select(is_exact, tried, kFine), {1});
  const Shape denominators = read_sizes(cast(least, DType::I64));
  for (const Size& numerator : read_sizes(cast(unary(Op::Round, numbers * least), DType::I64)))
    fractions.push_back({numerator, max(denominators[fractions.size()], 1)});
  return fractions;
}

bool is_read_back(const Size& size) {
  std::set<std::string> symbols;
  size.collect_symbols(symbols);
  return std::ranges::any_of(symbols, [](const std::string& symbol) { return symbol.starts_with("_size"); });
}

Size name_size(Graph& graph, const Size& size) {
  return size.is_constant() ? max(size, 0) : add_read({size_scalar(graph, size), 0}, {0, Size::kLargest});
}

}  // namespace kiln
