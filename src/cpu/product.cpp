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

/// A job is a block of rows times one panel. It takes the depth in slabs that stay in the cache while the rows go by,
/// and that lie in memory in the order of their use, so that each can fetch the next.
class BoundProduct {
 public:
  BoundProduct(Multiply multiply, const Rows& left, const PackedWeights& weights, const Epilogue& epilogue,
               const Bindings& sizes)
      : multiply_(multiply),
        panels_(weights.panels),
        weights_(weights.data.get()),
        epilogue_(epilogue.at(sizes)),
        left_(left.at(sizes)),
        rows_(left_.count()),
        block_rows_(weights.block_rows(rows_)),
        is_streamed_(weights.is_streamed()) {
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
  int64_t block_rows_;
  bool is_streamed_;
  std::vector<Slab> slabs_;
};

}  // namespace

bool is_plain_product(const Node& node) {
  if (node.op() == Op::MatMul) return node.input(1).rank() == 2;
  return node.op() == Op::Conv && node.attributes().integer("groups") == 1;
}

Tensor weight_words(const Builder& builder, const Node& node, DType dtype) {
  Tensor weights = builder.constant(node.input(1), dtype);
  const int64_t columns = node.output().size(-1).constant();
  const int64_t together = sizeof(float) / byte_size(dtype);
  const int64_t words = weights.count() / columns / together;
  if (node.op() == Op::Conv) return transposed({DType::F32, {columns, words}, weights.storage()}, Integers{1, 0});
  if (together == 1) return weights;
  return {DType::F32,
          {words, columns},
          transposed(weights.reshaped({words, together, columns}), Integers{0, 2, 1}).storage()};
}

PackedWeights::PackedWeights(Builder& builder, const Tensor& words)
    : panels(multiply_kernels(builder.settings().isa), words.shape()[0], words.shape()[1]),
      data(std::static_pointer_cast<float>(builder.pool().allocate(panels.size() * sizeof(float)))) {
  panels.pack(words.data<float>(), words.shape()[1], 1, data.get());
}

int64_t PackedWeights::block_rows(int64_t rows) const {
  constexpr int64_t kFewestRows = 24;
  int64_t blocks = ceil_divide(rows, is_streamed() ? kMostRows : kMostRows / 3);
  // Threads should have equal shares, unless there are so many jobs that it does not matter.
  const int64_t threads = thread_count();
  const auto is_uneven = [&](int64_t jobs) { return jobs % threads != 0 && jobs < 8 * threads; };
  while (is_uneven(blocks * panels.count()) && rows >= (blocks + 1) * kFewestRows) ++blocks;
  return round_up(ceil_divide(rows, blocks), 6);  // Whole tiles of the widest panel.
}

void add_product(Builder& builder, const Node& node, DType dtype) {
  const Tensor words = weight_words(builder, node, dtype);
  if (dtype == DType::F32 && try_paired_product(builder, node, words)) return;
  const PackedWeights weights(builder, words);
  const MultiplyKernels& kernels = multiply_kernels(builder.settings().isa);
  const Multiply multiply = dtype == DType::BF16 ? kernels.multiply_bf16 : kernels.multiply;
  const Rows left(builder, node, dtype);
  const Epilogue epilogue(builder, node);
  builder.set_method("panels");
  builder.add(node.output().count(),
              [=](const Bindings& sizes) { return BoundProduct(multiply, left, weights, epilogue, sizes); });
}

}  // namespace kiln::cpu
