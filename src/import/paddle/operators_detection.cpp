// Operators on boxes, each of which is (left, top, right, bottom).
#include <cmath>

#include "import/paddle/operators.h"
#include "ops/activations.h"
#include "ops/arithmetic.h"
#include "ops/detection.h"
#include "ops/indexing.h"
#include "ops/shapes.h"
#include "ops/sorting.h"
#include "ops/windows.h"

namespace kiln::paddle {
namespace {

Value table(Graph& graph, const Reals& numbers, const Integers& shape) {
  return constant(graph, Tensor::from_reals(DType::F32, shape, numbers));
}

/// [height, width, 2]: the column and row of each cell of x [batch, channels, height, width].
Value cell_coordinates(Value x) {
  if (x.rank() != 4) fail("{} must have rank 4", x.type());
  const auto along = [&](int axis) {
    return expand(along_axis(iota(x.graph(), x.size(axis + 2)), axis, 3), {x.size(2), x.size(3), 1});
  };
  return cast(concat({along(1), along(0)}, 2), DType::F32);
}

Values import_yolo_box(Call& call) {
  Graph& graph = call.graph();
  const Value x = call.operand(), cells = cell_coordinates(x);
  const Reals extents = call.reals("anchors");
  const int64_t anchors = std::ssize(extents) / 2, classes = call.integer("class_num");
  const bool has_overlaps = call.flag("iou_aware");
  const Values channels = split(x, 1, {has_overlaps ? anchors : 0, Size(anchors) * (Size(classes) + 5)});
  // From here on, values are [batch, anchors, height, width, ...].
  const Values fields =
      split(transpose(split_axis(channels[1], 1, {anchors, classes + 5}), {0, 1, 3, 4, 2}), 4, {2, 2, 1, classes});
  Value confidence = sigmoid(fields[2]);
  if (has_overlaps) {
    const double share = call.real("iou_aware_factor", 0.5);
    confidence =
        binary(Op::Power, confidence, 1 - share) * binary(Op::Power, sigmoid(unsqueeze(channels[0], {-1})), share);
  }
  const Value picture = reshape(cast(flip(call.operand("ImgSize"), 1), DType::F32), {x.size(0), 1, 1, 1, 2});
  const Value cell = picture / cast(sizes(graph, {x.size(3), x.size(2)}), DType::F32);
  const double stretch = call.real("scale_x_y", 1);
  const Value centre = (cells + sigmoid(fields[0]) * stretch - (stretch - 1) / 2) * cell;
  const Value half =
      exp(fields[1]) * table(graph, extents, {anchors, 1, 1, 2}) * cell / (2 * call.real("downsample_ratio", 32));
  const Value boxes = call.flag("clip_bbox", true)
                          ? concat({relu(centre - half), minimum(centre + half, picture - 1)}, 4)
                          : concat({centre - half, centre + half}, 4);
  const Value is_doubtful = less(confidence, call.real("conf_thresh", 0.01));
  return {merge_axes(select(is_doubtful, 0, boxes), 1, 4),
          merge_axes(select(is_doubtful, 0, confidence * sigmoid(fields[3])), 1, 4)};
}

Values import_anchor_generator(Call& call) {
  Graph& graph = call.graph();
  const Reals stride = call.reals("stride"), variances = call.reals("variances");
  if (stride.size() != 2 || variances.size() != 4) fail("it takes 2 strides and 4 variances");
  Reals halves;
  for (const double ratio : call.reals("aspect_ratios")) {
    const double width = std::round(std::sqrt(stride[0] * stride[1] / ratio)), height = std::round(width * ratio);
    for (const double size : call.reals("anchor_sizes")) {
      halves.insert(halves.end(), {(size / stride[0] * width - 1) / 2, (size / stride[1] * height - 1) / 2});
    }
  }
  const Value step = table(graph, stride, {2}), half = table(graph, halves, {std::ssize(halves) / 2, 2});
  const Value centre =
      unsqueeze(cell_coordinates(call.operand("Input")), {2}) * step + (step - 1) * call.real("offset", 0.5);
  const Value anchors = concat({centre - half, centre + half}, 3);
  return {anchors, expand(table(graph, variances, {4}), anchors.shape())};
}

Value import_roi_align(Call& call) {
  const Value x = call.operand(), boxes = call.operand("ROIs");
  // The boxes of each picture follow those of the one before.
  const Value ends = unsqueeze(cumsum(cast(call.operand("RoisNum"), DType::I64), 0), {0});
  const Value is_past = less_equal(ends, unsqueeze(iota(call.graph(), boxes.size(0)), {1}));
  const RoiOptions options{.bins = {call.integer("pooled_height", 1), call.integer("pooled_width", 1)},
                           .scale = call.real("spatial_scale", 1),
                           .samples = std::max<int64_t>(call.integer("sampling_ratio", -1), 0),
                           .half_pixel = call.flag("aligned")};
  const Value pictures = squeeze(reduce(Op::Add, cast(is_past, DType::I64), {1}), {1});
  return channels_first(roi_align(channels_last(x), boxes, pictures, options));
}

/// `count` or the limit, whichever is less. A negative limit is none.
Size at_most(const Size& count, int64_t limit) { return limit < 0 ? count : min(count, limit); }

/// Gives a row of class, score and box for each that is kept; its number among all the boxes; and each picture's count.
Values import_multiclass_nms(Call& call) {
  Graph& graph = call.graph();
  const Value boxes = call.operand("BBoxes"), scores = call.operand("Scores");
  if (boxes.rank() != 3 || scores.rank() != 3) fail("boxes that differ between classes are not supported");
  const double threshold = call.real("nms_threshold", 0.3);
  if (call.real("nms_eta", 1) < 1 && threshold > 0.5) fail("an adaptive threshold, with nms_eta, is not supported");
  const Size &batch = scores.size(0), &classes = scores.size(1),
             tried = at_most(scores.size(2), call.integer("nms_top_k"));
  const Value all = reshape(boxes, {batch * scores.size(2), 4});

  // These are [batch, classes, tried], best first.
  const Values best = top_k(scores, 2, tried, true);
  const Value numbers = best[1] + positions_along(scores, 0) * size_scalar(graph, scores.size(2));
  const Value labels = expand(positions_along(scores, 1), numbers.shape());
  const Value is_candidate =
      both(less(call.real("score_threshold"), best[0]), invert(equal(labels, call.real("background_label", 0))));
  // Unless they are normalised, coordinates are pixels, and a box includes its last.
  const Value areas = call.flag("normalized", true) ? all : all + table(graph, {0, 0, 1, 1}, {4});
  Value kept = reshape(suppress(gather(areas, merge_axes(numbers, 0, 2), 0), merge_axes(is_candidate, 0, 2),
                                scalar(graph, threshold, DType::F32), size_scalar(graph, tried)),
                       {batch, classes * tried});

  // These are [batch, most]: the best places in each picture, in their order. Some may hold no box that is kept.
  const Size most = at_most(classes * tried, call.integer("keep_top_k"));
  const Value ranked = sorted_positions(select(kept, merge_axes(best[0], 1, 3), -INFINITY), 1, most, true);
  const Value places = top_k(ranked, 1, most, false)[0];
  kept = gather_elements(kept, places, 1);

  const Value rows = nonzero(merge_axes(kept, 0, 2));
  const auto column = [&](Value x) {
    return gather(reshape(gather_elements(merge_axes(x, 1, 3), places, 1), {batch * most, 1}), rows, 0);
  };
  const Value found = column(numbers);
  return {concat({cast(column(labels), boxes.dtype()), column(best[0]), gather(all, squeeze(found, {1}), 0)}, 1),
          cast(found, DType::I32), squeeze(reduce(Op::Add, cast(kept, DType::I32), {1}), {1})};
}

constexpr Operator kDetectionOperators[] = {
    {"anchor_generator", "Input", import_anchor_generator},
    {"multiclass_nms3", "BBoxes Scores", import_multiclass_nms},
    {"roi_align", "X ROIs RoisNum", import_roi_align},
    {"yolo_box", "X ImgSize", import_yolo_box},
};

}  // namespace

Operators detection_operators() { return kDetectionOperators; }

}  // namespace kiln::paddle
