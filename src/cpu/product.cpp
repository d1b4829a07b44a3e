#include "cpu/product.h"

#include <algorithm>
#include <array>

#include "cpu/epilogue.h"
#include "cpu/paired.h"
#include "cpu/panels.h"
#include "cpu/rows.h"
#include "cpu/threads.h"
#include "eval/movement.h"

namespace kiln::cpu {
namespace {

using Multiply = decltype(MultiplyKernels::multiply);

constexpr int64_t kMostRows = 288;

/// A job is a block of rows times one panel. It takes the depth in slabs that stay in the cache while the rows go by,
/// and that lie in memory in the order of their use, so that each can fetch the next.
class BoundProduct {
 public:
  BoundProduct(Multiply multiply, const Rows& left, const Panels& panels, const float* weights,
               const Epilogue& epilogue, const Bindings& sizes)
      : multiply_(multiply),
        panels_(panels),
        weights_(weights),
        epilogue_(epilogue.at(sizes)),
        left_(left.at(sizes)),
        rows_(left_.count()) {
    choose_blocks();
    choose_slabs(left_.run_depth());
  }

  void operator()(const Frame& frame) const {
    const int64_t blocks = ceil_divide(rows_, block_rows_);
    const int64_t count = panels_.count();
    parallel_for(blocks * count, (rows_ + 8) * panels_.size() / 32,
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
    constexpr int64_t kCachedFloats = 64 << 10;
    constexpr int64_t kFewestRows = 24;
    is_streamed_ = panels_.size() > kCachedFloats;
    int64_t blocks = ceil_divide(rows_, is_streamed_ ? kMostRows : kMostRows / 3);
    // Threads should have equal shares, unless there are so many jobs that it does not matter.
    const int64_t threads = thread_count();
    const auto is_uneven = [&](int64_t jobs) { return jobs % threads != 0 && jobs < 8 * threads; };
    while (is_uneven(blocks * panels_.count()) && rows_ >= (blocks + 1) * kFewestRows) ++blocks;
    block_rows_ = round_up(ceil_divide(rows_, blocks), 6);  // Whole tiles of the widest panel.
  }

  /// Few rows soon use up a slab, so the next one has to be near.
  void choose_slabs(int64_t run_depth) {
    const int64_t most = block_rows_ <= 32 ? 128 : 512;
    const int64_t runs = std::ssize(left_.run_offsets());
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
    std::array<int64_t, kMostRows> row_offsets;
    left_.find(row, std::span(row_offsets).first(part.rows));
    for (const Slab& slab : slabs_) {
      const float* upcoming = weights_ + panels_.offset(panel, slab.step + slab.runs * slab.depth);
      multiply_({.rows = part.rows,
                 .columns = part.columns,
                 .depth = slab.depth,
                 .left = left_.data(frame) + slab.first,
                 .panel = weights_ + panels_.offset(panel, slab.step),
                 .result = epilogue_.result(frame, row, part.column),
                 .result_stride = epilogue_.columns(),
                 .finish = epilogue_.partial_finish(frame, row, part.column, &slab == &slabs_.front(),
                                                    &slab == &slabs_.back()),
                 .row_offsets = row_offsets.data(),
                 .run_offsets = &left_.run_offsets()[slab.first_run],
                 .runs = slab.runs,
                 .upcoming = is_streamed_ || row == 0 ? upcoming : nullptr});
    }
    epilogue_.complete(frame, part);
  }

  Multiply multiply_;
  Panels panels_;
  const float* weights_;
  BoundEpilogue epilogue_;
  BoundRows left_;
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

void add_product(Builder& builder, const Node& node, DType dtype) {
  Tensor right = builder.constant(node.input(1), dtype);
  if (node.op() == Op::Conv)
    right = transposed(right.reshaped({right.shape()[0], right.count() / right.shape()[0]}), Integers{1, 0});
  if (dtype == DType::BF16) {
    const Integers shape{right.shape()[0] / 2, right.shape()[1]};
    right = {DType::F32, shape, transposed(right.reshaped({shape[0], 2, shape[1]}), Integers{0, 2, 1}).storage()};
  } else if (try_paired_product(builder, node, right)) {
    return;
  }

  const MultiplyKernels& kernels = multiply_kernels(builder.settings().isa);
  const Panels panels(kernels, right.shape()[0], right.shape()[1]);
  const auto weights = std::static_pointer_cast<float>(builder.pool().allocate(panels.size() * sizeof(float)));
  panels.pack(right.data<float>(), right.shape()[1], 1, weights.get());
  const Multiply multiply = dtype == DType::BF16 ? kernels.multiply_bf16 : kernels.multiply;
  const Rows left(builder, node, dtype);
  const Epilogue epilogue(builder, node);
  builder.set_method("panels");
  builder.add(node.output().count(), [=](const Bindings& sizes) {
    return BoundProduct(multiply, left, panels, weights.get(), epilogue, sizes);
  });
}

}  // namespace kiln::cpu
