#include "cpu/byte_product.h"

#include <algorithm>
#include <array>

#include "cpu/byte_ending.h"
#include "cpu/product.h"
#include "cpu/rows.h"
#include "cpu/simd/bytes.h"
#include "cpu/threads.h"

namespace kiln::cpu {
namespace {

constexpr int64_t kBytesInWord = 4;

/// What holds for all sizes.
struct Parts {
  MultiplyBytes multiply;
  PackedWeights weights;
  Rows left;
  ByteEnding ending;
};

/// A job is a block of rows times one panel, over the whole depth: the kernel uses each line of a panel for so long
/// that the L2 cache can feed it.
class BoundByteProduct {
 public:
  BoundByteProduct(const Parts& parts, const Node& node, const Bindings& sizes)
      : parts_(parts),
        left_(parts.left.at(sizes)),
        columns_(node.output().size(-1).constant()),
        rest_(parts.ending.rest, sizes, left_.count() * columns_, columns_),
        block_rows_(parts.weights.block_rows(left_.count())) {
    const ByteEnding& ending = parts.ending;
    for (size_t index = 0; index < ending.factors.size(); ++index) {
      if (ending.factors[index]) factors_[index] = ending.factors[index]->at(sizes);
    }
    if (ending.residual) residual_ = ending.residual->at(sizes);
  }

  void operator()(const Frame& frame) const {
    const Panels& panels = parts_.weights.panels;
    parallel_for(ceil_divide(left_.count(), block_rows_) * panels.count(), (left_.count() + 8) * panels.size() / 32,
                 [&](int64_t job) { run(frame, job / panels.count() * block_rows_, job % panels.count()); });
  }

 private:
  using Line = std::array<float, 64>;

  /// The factor's elements for a part's columns.
  const float* fill(Line& line, ByteEnding::Factor factor, float absent, const Frame& frame, const Tile& part) const {
    const std::optional<BoundArray>& array = factors_[factor];
    if (array && element_count(array->shape) > 1) {
      std::fill(std::copy_n(array->data<float>(frame) + part.column, part.columns, line.begin()), line.end(), 0);
    } else {
      line.fill(array ? *array->data<float>(frame) : absent);
    }
    return line.data();
  }

  void run(const Frame& frame, int64_t row, int64_t panel) const {
    const Panels& panels = parts_.weights.panels;
    const ByteEnding& ending = parts_.ending;
    const Tile part{row, std::min(block_rows_, left_.count() - row), panels.first_column(panel), panels.columns(panel)};
    const int64_t start = row * columns_ + part.column;
    std::array<int64_t, kMostRows> row_offsets;
    left_.find(row, std::span(row_offsets).first(part.rows));

    const float* weights = parts_.weights.data.get();
    const float* next_panel = weights + panels.offset((panel + 1) % panels.count());
    ByteProduct product{{.rows = part.rows,
                         .columns = part.columns,
                         .depth = left_.run_depth(),
                         .left = left_.data(frame),
                         .panel = weights + panels.offset(panel),
                         .result_stride = columns_,
                         .finish = {.low = ending.limits.low, .high = ending.limits.high},
                         .row_offsets = row_offsets.data(),
                         .run_offsets = left_.run_offsets().data(),
                         .runs = std::ssize(left_.run_offsets()),
                         .upcoming = parts_.weights.is_streamed() || row == 0 ? next_panel : nullptr}};
    ByteFinish& finish = product.bytes;
    alignas(64) std::array<Line, ByteEnding::kFactorCount> lines;
    const auto factor = [&](ByteEnding::Factor which, float absent) {
      return fill(lines[which], which, absent, frame, part);
    };
    finish.scaling = {factor(ByteEnding::kScale, 1), factor(ByteEnding::kShift, 0)};
    if (ending.inner_limits) {
      finish.lowest_level = ending.inner_limits->low;
      finish.highest_level = ending.inner_limits->high;
      finish.rescaling = {factor(ByteEnding::kSecondScale, 1), factor(ByteEnding::kSecondShift, 0)};
    }
    if (residual_ && residual_->dtype == DType::U8) {
      finish.residual = residual_->data<uint8_t>(frame) + start;
      finish.residual_scale = factor(ByteEnding::kResidualScale, 1);
    } else if (residual_) {
      product.finish.residual = residual_->data<float>(frame) + start;
    }
    if (void* result = frame.places[ending.result.place]; ending.result.dtype == DType::U8) {
      finish.levels = static_cast<uint8_t*>(result) + start;
      finish.zero_point = ending.zero_point;
    } else {
      product.result = static_cast<float*>(result) + start;
    }
    parts_.multiply(product);
    rest_.cover(frame, part);
  }

  const Parts& parts_;
  BoundRows left_;
  int64_t columns_;
  BoundTiles rest_;

  int64_t block_rows_;
  std::array<std::optional<BoundArray>, ByteEnding::kFactorCount> factors_;
  std::optional<BoundArray> residual_;
};

}  // namespace

bool suits_bytes(const Node& product, DType left, Isa isa) {
  // Below this depth, converting each element costs more than the multiplications save.
  constexpr int64_t kShallowest = 16;
  // The sum of this many products of 255 and -128 still fits.
  constexpr int64_t kDeepest = 1 << 16;
  const Value weights = product.input(1);
  const int64_t channels = weights.size(product.op() == Op::Conv ? -1 : 0).constant();
  const int64_t depth = weights.count().constant() / product.output().size(-1).constant();
  return left == DType::U8 && byte_kernel(isa) != nullptr && channels % kBytesInWord == 0 && depth >= kShallowest &&
         depth <= kDeepest;
}

void add_byte_product(Builder& builder, const Node& node) {
  const Parts parts{byte_kernel(builder.settings().isa),
                    {builder, weight_words(builder, node, DType::I8)},
                    {builder, node, DType::U8},
                    {builder, node}};
  builder.set_method("vnni");
  builder.add(node.output().count(),
              [parts, &node](const Bindings& sizes) { return BoundByteProduct(parts, node, sizes); });
}

}  // namespace kiln::cpu
