#include <algorithm>
#include <bit>

#include "import/tensorflow/call.h"
#include "ops/indexing.h"
#include "ops/shapes.h"

namespace kiln::tensorflow {
namespace {

Value import_slice(const Call& call) {
  const Value x = call.input(0);
  const Shape starts = sizes_in(call.input(1), "starts");
  Shape shape = sizes_in(call.input(2), "sizes");
  if (std::ssize(starts) != x.rank() || std::ssize(shape) != x.rank())
    fail("it needs bounds for each axis of {}", x.type());
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (shape[axis] == -1) shape[axis] = x.size(axis) - starts[axis];
  }
  return slice(x, starts, Integers(x.rank(), 1), shape);
}

/// x[index] on one axis, which it removes.
Value pick(Value x, int64_t axis, const Size& index) {
  const Size position = index + x.size(normalize_axis(axis, x.rank())) * min(max(0 - index, 0), 1);
  return squeeze(slice_axis(x, axis, position, 1), {axis});
}

/// NumPy's indexing. Each entry is an ellipsis, a new axis, an index or a range, as the bits of the masks say.
Value import_strided_slice(const Call& call) {
  const Shape begins = sizes_in(call.input(1), "starts"), ends = sizes_in(call.input(2), "ends");
  const Integers steps = integers_in(call.input(3), "steps");
  const int64_t count = std::ssize(steps);
  if (std::ssize(begins) != count || std::ssize(ends) != count) fail("its starts, ends and steps differ in number");
  if (count > 63) fail("it has {} indices, which is too many", count);
  const auto mask = [&](std::string_view name) -> uint64_t {
    return call.integer(name, 0) & ((uint64_t{1} << count) - 1);
  };
  const uint64_t ellipsis = mask("ellipsis_mask"), added = mask("new_axis_mask") & ~ellipsis;
  if (std::popcount(ellipsis) > 1) fail("it has more than one ellipsis");
  Value x = call.input(0);
  const int64_t skipped = x.rank() - count + std::popcount(ellipsis | added);
  if (skipped < 0) fail("it has more indices than {} has axes", x.type());
  int64_t axis = 0;
  for (int64_t entry = 0; entry < count; ++entry) {
    const uint64_t bit = uint64_t{1} << entry;
    if ((ellipsis & bit) != 0) {
      axis += skipped;
    } else if ((added & bit) != 0) {
      x = unsqueeze(x, {axis++});
    } else if ((mask("shrink_axis_mask") & bit) != 0) {
      x = pick(x, axis, begins[entry]);
    } else {
      const bool forward = steps[entry] > 0;
      const Size begin = (mask("begin_mask") & bit) == 0 ? begins[entry] : forward ? 0 : -1;
      const Size end = (mask("end_mask") & bit) == 0 ? ends[entry] : forward ? Size::kLargest : -Size::kLargest;
      x = slice_clamped(x, axis++, begin, end, steps[entry]);
    }
  }
  return x;
}

/// Moves the axes [middle, end) in front of [first, middle).
Value rotate_axes(Value x, int64_t first, int64_t middle, int64_t end) {
  Integers permutation = axes_between(0, x.rank());
  std::rotate(permutation.begin() + first, permutation.begin() + middle, permutation.begin() + end);
  return transpose(x, std::move(permutation));
}

/// The older ops have no axis, and gather along the first that is not a batch axis.
Value import_gather(const Call& call) {
  const Value x = call.input(0), indices = call.input(1);
  int64_t batch = call.integer("batch_dims", 0);
  if (batch < 0) batch += indices.rank();
  const int64_t axis = normalize_axis(call.op() == "GatherV2" ? integer_in(call.input(2), "axis") : batch, x.rank());
  if (batch == 0) return gather(x, indices, axis);
  if (batch < 0 || batch > axis || batch > indices.rank()) fail("it cannot have {} batch axes", batch);
  const Value picked = gather_nd(rotate_axes(x, batch, axis, axis + 1), unsqueeze(indices, {-1}), batch);
  return rotate_axes(picked, batch, indices.rank(), indices.rank() + axis - batch);
}

Value import_gather_nd(const Call& call) { return gather_nd(call.input(0), call.input(1), 0); }
Value import_scatter_update(const Call& call) { return scatter_nd(call.input(0), call.input(1), call.input(2)); }

template <Op kCombine>
Value import_scatter(const Call& call) {
  return scatter_nd(call.input(0), call.input(1), call.op().ends_with("Sub") ? -call.input(2) : call.input(2),
                    kCombine);
}

Value import_scatter_into_zeros(const Call& call) {
  const DType dtype = call.input(1).dtype();
  const Value zeros = expand(scalar(call.graph(), 0, dtype), sizes_in(call.input(2), "shape"));
  if (dtype == DType::Bool)
    return cast(scatter_nd(cast(zeros, DType::I32), call.input(0), cast(call.input(1), DType::I32), Op::Add), dtype);
  return scatter_nd(zeros, call.input(0), call.input(1), Op::Add);
}

/// Rows with a negative number go to one more segment, in front, which is dropped.
Value import_segment_sum(const Call& call) {
  const Value numbers = cast(call.input(1), DType::I64);
  const Value rows = merge_axes(call.input(0), 0, numbers.rank());
  const Size count = sizes_in(call.scalar_input(2), "number of segments").front();
  Shape shape = rows.shape();
  shape.front() = count + 1;
  const Value zeros = expand(scalar(call.graph(), 0, rows.dtype()), shape);
  return slice_axis(scatter(zeros, maximum(merge_axes(numbers, 0, numbers.rank()) + 1, 0), rows, Op::Add), 0, 1, count);
}

Value import_reverse_sequence(const Call& call) {
  return reverse_sequences(call.input(0), call.input(1), call.integer("batch_dim", 0), call.integer("seq_dim"));
}

Value import_where(const Call& call) { return transpose(nonzero_coordinates(call.input(0)), {1, 0}); }

/// A negative index matches no position.
Value import_one_hot(const Call& call) {
  const int64_t axis = call.integer("axis", -1);
  const Value wanted = unsqueeze(cast(call.input(0), DType::I64), {axis});
  const Value positions = iota(call.graph(), sizes_in(call.scalar_input(1), "depth").front());
  return select(equal(wanted, along_axis(positions, axis, wanted.rank())), call.scalar_input(2), call.scalar_input(3));
}

/// A negative number of diagonals keeps the whole triangle.
Value import_band_part(const Call& call) {
  Value x = call.input(0);
  for (const bool below : {true, false}) {
    const int64_t diagonals = integer_in(call.input(below ? 1 : 2), "number of diagonals");
    if (diagonals >= 0) x = triangle(x, size_scalar(call.graph(), below ? -diagonals : diagonals), below);
  }
  return x;
}

/// Reorders one entry for each axis, or for each spatial axis, from one layout to another.
Value import_format_permute(const Call& call) {
  const Value x = call.input(0);
  std::string from(call.text("src_format", "NHWC")), to(call.text("dst_format", "NCHW"));
  if (x.rank() > 0 && x.size(0) == std::ssize(from) - 2) {
    for (std::string* layout : {&from, &to})
      std::erase_if(*layout, [](char axis) { return axis == 'N' || axis == 'C'; });
  }
  if (x.rank() == 0 || x.size(0) != std::ssize(from) || !std::ranges::is_permutation(from, to)) {
    fail("{} cannot be reordered from {} to {}", x.type(), from, to);
  }
  Shape order;
  for (const char axis : to) order.emplace_back(from.find(axis));
  return gather(x, sizes(call.graph(), order), 0);
}

constexpr Operator kIndexingOperators[] = {
    {"DataFormatVecPermute", import_format_permute},
    {"Gather", import_gather},
    {"GatherNd", import_gather_nd},
    {"GatherV2", import_gather},
    {"MatrixBandPart", import_band_part},
    {"OneHot", import_one_hot},
    {"ResourceGather", import_gather},
    {"ResourceGatherNd", import_gather_nd},
    {"ReverseSequence", import_reverse_sequence},
    {"ScatterNd", import_scatter_into_zeros},
    {"Slice", import_slice},
    {"StridedSlice", import_strided_slice},
    {"TensorScatterAdd", import_scatter<Op::Add>},
    {"TensorScatterMax", import_scatter<Op::Maximum>},
    {"TensorScatterMin", import_scatter<Op::Minimum>},
    {"TensorScatterSub", import_scatter<Op::Add>},
    {"TensorScatterUpdate", import_scatter_update},
    {"UnsortedSegmentSum", import_segment_sum},
    {"Where", import_where},
};

}  // namespace

Operators indexing_operators() { return kIndexingOperators; }

}  // namespace kiln::tensorflow
