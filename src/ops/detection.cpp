#include "ops/detection.h"

#include "base/error.h"
#include "base/roi_bins.h"
#include "ops/arithmetic.h"
#include "ops/indexing.h"
#include "ops/shapes.h"
#include "ops/sorting.h"

namespace kiln {
namespace {

/// No group has more scores above the least than this. Most have few, and sorting the others would be most of the work.
Size most_candidates(Value scores, Value least_score) {
  const Value counts = reduce(Op::Add, cast(less(least_score, scores), DType::I32), {1});
  const Value most = cast(reshape(reduce(Op::Maximum, counts, {0}), {}), DType::I64);
  return nonzero(less(iota(scores.graph(), scores.size(1)), most)).size(0);
}

/// RoiPool takes its boxes as (top, left, height, width), with the attributes extent:I, samples:i and combine:O.
Value pool_boxes(Value x, Value start, Value size, Value images, const Integers& bins, int64_t samples, Op combine) {
  return make(x.graph(), Op::RoiPool, {x, concat({flip(start, 1), flip(size, 1)}, 1), cast(images, DType::I64)},
              {{"extent", bins}, {"samples", samples}, {"combine", combine}});
}

}  // namespace

Value suppress(Value boxes, Value candidates, Value threshold, Value limit) {
  return make(boxes.graph(), Op::Suppress,
              {cast(boxes, DType::F32), candidates, cast(reshape(threshold, {}), DType::F32),
               cast(reshape(limit, {}), DType::I64)});
}

Value non_max_suppression(Value boxes, Value scores, Value limit, Value threshold, Value least_score) {
  Graph& graph = boxes.graph();
  if (boxes.rank() != 3 || scores.rank() != 3)
    fail("the boxes {} do not fit the scores {}", boxes.type(), scores.type());
  graph.require(boxes.size(0), Requirement::Relation::Equal, scores.size(0), "the batch sizes {} and {} differ");
  graph.require(boxes.size(1), Requirement::Relation::Equal, scores.size(2), "there are {} boxes for {} scores");
  const Values corners = split(boxes, 2, {2, 2});
  boxes = concat({minimum(corners[0], corners[1]), maximum(corners[0], corners[1])}, 2);

  const Size classes = scores.size(1), count = scores.size(2);
  scores = merge_axes(scores, 0, 2);
  if (least_score) least_score = cast(reshape(least_score, {}), scores.dtype());
  const Size considered = least_score ? most_candidates(scores, least_score) : count;
  // Equal scores cost a sort the least, and a NaN must not come first.
  if (least_score) scores = select(less(least_score, scores), scores, least_score);
  const Values best = top_k(scores, 1, considered, true);
  const Value order = best[1];
  const Value first_box = positions_along(order, 0) / size_scalar(graph, classes) * size_scalar(graph, count);
  const Value candidates =
      least_score ? less(least_score, best[0]) : expand(scalar(graph, 1, DType::Bool), order.shape());
  const Value kept = suppress(gather(merge_axes(boxes, 0, 2), first_box + order, 0), candidates, threshold, limit);

  const Value places = unsqueeze(nonzero(flattened(kept)), {1});
  const Value groups = places / size_scalar(graph, considered);
  return concat({groups / size_scalar(graph, classes), binary(Op::Remainder, groups, size_scalar(graph, classes)),
                 gather(flattened(order), places, 0)},
                1);
}

Value roi_align(Value x, Value boxes, Value images, const RoiOptions& options) {
  if (options.samples < 0) fail("a bin cannot have {} samples", options.samples);
  const Values corners = split(cast(boxes, x.dtype()) * options.scale - (options.half_pixel ? 0.5 : 0), 1, {2, 2});
  const Value size = corners[1] - corners[0];
  return pool_boxes(x, corners[0], options.half_pixel ? size : maximum(size, 1), images, options.bins, options.samples,
                    options.combine);
}

Value roi_max_pool(Value x, Value boxes, Value images, const Integers& bins, double scale) {
  const Value scaled = cast(boxes, x.dtype()) * scale;
  const Values corners = split(unary(Op::Sign, scaled) * unary(Op::Floor, absolute(scaled) + 0.5), 1, {2, 2});
  return pool_boxes(x, corners[0], maximum(corners[1] - corners[0] + 1, 1), images, bins, roi::kWholeCells,
                    Op::Maximum);
}

}  // namespace kiln
