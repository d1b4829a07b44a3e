#include <algorithm>

#include "import/onnx/operators.h"
#include "ops/arithmetic.h"
#include "ops/indexing.h"
#include "ops/shapes.h"
#include "ops/sorting.h"

namespace kiln::onnx {
namespace {

std::optional<Op> reduction_of(Call& call) {
  return call.choice<std::optional<Op>>(
      "reduction", {{"none", {}}, {"add", Op::Add}, {"mul", Op::Multiply}, {"min", Op::Minimum}, {"max", Op::Maximum}});
}

bool takes_mean(Call& call) { return call.text("reduction", "none") == "mean"; }

Value import_scatter_elements(Call& call) {
  if (takes_mean(call))
    return scatter_elements_mean(call.input(0), call.input(1), call.input(2), call.integer("axis", 0));
  return scatter_elements(call.input(0), call.input(1), call.input(2), call.integer("axis", 0), reduction_of(call));
}

Value import_scatter_nd(Call& call) {
  if (takes_mean(call)) return scatter_nd_mean(call.input(0), call.input(1), call.input(2));
  return scatter_nd(call.input(0), call.input(1), call.input(2), reduction_of(call));
}

Value import_tensor_scatter(Call& call) {
  const Value cache = call.input(0), update = call.input(1);
  const int axis = normalize_axis(call.integer("axis", -2), cache.rank());
  Value steps = positions_along(update, axis);
  if (call.has_input(2)) steps = steps + one_for_each(call.input(2), update, 0, "list of positions");
  const Value length = size_scalar(call.graph(), cache.size(axis));
  if (call.choice<bool>("mode", {{"linear", false}, {"circular", true}})) steps = floor_modulo(steps, length);
  // Whole rows move. A step outside its own sequence is sent out of range, where it is reported.
  const Value table = merge_axes(cache, 0, axis + 1);
  const Shape leading = sizes_between(update, 0, axis + 1);
  steps = merge_axes(expand(reshape(steps, sizes_between(steps, 0, axis + 1)), leading), 0, axis);
  const Value rows = select(both(less_equal(0, steps), less(steps, length)), positions_along(steps, 0) * length + steps,
                            size_scalar(call.graph(), table.size(0)));
  return reshape(scatter(table, flattened(rows), merge_axes(update, 0, axis + 1)), cache.shape());
}

Values import_top_k(Call& call) {
  call.ignore({"sorted"});
  const Size count = call.opset() < 10 ? call.integer("k") : size_input(call, 1, "number of elements");
  return top_k(call.input(0), call.integer("axis", -1), count, call.flag("largest", true));
}

Values import_unique(Call& call) {
  const Value x = call.has("axis") ? call.input(0) : flattened(call.input(0));
  const auto [values, first, inverse, counts] = unique(x, call.integer("axis", 0), call.flag("sorted", true));
  return {values, first, inverse, counts};
}

Value import_reverse_sequence(Call& call) {
  return reverse_sequences(call.input(0), call.input(1), call.integer("batch_axis", 1), call.integer("time_axis", 0));
}

/// How often each of the `grams` [count, size] occurs in each row, with its tokens from 1 to `farthest` apart.
Value count_grams(Value rows, Value grams, const Size& farthest) {
  Graph& graph = rows.graph();
  const Value length = size_scalar(graph, rows.size(1));
  const Value offsets = unsqueeze(iota(graph, farthest) + 1, {1}) * iota(graph, grams.size(1));
  const Value places = merge_axes(unsqueeze(iota(graph, rows.size(1)), {1, 2}) + offsets, 0, 2);
  const Value agree = both(equal(unsqueeze(gather(rows, minimum(places, length - 1), 1), {2}), grams),
                           unsqueeze(less(places, length), {1}));
  return squeeze(reduce(Op::Add, cast(reduce(Op::Minimum, agree, {3}), DType::F32), {1}), {1, 3});
}

Value import_tf_idf(Call& call) {
  Graph& graph = call.graph();
  const auto listed = [&](std::string_view name) {
    const Integers numbers = call.integers(name);
    return constant(graph, Tensor::from_integers(DType::I64, {std::ssize(numbers)}, numbers));
  };
  const Value x = call.input(0), rows = merge_axes(cast(x, DType::I64), 0, x.rank() - 1), pool = listed("pool_int64s");
  Integers starts = call.integers("ngram_counts");
  starts.push_back(pool.count().constant());
  Values counts;
  for (int64_t size = 1; size < std::ssize(starts); ++size) {
    const int64_t length = (Size(starts[size]) - starts[size - 1]).constant(), skips = call.integer("max_skip_count");
    const Value grams = reshape(slice_axis(pool, 0, starts[size - 1], length), {length / size, size});
    const int64_t least = call.integer("min_gram_length"), most = call.integer("max_gram_length");
    counts.push_back(count_grams(rows, grams, size < least || size > most ? 0 : size == 1 ? 1 : Size(skips) + 1));
  }
  Value scores = concat(counts, 1);
  const auto [weighs, saturates] = call.choice<std::pair<bool, bool>>(
      "mode", {{"TF", {false, false}}, {"IDF", {true, true}}, {"TFIDF", {true, false}}});
  const Integers columns = call.integers("ngram_indexes");
  const Size width = columns.empty() ? 0 : Size(std::ranges::max(columns)) + 1;
  const Value zeros = expand(scalar(graph, 0, DType::F32), {width, rows.size(0)});
  scores = transpose(scatter(zeros, listed("ngram_indexes"), transpose(scores, {1, 0}), Op::Add), {1, 0});
  if (saturates) scores = minimum(scores, 1);
  if (call.has("weights") && weighs) {
    const std::vector<double> weights = call.reals("weights");
    scores = scores * constant(graph, Tensor::from_reals(DType::F32, {std::ssize(weights)}, weights));
  }
  return split_axis(scores, 0, sizes_between(x, 0, x.rank() - 1));
}

Value import_compress(Call& call) {
  const Value x = call.input(0);
  return gather(call.has("axis") ? x : merge_axes(x, 0, x.rank()), nonzero(call.input(1)), call.integer("axis", 0));
}

Value import_one_hot(Call& call) {
  const Fractions depth = call.fractions_input(1, "depth");
  const Value values = reshape(call.input(2), {2});
  if (depth.size() != 1) fail("it takes one depth");
  const Value is_on =
      one_hot(call.input(0), floor_divide(depth[0].numerator, depth[0].denominator), call.integer("axis", -1));
  return select(is_on, slice_axis(values, 0, 1, 1), slice_axis(values, 0, 0, 1));
}

Value import_eye_like(Call& call) {
  const Value x = call.input(0);
  if (x.rank() != 2) fail("the input must be a matrix, not {}", x.type());
  const Value on_diagonal = equal(positions_along(x, 1) - positions_along(x, 0), call.integer("k", 0));
  return convert(on_diagonal, call.has("dtype") ? dtype_of(call.integer("dtype")) : x.dtype());
}

Value import_trilu(Call& call) {
  const Value diagonal = call.has_input(1) ? call.scalar_input(1) : size_scalar(call.graph(), 0);
  return triangle(call.input(0), diagonal, call.flag("upper", true));
}

Value import_range(Call& call) {
  call.ignore({"stash_type"});
  return arange(call.scalar_input(0), call.scalar_input(1), call.scalar_input(2));
}

constexpr Operator kIndexingOperators[] = {
    {"Compress", import_compress},
    {"EyeLike", import_eye_like},
    {"Gather", [](Call& call) { return gather(call.input(0), call.input(1), call.integer("axis", 0)); }},
    {"GatherElements",
     [](Call& call) { return gather_elements(call.input(0), call.input(1), call.integer("axis", 0)); }},
    {"GatherND", [](Call& call) { return gather_nd(call.input(0), call.input(1), call.integer("batch_dims", 0)); }},
    {"NonZero", [](Call& call) { return nonzero_coordinates(call.input(0)); }},
    {"OneHot", import_one_hot},
    {"Range", import_range},
    {"ReverseSequence", import_reverse_sequence},
    {"Scatter", import_scatter_elements},
    {"ScatterElements", import_scatter_elements},
    {"ScatterND", import_scatter_nd},
    {"TensorScatter", import_tensor_scatter},
    {"TfIdfVectorizer", import_tf_idf},
    {"TopK", import_top_k},
    {"Trilu", import_trilu},
    {"Unique", import_unique},
};

}  // namespace

Operators indexing_operators() { return kIndexingOperators; }

}  // namespace kiln::onnx
