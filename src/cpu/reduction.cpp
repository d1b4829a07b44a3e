#include "cpu/reduction.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <unordered_set>

#include "cpu/threads.h"
#include "eval/accumulation.h"

namespace kiln::cpu {
namespace {

/// A few rows of this length fit in the L2 cache.
constexpr int64_t kLongestRow = 16384;

std::unordered_set<Value> reduced_values(const Region& region) {
  std::unordered_set<Value> reduced;
  for (const Node* node : region.body().nodes()) {
    const auto is_reduced = [&](Value input) { return reduced.contains(input); };
    if (node->op() == Op::Reduce || std::ranges::any_of(node->inputs(), is_reduced)) reduced.insert(node->output());
  }
  return reduced;
}

/// The length of the rows if `narrow` is `wide` with its last axes set to 1.
std::optional<Size> row_length(Value narrow, Value wide) {
  int axis = narrow.rank();
  while (axis > 0 && narrow.size(axis - 1) == 1) --axis;
  if (!std::equal(narrow.shape().begin(), narrow.shape().begin() + axis, wide.shape().begin())) return std::nullopt;
  return product(std::span(wide.shape()).subspan(axis));
}

/// Reduces the middle axis of [outer, length, inner].
class AxisReduction {
 public:
  AxisReduction(const TileProgram& program, const Reducer& reducer, BoundArray result, const Bindings& sizes,
                const Integers& shape)
      : reducer_(reducer),
        result_(std::move(result)),
        outer_(shape[0]),
        length_(shape[1]),
        inner_(shape[2]),
        tiles_(program, sizes, element_count(shape), inner_ == 1 ? length_ : inner_),
        outer_step_(inner_ == 1 ? tiles_.tile_rows() : 1),
        length_step_(inner_ == 1 ? tiles_.tile_columns() : tiles_.tile_rows()),
        inner_step_(inner_ == 1 ? 1 : tiles_.tile_columns()) {}

  void operator()(const Frame& frame) const {
    // Where there are few totals, the axis is cut into parts that have totals of their own. The cut does not depend on
    // the threads, so nor does the result.
    constexpr int64_t kEnoughJobs = 64;
    const int64_t across = ceil_divide(inner_, inner_step_);
    const int64_t blocks = ceil_divide(outer_, outer_step_) * across;
    const int64_t part_length = round_up(ceil_divide(length_, ceil_divide(kEnoughJobs, blocks)), length_step_ * 4);
    const int64_t parts = ceil_divide(length_, part_length);
    const int64_t width = byte_size(result_.dtype);
    const int64_t count = outer_ * inner_;
    std::byte* others = frame.workspace.reserve((parts - 1) * count * width);
    parallel_for(blocks * parts, tiles_.work(), [&](int64_t job) {
      const int64_t part = job / across % parts;
      const int64_t outer = job / across / parts * outer_step_;
      const int64_t inner = job % across * inner_step_;
      std::byte* totals = part == 0 ? result_.data(frame) : others + (part - 1) * count * width;
      accumulate(frame, totals + (outer * inner_ + inner) * width, outer, inner, part * part_length,
                 std::min(length_, (part + 1) * part_length));
    });
    reducer_.each_column(result_.data(frame), {others, count}, parts - 1, count);
  }

 private:
  void accumulate(const Frame& frame, void* totals, int64_t outer, int64_t inner, int64_t begin, int64_t end) const {
    const int64_t count = inner_ == 1 ? std::min(outer_step_, outer_ - outer) : std::min(inner_step_, inner_ - inner);
    reducer_.start(totals, count);
    for (int64_t first = begin; first < end; first += length_step_) {
      const int64_t length = std::min(length_step_, end - first);
      if (inner_ == 1) {
        std::array<int64_t, kTileElements> partial;
        reducer_.each_row(partial.data(), tiles_.run(frame, {outer, count, first, length}, true), count, length);
        reducer_.merge(totals, partial.data(), count);
      } else {
        reducer_.each_column(totals, tiles_.run(frame, {outer * length_ + first, length, inner, count}, true), length,
                             count);
      }
    }
  }

  const Reducer& reducer_;
  BoundArray result_;
  int64_t outer_, length_, inner_;
  BoundTiles tiles_;
  int64_t outer_step_, length_step_, inner_step_;
};

/// The element counts before, in and after the axes [begin, end).
Shape around(std::span<const Size> shape, size_t begin, size_t end) {
  return {product(shape.first(begin)), product(shape.subspan(begin, end - begin)), product(shape.subspan(end))};
}

}  // namespace

bool reduces_rows(const Region& region) {
  if (region.reductions().empty()) return false;
  const Node& first = *region.reductions().front();
  const std::optional<Size> length = row_length(first.output(), first.input(0));
  if (!length || *length == 1 || length->range().low > kLongestRow) return false;
  const auto fits = [&](Value value) {
    return value.count() == first.output().count() || value.count() == first.input(0).count();
  };
  const std::unordered_set<Value> reduced = reduced_values(region);
  for (const Node* node : region.body().nodes()) {
    const Op op = node->op();
    if (!is_pointwise(*node) && !is_strided(op) && op != Op::Reduce && class_of(op) != OpClass::Source) return false;
    if (!reduced.contains(node->output())) continue;
    if (op == Op::Transpose || op == Op::Slice || !fits(node->output())) return false;
    if (op == Op::Reduce && row_length(node->output(), node->input(0)) != length) return false;
    for (const Value input : node->inputs()) {
      if (op == Op::Reduce || op == Op::Reshape || !reduced.contains(input)) continue;
      if (is_broadcast(input, *node) ? row_length(input, node->output()) != length
                                     : input.count() != node->output().count())
        return false;
    }
  }
  return std::ranges::all_of(region.body().output_values(), fits);
}

void add_rows(Builder& builder) {
  const Node& first = *builder.region().reductions().front();
  const Size length = *row_length(first.output(), first.input(0));
  const Size count = first.input(0).count();
  builder.require_positive(length);
  builder.require_positive(kLongestRow + 1 - length);
  const std::unordered_set<Value> reduced = reduced_values(builder.region());
  Builder::Emission emission{TileProgram(builder.settings().isa), [&](Value value) { return reduced.contains(value); }};
  builder.emit_outputs(emission, count);
  builder.emit_outputs(emission, first.output().count(), true);
  builder.add(count, [=, program = std::move(emission.program)](const Bindings& sizes) {
    return loop_task(program, sizes, count.evaluate(sizes), length.evaluate(sizes));
  });
}

void add_reduce(Builder& builder, const Node& node) {
  const Isa isa = builder.settings().isa;
  const DType dtype = node.output().dtype();
  const Reducer reducer(isa, node.attributes().op("combine"), dtype);
  const Integers& axes = node.attributes().integers("axes");
  Builder::Emission emission{TileProgram(isa)};
  builder.emit(emission, node.input(0));
  // One pass for each run of neighbouring axes, from the outermost.
  Shape shape = node.input(0).shape();
  for (size_t next = 0;;) {
    const int64_t begin = axes.empty() ? 0 : axes[next];
    int64_t end = begin;
    for (; next < axes.size() && axes[next] == end; ++next) ++end;
    const Shape counts = around(shape, begin, end);
    std::fill(shape.begin() + begin, shape.begin() + end, 1);
    const Array result = next == axes.size() ? builder.define(node.output(), dtype) : builder.temporary(dtype, shape);
    builder.add(product(shape), [=, program = std::move(emission.program)](const Bindings& sizes) -> Task {
      const Integers bound = evaluate(counts, sizes);
      if (bound[1] > 0) return AxisReduction(program, reducer, result.at(sizes), sizes, bound);
      return [=, &reducer, to = result.at(sizes)](const Frame& frame) {
        reducer.start(to.data(frame), bound[0] * bound[2]);
      };
    });
    if (next == axes.size()) return;
    emission.program = TileProgram(isa);
    emission.program.read(result, dtype, false);
  }
}

void add_cumsum(Builder& builder, const Node& node) {
  const DType dtype = node.output().dtype();
  const Array x = builder.dense(node.input(0), dtype);
  const Array result = builder.define(node.output(), dtype);
  const int64_t axis = node.attributes().integer("axis");
  const Shape counts = around(x.shape, axis, axis + 1);
  const ElementwiseLoop add = wide_loop(builder.settings().isa, combiner_of(node), dtype, dtype);
  builder.add(node.output().count(), [=](const Bindings& sizes) -> Task {
    return [=, x = x.at(sizes), result = result.at(sizes), counts = evaluate(counts, sizes)](const Frame& frame) {
      const int64_t bytes = counts[2] * byte_size(dtype);
      parallel_for(counts[0], counts[0] * counts[1] * (counts[2] + 8), [&](int64_t outer) {
        const std::byte* from = x.data(frame) + outer * counts[1] * bytes;
        std::byte* to = result.data(frame) + outer * counts[1] * bytes;
        std::memcpy(to, from, bytes);
        for (int64_t at = bytes; at < counts[1] * bytes; at += bytes)
          add(to + at, to + at - bytes, from + at, nullptr, counts[2]);
      });
    };
  });
}

}  // namespace kiln::cpu
