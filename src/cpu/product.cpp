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

/// A product's right operand at one set of sizes: packed already, or else [matrices..., depth, columns] where it lies.
struct RightOperand {
  Panels panels;
  const PackedWeights* packed = nullptr;
  BoundArray matrices;
};

int64_t groups_of(const Node& node) { return node.op() == Op::Conv ? node.attributes().integer("groups") : 1; }

/// How many rows one job takes. Threads should have equal shares, unless there are so many jobs that it does not
/// matter.
int64_t choose_block_rows(int64_t rows, int64_t most, int64_t jobs_of_block) {
  constexpr int64_t kFewestRows = 24;
  int64_t blocks = ceil_divide(rows, most);
  const int64_t threads = thread_count();
  const auto is_uneven = [&](int64_t jobs) { return jobs % threads != 0 && jobs < 8 * threads; };
  while (is_uneven(blocks * jobs_of_block) && rows >= (blocks + 1) * kFewestRows) ++blocks;
  return round_up(ceil_divide(rows, blocks), 6);  // Whole tiles of the widest panel.
}

/// A job is a block of rows times one panel. It takes the depth in slabs that stay in the cache while the rows go by.
/// Packed slabs lie in memory in the order of their use, so that each can fetch the next.
class BoundProduct {
 public:
  BoundProduct(Multiply multiply, const Rows& left, RightOperand right, const Epilogue& epilogue, const Bindings& sizes)
      : multiply_(multiply),
        right_(std::move(right)),
        epilogue_(epilogue.at(sizes)),
        left_(left.at(sizes)),
        matrices_(right_.packed != nullptr ? 1 : element_count(batch_shape())),
        rows_(left_.count() / matrices_),
        block_rows_(right_.packed != nullptr ? right_.packed->block_rows(rows_)
                                             : choose_block_rows(rows_, kMostRows, matrices_ * right_.panels.count())) {
    choose_slabs(left_.run_depth());
  }

  void operator()(const Frame& frame) const {
    const int64_t blocks = ceil_divide(rows_, block_rows_);
    const int64_t count = right_.panels.count();
    parallel_for(
        matrices_ * blocks * count, matrices_ * ((rows_ + 8) * right_.panels.size() / 32 + 200),
        [&](int64_t job) { run(frame, job / count / blocks, job / count % blocks * block_rows_, job % count); });
  }

 private:
  struct Slab {
    int64_t first_run, runs;
    int64_t first, depth;  ///< Within each run.
    int64_t step;          ///< Of the whole depth.
  };

  std::span<const int64_t> batch_shape() const {
    return std::span(right_.matrices.shape).first(right_.matrices.shape.size() - 2);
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

  const float* lines_of(const Slab& slab, const Frame& frame, int64_t matrix, int64_t panel) const {
    if (right_.packed != nullptr) return right_.packed->data.get() + right_.panels.offset(panel, slab.step);
    static thread_local Workspace workspace;
    const Integers& strides = right_.matrices.strides;
    const float* source = right_.matrices.data<float>(frame) + offset_at(matrix, batch_shape(), strides);
    auto* lines = workspace.reserve<float>(slab.runs * slab.depth * right_.panels.line(panel));
    right_.panels.pack({source, strides.end()[-2], strides.back()}, panel, slab.step, slab.runs * slab.depth, lines);
    return lines;
  }

  void run(const Frame& frame, int64_t matrix, int64_t row, int64_t panel) const {
    const Panels& panels = right_.panels;
    const Tile part{matrix * rows_ + row, std::min(block_rows_, rows_ - row), panels.first_column(panel),
                    panels.columns(panel)};
    std::array<int64_t, kMostRows> row_offsets;
    left_.find(part.row, std::span(row_offsets).first(part.rows));
    const bool prefetches = right_.packed != nullptr && (right_.packed->is_streamed() || row == 0);
    for (const Slab& slab : slabs_) {
      const float* lines = lines_of(slab, frame, matrix, panel);
      multiply_({.rows = part.rows,
                 .columns = part.columns,
                 .depth = slab.depth,
                 .left = left_.data(frame) + panels.group(panel) * left_.run_depth() + slab.first,
                 .panel = lines,
                 .result = epilogue_.result(frame, part.row, part.column),
                 .result_stride = epilogue_.columns(),
                 .finish = epilogue_.partial_finish(frame, part.row, part.column, &slab == &slabs_.front(),
                                                    &slab == &slabs_.back()),
                 .row_offsets = row_offsets.data(),
                 .run_offsets = &left_.run_offsets()[slab.first_run],
                 .runs = slab.runs,
                 .upcoming = prefetches ? lines + slab.runs * slab.depth * panels.line(panel) : nullptr});
    }
    epilogue_.complete(frame, part);
  }

  Multiply multiply_;
  RightOperand right_;
  BoundEpilogue epilogue_;
  BoundRows left_;
  int64_t matrices_;
  int64_t rows_;  ///< For each matrix.
  int64_t block_rows_;
  std::vector<Slab> slabs_;
};

/// The right operand as [matrices..., depth, columns], with a matrix for each of the result's.
Array right_matrices(Builder& builder, const Node& node) {
  if (node.op() == Op::Conv) {
    const Array filter = builder.dense(node.input(1), DType::F32);
    return {filter.place, filter.dtype, filter.offset, {filter.strides[0], filter.shape[0]}, {1, filter.strides[0]}};
  }
  const Array matrices = builder.view(node.input(1), DType::F32);
  return matrices.shape.size() == 2 ? matrices : matrices.repeated_over(node.output().shape(), 2);
}

}  // namespace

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

PackedWeights::PackedWeights(Builder& builder, const Tensor& words, int64_t groups)
    : panels(builder.settings().isa, words.shape()[0], words.shape()[1], groups),
      data(std::static_pointer_cast<float>(builder.pool().allocate(panels.size() * sizeof(float)))) {
  panels.pack({words.data<float>(), words.shape()[1], 1}, data.get());
}

int64_t PackedWeights::block_rows(int64_t rows) const {
  return choose_block_rows(rows, is_streamed() ? kMostRows : kMostRows / 3, panels.count());
}

void add_product(Builder& builder, const Node& node, DType dtype) {
  const Tensor words = weight_words(builder, node, dtype);
  if (dtype == DType::F32 && groups_of(node) == 1 && try_paired_product(builder, node, words)) return;
  const PackedWeights weights(builder, words, groups_of(node));
  const MultiplyKernels& kernels = multiply_kernels(builder.settings().isa);
  const Multiply multiply = dtype == DType::BF16 ? kernels.multiply_bf16 : kernels.multiply;
  const Rows left(builder, node, dtype);
  const Epilogue epilogue(builder, node);
  builder.set_method("panels");
  builder.add(node.output().count(), [=](const Bindings& sizes) {
    return BoundProduct(multiply, left, {weights.panels, &weights}, epilogue, sizes);
  });
}

void add_unpacked_product(Builder& builder, const Node& node) {
  const Rows left(builder, node);
  const Array right = right_matrices(builder, node);
  const Epilogue epilogue(builder, node);
  builder.set_method("panels");
  builder.add(node.output().count(),
              [=, isa = builder.settings().isa, groups = groups_of(node)](const Bindings& sizes) {
                const BoundArray matrices = right.at(sizes);
                const Panels panels(isa, matrices.shape.end()[-2], matrices.shape.back(), groups);
                return BoundProduct(multiply_kernels(isa).multiply, left, {panels, nullptr, matrices}, epilogue, sizes);
              });
}

}  // namespace kiln::cpu
