// Sorting, and what detectors do with their boxes.
#include <cmath>

#include "import/tensorflow/call.h"
#include "ops/activations.h"
#include "ops/arithmetic.h"
#include "ops/detection.h"
#include "ops/indexing.h"
#include "ops/shapes.h"
#include "ops/sorting.h"

namespace kiln::tensorflow {
namespace {

using Relation = Requirement::Relation;

Size count_in(const Call& call, size_t input, std::string_view role) {
  const Size count = sizes_in(call.scalar_input(input), role).front();
  call.graph().require(0, Relation::AtMost, count, "a count must be at least {}, not {}");
  return max(count, 0);
}

Value of_rank(const Call& call, size_t input, int rank, std::string_view role) {
  if (call.input(input).rank() != rank) fail("the {} must have rank {}, not {}", role, rank, call.input(input).type());
  return call.input(input);
}

Values import_top_k(const Call& call) {
  const Size count = call.op() == "TopK" ? call.integer("k") : count_in(call, 1, "count");
  const Values found = top_k(call.input(0), -1, count, true);
  return {found[0], cast(found[1], call.dtype("index_type", DType::I32))};
}

Values import_unique(const Call& call) {
  const Unique found = unique(of_rank(call, 0, 1, "input"), 0, false);
  const DType dtype = call.dtype("out_idx", DType::I32);
  return {found.values, cast(found.inverse, dtype), cast(found.counts, dtype)};
}

/// Each version adds an input or an output to the one before.
Values import_suppression(const Call& call) {
  const Value boxes = of_rank(call, 0, 2, "boxes"), scores = of_rank(call, 1, 1, "scores");
  const size_t inputs = call.inputs().size();
  if (inputs > 5 && known_scalar(call.input(5)) != 0) fail("soft suppression is not supported");
  const Value threshold =
      inputs > 3 ? call.scalar_input(3) : scalar(call.graph(), call.real("iou_threshold", 0.5F), DType::F32);
  const Value rows =
      non_max_suppression(unsqueeze(boxes, {0}), unsqueeze(scores, {0, 1}), cast(call.scalar_input(2), DType::I64),
                          threshold, inputs > 4 ? call.scalar_input(4) : Value());
  const Value kept = squeeze(slice_axis(rows, 1, 2, 1), {1});
  Values results{cast(kept, DType::I32)};
  if (inputs > 5) results.push_back(gather(scores, kept, 0));
  if (call.flag("pad_to_max_output_size")) {
    for (Value& result : results) {
      const Value zeros = expand(scalar(call.graph(), 0, result.dtype()), {count_in(call, 2, "number of boxes")});
      result = scatter(zeros, iota(call.graph(), kept.size(0)), result);
    }
  }
  results.push_back(size_scalar(call.graph(), kept.size(0), DType::I32));
  return results;
}

/// Suppresses within each class, then gives each image's best boxes of any class, padded with zeros.
Values import_combined_suppression(const Call& call) {
  const Value by_class = transpose(of_rank(call, 1, 3, "scores"), {0, 2, 1});
  const Size &batch = by_class.size(0), &classes = by_class.size(1), &count = by_class.size(2);
  const Value given = expand(transpose(of_rank(call, 0, 4, "boxes"), {0, 2, 1, 3}), {batch, classes, count, 4});
  const Values ranked = top_k(merge_axes(by_class, 0, 2), 1, count, true);
  const Value boxes = gather_nd(merge_axes(given, 0, 2), unsqueeze(ranked[1], {-1}), 1);
  const Values corners = split(boxes, 2, {2, 2});
  const Value kept =
      suppress(concat({minimum(corners[0], corners[1]), maximum(corners[0], corners[1])}, 2),
               less(call.scalar_input(5), ranked[0]), call.scalar_input(4), cast(call.scalar_input(2), DType::I64));

  Size total = count_in(call, 3, "number of boxes");
  if (call.flag("pad_per_class")) total = min(total, count_in(call, 2, "number of boxes") * classes);
  const Size found = min(total, classes * count);
  const Values best = top_k(reshape(select(kept, ranked[0], -INFINITY), {batch, classes * count}), 1, found, true);
  const Value is_valid = less(-INFINITY, best[0]);
  Value chosen = gather_nd(reshape(boxes, {batch, classes * count, 4}), unsqueeze(best[1], {-1}), 1);
  if (call.flag("clip_boxes", true)) chosen = clamp(chosen, 0, 1);
  const Value labels = cast(best[1] / size_scalar(call.graph(), max(count, 1)), DType::F32);
  const auto padded = [&](Value x) { return pad(select(is_valid, x, 0), {0, 0}, {0, total - found}); };
  return {pad(select(unsqueeze(is_valid, {-1}), chosen, 0), {0, 0, 0}, {0, total - found, 0}), padded(best[0]),
          padded(labels), squeeze(reduce(Op::Add, cast(is_valid, DType::I32), {1}), {1})};
}

/// A box is in fractions of the distance between the first and the last cell.
Value import_crop_and_resize(const Call& call) {
  Graph& graph = call.graph();
  const Value image = cast(of_rank(call, 0, 4, "image"), DType::F32);
  const Values edges = split(of_rank(call, 1, 2, "boxes"), 1, {1, 1, 1, 1});
  const Shape crop = sizes_in(call.input(3), "size of the crops");
  if (crop.size() != 2) fail("the size must be a height and a width, not {}", bracketed(crop));
  const bool is_nearest =
      choose<bool>("method", call.text("method", "bilinear"), {{"bilinear", false}, {"nearest", true}});
  Value places[2], is_inside = scalar(graph, 1, DType::Bool);
  for (const int axis : {0, 1}) {
    const Value last = size_scalar(graph, image.size(axis + 1) - 1, DType::F32),
                gaps = size_scalar(graph, crop[axis] - 1, DType::F32);
    const Value first = edges[axis], step = (edges[axis + 2] - first) * last / gaps;
    const Value spread = first * last + cast(iota(graph, crop[axis]), DType::F32) * step;
    const Value place = unsqueeze(select(less(0, gaps), spread, (first + edges[axis + 2]) * 0.5 * last), {2 - axis});
    const Value fits = both(less_equal(0, place), less_equal(place, last));
    is_inside = both(is_inside, fits);
    places[axis] = select(fits, place, 0);
  }
  const Value images = gather(iota(graph, image.size(0)), unsqueeze(of_rank(call, 2, 1, "images' numbers"), {1, 2}), 0);
  const auto cell = [&](Value row, Value column) {
    const Value line = images * size_scalar(graph, image.size(1)) + cast(row, DType::I64);
    return gather(merge_axes(image, 0, 3), line * size_scalar(graph, image.size(2)) + cast(column, DType::I64), 0);
  };
  const auto blend = [&](Value place, const auto& at) {
    if (is_nearest) return at(unary(Op::Floor, place + 0.5));
    const Value below = unary(Op::Floor, place), near = at(below);
    return near + (at(unary(Op::Ceil, place)) - near) * unsqueeze(place - below, {-1});
  };
  const Value sampled =
      blend(places[0], [&](Value row) { return blend(places[1], [&](Value column) { return cell(row, column); }); });
  return select(unsqueeze(is_inside, {-1}), sampled, call.real("extrapolation_value", 0));
}

constexpr Operator kSelectionOperators[] = {
    {"CombinedNonMaxSuppression", import_combined_suppression},
    {"CropAndResize", import_crop_and_resize},
    {"NonMaxSuppression", import_suppression},
    {"NonMaxSuppressionV2", import_suppression},
    {"NonMaxSuppressionV3", import_suppression},
    {"NonMaxSuppressionV4", import_suppression},
    {"NonMaxSuppressionV5", import_suppression},
    {"TopK", import_top_k},
    {"TopKV2", import_top_k},
    {"Unique", import_unique},
    {"UniqueWithCounts", import_unique},
};

}  // namespace

Operators selection_operators() { return kSelectionOperators; }

}  // namespace kiln::tensorflow
