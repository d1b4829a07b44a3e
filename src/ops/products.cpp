#include "ops/products.h"

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "ops/arithmetic.h"
#include "ops/indexing.h"
#include "ops/shapes.h"

namespace kiln {
namespace {

/// One label an axis: a letter, or for the axes under an ellipsis a small number, counted from the last.
using Labels = std::string;

struct Factor {
  Value value;
  Labels labels;

  int64_t axis(char label) const { return static_cast<int64_t>(labels.find(label)); }
  Shape sizes(const Labels& wanted) const {
    Shape shape;
    for (const char label : wanted) shape.push_back(value.size(axis(label)));
    return shape;
  }
  Value arranged(const Labels& order) const {
    Integers permutation;
    for (const char label : order) permutation.push_back(axis(label));
    return transpose(value, std::move(permutation));
  }
};

constexpr std::string_view kEllipsis = "...";
constexpr int64_t kMostUnnamedAxes = 32;

bool has(const Labels& labels, char label) { return labels.contains(label); }

Labels among(Labels labels, const Labels& others) {
  std::erase_if(labels, [&](char label) { return !has(others, label); });
  return labels;
}

Labels without(Labels labels, const Labels& others) {
  std::erase_if(labels, [&](char label) { return has(others, label); });
  return labels;
}

Labels parse_labels(std::string term, int64_t unnamed_axes) {
  const size_t ellipsis = term.find(kEllipsis);
  if (ellipsis != std::string::npos) term.erase(ellipsis, kEllipsis.size());
  if (!std::all_of(term.begin(), term.end(), [](unsigned char letter) { return std::isalpha(letter); })) {
    fail("the term \"{}\" may hold only letters and one ellipsis", term);
  }
  if (ellipsis == std::string::npos) return term;
  const auto last = static_cast<char>(std::clamp<int64_t>(unnamed_axes, 0, kMostUnnamedAxes));
  for (char label = 1; label <= last; ++label) term.insert(ellipsis, 1, label);
  return term;
}

/// Takes the diagonal wherever a label repeats.
Factor with_distinct_labels(Factor factor) {
  for (size_t second = 0; second < factor.labels.size(); ++second) {
    const int64_t first = factor.axis(factor.labels[second]);
    if (first == second) continue;
    Graph& graph = factor.value.graph();
    const Size length = factor.value.size(first);
    graph.require(length, Requirement::Relation::Equal, factor.value.size(second),
                  "a diagonal has the sides {} and {}");
    Integers permutation = axes_between(0, factor.value.rank());
    std::rotate(permutation.begin() + first + 1, permutation.begin() + second, permutation.begin() + second + 1);
    const Value square = merge_axes(transpose(factor.value, permutation), first, first + 2);
    factor.value = gather(square, iota(graph, length) * size_scalar(graph, length + 1), first);
    factor.labels.erase(second--, 1);
  }
  return factor;
}

Factor summed_to(const Factor& factor, const Labels& needed) {
  Integers axes;
  for (const char label : without(factor.labels, needed)) axes.push_back(factor.axis(label));
  return {squeeze(reduce(Op::Add, factor.value, axes), axes), among(factor.labels, needed)};
}

Factor contract(Factor a, Factor b, const Labels& needed) {
  a = summed_to(a, needed + b.labels);
  b = summed_to(b, needed + a.labels);
  const Labels batch = among(among(a.labels, b.labels), needed);
  const Labels inner = without(among(a.labels, b.labels), needed);
  const Labels rows = without(a.labels, b.labels);
  const Labels columns = without(b.labels, a.labels);
  const Shape inner_sizes = broadcast_shapes(a.sizes(inner), b.sizes(inner));
  // [batch..., own, inner]
  const auto matrices = [&](const Factor& factor, const Labels& own) {
    Shape shape = factor.sizes(batch + own);
    shape.append_range(inner_sizes);
    const Value spread = expand(factor.arranged(batch + own + inner), shape);
    const int64_t middle = std::ssize(batch + own);
    return merge_axes(merge_axes(spread, middle, spread.rank()), std::ssize(batch), middle);
  };
  Integers swap = axes_between(0, std::ssize(batch) + 2);
  std::swap(swap.end()[-1], swap.end()[-2]);
  const Value left = matrices(a, rows);
  const Value right = transpose(matrices(b, columns), swap);
  const Value result = inner.empty() ? left * right : matmul_any_rank(left, right);
  return {split_axis(split_axis(result, -2, a.sizes(rows)), -1, b.sizes(columns)), batch + rows + columns};
}

/// The axes under the ellipsis, then the letters that appear once, in alphabetical order.
std::string implicit_result(const std::string& terms) {
  std::string result;
  for (const char letter : terms) {
    if (letter != ',' && letter != '.' && std::count(terms.begin(), terms.end(), letter) == 1) result += letter;
  }
  std::sort(result.begin(), result.end());
  return std::string(kEllipsis) + result;
}

}  // namespace

Value matmul_any_rank(Value a, Value b) {
  if (a.rank() == 0 || b.rank() == 0) fail("{} and {} cannot be multiplied", a.type(), b.type());
  if (b.rank() == 1) return squeeze(matmul_any_rank(a, unsqueeze(b, {1})), {-1});
  if (a.rank() == 1) return squeeze(matmul_any_rank(unsqueeze(a, {0}), b), {-2});
  if (is_float(a.dtype())) return matmul(a, b);
  // The libraries behind the back ends multiply floats only.
  a.graph().require(a.size(-1), Requirement::Relation::Equal, b.size(-2),
                    "the left operand has {} columns, but the right one has {} rows");
  return squeeze(reduce(Op::Add, unsqueeze(a, {-1}) * unsqueeze(b, {-3}), {-2}), {-2});
}

Value einsum(std::string_view equation, const Values& operands) {
  std::string terms(equation);
  std::erase(terms, ' ');
  const size_t arrow = terms.find("->");
  const std::string result_term = arrow == std::string::npos ? implicit_result(terms) : terms.substr(arrow + 2);
  terms = terms.substr(0, arrow);
  if (std::count(terms.begin(), terms.end(), ',') + 1 != std::ssize(operands)) {
    fail("the equation \"{}\" does not have {} operands", equation, operands.size());
  }

  std::vector<Factor> factors;
  Labels all_labels;
  int64_t unnamed_axes = 0;
  for (const Value operand : operands) {
    const std::string term = terms.substr(0, terms.find(','));
    terms.erase(0, term.size() + 1);
    const int64_t unnamed = operand.rank() - std::ssize(parse_labels(term, 0));
    const Labels labels = parse_labels(term, unnamed);
    if (std::ssize(labels) != operand.rank()) fail("the term \"{}\" does not fit {}", term, operand.type());
    unnamed_axes = std::max(unnamed_axes, unnamed);
    all_labels += labels;
    factors.push_back(with_distinct_labels({operand, labels}));
  }
  const Labels result = parse_labels(result_term, unnamed_axes);
  if (among(result, all_labels) != result) fail("the result of \"{}\" has a label that no operand has", equation);

  Factor total = factors.front();
  for (size_t next = 1; next < factors.size(); ++next) {
    Labels needed = result;
    for (const Factor& later : std::span(factors).subspan(next + 1)) needed += later.labels;
    total = contract(total, factors[next], needed);
  }
  return summed_to(total, result).arranged(result);
}

// Gaussian elimination with partial pivoting, written out column by column.
Value determinant(Value x) {
  constexpr int64_t kLargestOrder = 128;
  const Shape batch = sizes_between(x, 0, x.rank() - 2);
  const int64_t order = x.size(-1).constant();
  if (order > kLargestOrder) fail("a determinant takes at most {} columns, not {}", kLargestOrder, order);
  x.graph().require(x.size(-2), Requirement::Relation::Equal, order, "the matrix has {} rows and {} columns");
  Value rest = reshape(x, {product(batch), order, order});
  Value result = expand(scalar(x.graph(), 1, x.dtype()), {rest.size(0), 1, 1});
  for (int64_t left = order - 1; left >= 0; --left) {
    const Value best = position_of_extreme(Op::Maximum, absolute(slice_axis(rest, 2, 0, 1)), 1, false);
    const Value is_best = equal(positions_along(rest, 1), best);
    const Values row = split(reduce(Op::Add, select(is_best, rest, 0), {1}), 2, {1, left});
    result = result * select(equal(best, 0), row[0], -row[0]);
    const Values others = split(slice_axis(select(is_best, slice_axis(rest, 1, 0, 1), rest), 1, 1, left), 2, {1, left});
    rest = others[1] - others[0] / select(equal(row[0], 0), 1, row[0]) * row[1];
  }
  return reshape(result, batch);
}

}  // namespace kiln
