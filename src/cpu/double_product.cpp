#include "cpu/double_product.h"

#include <algorithm>

#include "cpu/simd/multiply.h"
#include "cpu/threads.h"

namespace kiln::cpu {
namespace {

/// A job copies one band of the right operand's columns, a slab at a time, and takes a block of rows through it.
struct BoundDoubleProduct {
  const MultiplyKernels& kernels;
  BoundArray left, right, result;  ///< Each is [matrices..., rows, columns], with the result's matrices.

  void operator()(const Frame& frame) const {
    constexpr int64_t kBlockRows = 256, kSlabDepth = 512;
    const std::span batch = std::span(result.shape).first(result.shape.size() - 2);
    const int64_t rows = result.shape.end()[-2], columns = result.shape.back(), depth = left.shape.back();
    const int64_t width = kernels.double_band, bands = ceil_divide(columns, width),
                  blocks = ceil_divide(rows, kBlockRows);
    parallel_for(element_count(batch) * blocks * bands, element_count(result.shape) * depth / 8, [&](int64_t job) {
      static thread_local Workspace workspace;
      const int64_t row = job / bands % blocks * kBlockRows, height = std::min(kBlockRows, rows - row);
      const int64_t column = job % bands * width, used = std::min(width, columns - column);
      const auto corner = [&](const BoundArray& array, int64_t top, int64_t side) {
        return array.data<double>(frame) + offset_at(job / bands / blocks, batch, array.strides) +
               top * array.strides.end()[-2] + side * array.strides.back();
      };
      auto* sums = workspace.reserve<double>((height + kSlabDepth) * width);
      double* band = sums + height * width;
      std::fill_n(sums, (height + (used < width ? std::min(depth, kSlabDepth) : 0)) * width, 0);
      for (int64_t first = 0; first < depth; first += kSlabDepth) {
        const int64_t slab = std::min(kSlabDepth, depth - first);
        BlockCopy{sizeof(double), slab, used, width, 1, right.strides.end()[-2], right.strides.back()}(
            band, corner(right, first, column));
        kernels.multiply_doubles(height, slab, corner(left, row, first), left.strides.end()[-2], band, sums);
      }
      BlockCopy{sizeof(double), height, used, columns, 1, width, 1}(corner(result, row, column), sums);
    });
  }
};

}  // namespace

void add_double_product(Builder& builder, const Node& node) {
  const Shape& shape = node.output().shape();
  const Array left = builder.lines(node.input(0), DType::F64).repeated_over(shape, 2);
  const Array right = builder.view(node.input(1), DType::F64).repeated_over(shape, 2);
  const Array result = builder.define(node.output(), DType::F64);
  builder.set_method("panels");
  builder.add(node.output().count(), [=, isa = builder.settings().isa](const Bindings& sizes) {
    return BoundDoubleProduct{multiply_kernels(isa), left.at(sizes), right.at(sizes), result.at(sizes)};
  });
}

}  // namespace kiln::cpu
