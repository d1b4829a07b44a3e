#include "cpu/product.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

#include "cpu/epilogue.h"
#include "cpu/movement.h"
#include "cpu/panels.h"
#include "cpu/threads.h"

namespace kiln::cpu {
namespace {
int64_t knob(const char* name, int64_t value) { return getenv(name) ? atoll(getenv(name)) : value; }

constexpr int64_t kMostRows = 384;

/// The left operand. `rows` has an element for the start of each row, from which each run lies at its offset.
struct Rows {
  Array rows;
  Shape run_offsets{0};
  int64_t depth;  ///< Of one run.
};

Rows matrix_rows(Builder& builder, Value left) {
  Array rows = view_of(left).strides.back() == 1 ? builder.view(left, DType::F32) : builder.dense(left, DType::F32);
  rows.shape.pop_back();
  rows.strides.pop_back();
  return {.rows = rows, .depth = builder.region().anchor()->input(1).size(0).constant()};
}

Rows image_rows(Builder& builder, const Node& conv) {
  const Window window = Window::from(conv.attributes());
  const bool is_padded = window.before != Shape(window.rank()) || window.after != Shape(window.rank());
  const Array image =
      is_padded ? padded_image(builder, conv.input(0), DType::F32, window) : builder.dense(conv.input(0), DType::F32);
  Integers extent = evaluate(std::span(conv.input(1).shape()).subspan(1));
  Rows left{image, {}, extent.back()};
  extent.pop_back();
  // Neighbouring taps on the last axis are consecutive in memory.
  if (window.dilations.back() == 1) left.depth *= std::exchange(extent.back(), 1);
  for_each_index(extent, [&](const Integers& tap) {
    Size offset = 0;
    for (int axis = 0; axis < window.rank(); ++axis)
      offset = offset + image.strides[axis + 1] * (tap[axis] * window.dilations[axis]);
    left.run_offsets.push_back(offset);
  });
  left.rows.shape = conv.output().shape();
  left.rows.shape.pop_back();
  left.rows.strides.pop_back();
  for (int axis = 0; axis < window.rank(); ++axis)
    left.rows.strides[axis + 1] = image.strides[axis + 1] * window.strides[axis];
  return left;
}

/// A job is a block of rows times one panel. It takes the depth in slabs that stay in the cache while the rows go by,
/// and that lie in memory in the order of their use, so that each can fetch the next.
class BoundProduct {
 public:
  BoundProduct(const MultiplyKernels& kernels, const Rows& left, const Panels& panels, const float* weights,
               const Epilogue& epilogue, const Bindings& sizes)
      : kernels_(kernels),
        panels_(panels),
        weights_(weights),
        epilogue_(epilogue.at(sizes)),
        left_(left.rows.at(sizes)),
        run_offsets_(evaluate(left.run_offsets, sizes)),
        rows_(element_count(left_.shape)) {
    merge_axes(left_.shape, std::array{&left_.strides});
    choose_blocks();
    choose_slabs(left.depth);
  }

  void operator()(const Frame& frame) const {
    const int64_t blocks = ceil_divide(rows_, block_rows_);
    const int64_t count = panels_.count();
    parallel_for(blocks * count, rows_ * panels_.size() / kernels_.lanes,
                 [&](int64_t job) { run(frame, job / count * block_rows_, job % count); });
  }

 private:
  struct Slab {
    int64_t first_run, runs;
    int64_t first, depth;  ///< Within each run.
    int64_t step;          ///< Of the whole depth.
  };

  /// Weights that stay in the L2 cache can be read again for each few rows. Others should be read as seldom as can be.
  void choose_blocks() {
    const int64_t kCachedWeights = knob("K_CW", 64) << 10;
    constexpr int64_t kTileRows = 24;
    const int64_t threads = thread_count();
    is_streamed_ = panels_.size() > kCachedWeights;
    int64_t blocks = ceil_divide(rows_, is_streamed_ ? knob("K_MR", 288) : knob("K_CR", 96));
    // Threads should have equal shares, unless there are so many jobs that it does not matter.
    while (blocks * panels_.count() % threads != 0 && blocks * panels_.count() < 8 * threads &&
           rows_ >= (blocks + 1) * kTileRows)
      ++blocks;
    block_rows_ = blocks == 1 ? rows_ : std::min(round_up(ceil_divide(rows_, blocks), 6), kMostRows);
  }

  void choose_slabs(int64_t run_depth) {
    const int64_t most = block_rows_ <= 32 ? knob("K_SD", 128) : knob("K_LD", 512);
    const int64_t runs = std::ssize(run_offsets_);
    const int64_t runs_together = ceil_divide(runs, ceil_divide(runs, std::max<int64_t>(most / run_depth, 1)));
    const int64_t depth = ceil_divide(run_depth, ceil_divide(run_depth, most));
    for (int64_t run = 0; run < runs; run += runs_together) {
      for (int64_t first = 0; first < run_depth; first += depth) {
        slabs_.push_back({run, std::min(runs_together, runs - run), first, std::min(depth, run_depth - first),
                          run * run_depth + first});
      }
    }
  }

  void run(const Frame& frame, int64_t row, int64_t panel) const {
    const Tile part{row, std::min(block_rows_, rows_ - row), panels_.first_column(panel), panels_.columns(panel)};
    const int64_t stride = left_.strides.back();
    const float* left = left_.data<float>(frame);
    std::array<int64_t, kMostRows> row_offsets;
    const bool is_matrix = left_.shape.size() == 1;
    if (is_matrix) left += row * stride;
    for (int64_t index = 0; index < part.rows && !is_matrix;) {
      const int64_t end = std::min(part.rows, index + left_.shape.back() - (row + index) % left_.shape.back());
      for (int64_t offset = offset_at(row + index, left_.shape, left_.strides); index < end; offset += stride)
        row_offsets[index++] = offset;
    }

    float* result = epilogue_.result(frame, row, part.column);
    const Finish finish = epilogue_.finish(frame, row, part.column);
    for (const Slab& slab : slabs_) {
      Finish partial = &slab == &slabs_.front() ? Finish{finish.bias, finish.residual} : Finish{nullptr, result};
      if (&slab == &slabs_.back()) partial = {partial.bias, partial.residual, finish.low, finish.high};
      kernels_.multiply({.rows = part.rows,
                         .columns = part.columns,
                         .depth = slab.depth,
                         .left = left + slab.first,
                         .left_stride = stride,
                         .panel = weights_ + panels_.offset(panel, slab.step),
                         .result = result,
                         .result_stride = epilogue_.columns(),
                         .finish = partial,
                         .row_offsets = is_matrix ? nullptr : row_offsets.data(),
                         .run_offsets = &run_offsets_[slab.first_run],
                         .runs = slab.runs,
                         .upcoming = is_streamed_ || row == 0
                                         ? weights_ + panels_.offset(panel, slab.step + slab.runs * slab.depth)
                                         : nullptr});
    }
    epilogue_.complete(frame, part);
  }

  const MultiplyKernels& kernels_;
  Panels panels_;
  const float* weights_;
  BoundEpilogue epilogue_;
  BoundArray left_;
  Integers run_offsets_;
  int64_t rows_;
  int64_t block_rows_ = 0;
  bool is_streamed_ = false;
  std::vector<Slab> slabs_;
};

}  // namespace

bool is_plain_product(const Node& node) {
  if (node.op() == Op::MatMul) return node.input(1).rank() == 2;
  return node.op() == Op::Conv && node.attributes().integer("groups") == 1;
}

void add_product(Builder& builder, const Node& node) {
  const bool is_conv = node.op() == Op::Conv;
  const MultiplyKernels& kernels = multiply_kernels(builder.settings().isa);
  const Tensor right = builder.constant(node.input(1), DType::F32);
  const int64_t columns = is_conv ? right.shape().front() : right.shape().back();
  const int64_t depth = right.count() / columns;
  const Panels panels(kernels, depth, columns);
  const auto weights = std::static_pointer_cast<float>(builder.pool().allocate(panels.size() * sizeof(float)));
  panels.pack(right.data<float>(), is_conv ? 1 : columns, is_conv ? depth : 1, weights.get());

  const Rows left = is_conv ? image_rows(builder, node) : matrix_rows(builder, node.input(0));
  const Epilogue epilogue(builder, node);
  builder.set_method("panels");
  builder.add(node.output().count(), [=, &kernels](const Bindings& sizes) {
    return BoundProduct(kernels, left, panels, weights.get(), epilogue, sizes);
  });
}

}  // namespace kiln::cpu
