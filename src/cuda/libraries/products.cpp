// MatMul as calls of cuBLASLt, which has one batch axis. Batch axes merge into the rows, or into each other, where
// their strides allow. The longest that is left is the library's, and each index of the others is a call.
#include <algorithm>
#include <numeric>

#include "cuda/libraries/cublas.h"

namespace kiln::cuda {
namespace {

/// Some of cuBLASLt's kernels put the batch on the grid's last axis.
constexpr int64_t kLargestBatch = 65535;

/// An axis of the result, with the stride that it has in each tensor.
struct Axis {
  int64_t size, left, right, result;

  bool continues(const Axis& inner) const {
    return left == inner.size * inner.left && right == inner.size * inner.right;
  }
};

/// The rows, and then the batch axes from the innermost outwards.
std::vector<Axis> merged_axes(const Operand& left, const Operand& right) {
  const auto size = [](const Operand& x, size_t back) { return back > x.shape.size() ? 1 : *(x.shape.end() - back); };
  const auto stride = [&](const Operand& x, size_t back) { return size(x, back) == 1 ? 0 : *(x.strides.end() - back); };
  std::vector<Axis> axes{{size(left, 2), stride(left, 2), 0, size(right, 1)}};
  for (size_t back = 3; back <= left.shape.size(); ++back) {
    Axis& inner = axes.back();
    const Axis axis{std::max(size(left, back), size(right, back)), stride(left, back), stride(right, back),
                    inner.size * inner.result};
    if (axis.size == 1) continue;
    if (inner.size == 1 && axis.right == 0 && stride(left, 1) <= 1 && axis.left >= size(left, 1)) {
      inner = axis;
    } else if (inner.size > 1 && axis.continues(inner)) {
      inner.size *= axis.size;
    } else {
      axes.push_back(axis);
    }
  }
  return axes;
}

/// Gives nothing for a matrix whose elements overlap, or that has no unit stride.
std::optional<MatrixLayout> layout_of(int64_t rows, int64_t columns, int64_t row_stride, int64_t column_stride) {
  if ((columns == 1 || column_stride == 1) && (rows == 1 || row_stride >= columns))
    return MatrixLayout{false, rows == 1 ? columns : row_stride};
  if ((rows == 1 || row_stride == 1) && (columns == 1 || column_stride >= rows))
    return MatrixLayout{true, columns == 1 ? rows : column_stride};
  return std::nullopt;
}

/// One call, and its distance in bytes from the first.
struct Part {
  Call call;
  int64_t left, right, result;
};

/// Repeats the parts along an axis whose strides are in bytes.
std::vector<Part> repeated(const std::vector<Part>& parts, const Axis& axis) {
  std::vector<Part> all;
  for (int64_t index = 0; index < axis.size; ++index) {
    for (const auto& [call, left, right, result] : parts)
      all.push_back({call, left + index * axis.left, right + index * axis.right, result + index * axis.result});
  }
  return all;
}

Call joined(std::vector<Part> parts) {
  int64_t workspace_bytes = 0;
  for (const Part& part : parts) workspace_bytes = std::max(workspace_bytes, part.call.workspace_bytes);
  return {workspace_bytes, [parts = std::move(parts)](Launcher& launcher, const Addresses& first) {
            for (const Part& part : parts) {
              Addresses addresses = first;
              addresses[kFirst] += part.left;
              addresses[kSecond] += part.right;
              addresses[kResult] += part.result;
              if (first[kResidual] != nullptr) addresses[kResidual] += part.result;
              part.call.record(launcher, addresses);
            }
          }};
}

std::optional<Call> bind_product(const Operand& left, const Operand& right, DType dtype, bool uses_tf32,
                                 const Ending& ending, int suggestion) {
  std::vector<Axis> axes = merged_axes(left, right);
  const Axis rows = axes.front();
  axes.erase(axes.begin());
  const int64_t depth = left.shape.back();
  const int64_t columns = right.shape.back();
  const auto left_layout = layout_of(rows.size, depth, rows.left, left.strides.back());
  const auto right_layout = layout_of(depth, columns, right.strides.end()[-2], right.strides.back());
  if (depth == 0 || !left_layout || !right_layout) return std::nullopt;

  if (axes.empty()) axes.push_back({1, 0, 0, 0});
  std::ranges::sort(axes, {}, &Axis::size);
  Gemm gemm{dtype, uses_tf32, 1, rows.size, columns, depth, *left_layout, *right_layout, {false, columns}, ending};
  // From here on the axes' strides are in bytes.
  const auto place = [&](MatrixLayout& layout, int64_t Axis::* stride, DType type, int64_t offset_bytes) {
    layout.batch_stride = axes.back().*stride;
    layout.alignment = std::gcd(kAlignment, offset_bytes);
    for (Axis& axis : axes) layout.alignment = std::gcd(layout.alignment, axis.*stride *= byte_size(type));
  };
  place(gemm.left, &Axis::left, dtype, left.offset_bytes);
  place(gemm.right, &Axis::right, dtype, right.offset_bytes);
  place(gemm.result, &Axis::result, ending.dtype, 0);

  const Axis batch = axes.back();
  axes.pop_back();
  std::vector<Part> parts;
  for (int64_t first = 0; first < batch.size; first += kLargestBatch) {
    gemm.batch = std::min(batch.size - first, kLargestBatch);
    const std::optional<Call> call = plan_gemm(gemm, suggestion);
    if (!call) return std::nullopt;
    parts.push_back({*call, first * batch.left, first * batch.right, first * batch.result});
  }
  for (const Axis& axis : axes) parts = repeated(parts, axis);
  return joined(std::move(parts));
}

}  // namespace

Candidates cublas_products(const Problem& problem) {
  const Region* region = &problem.region;
  const DType dtype = problem.stored_type(0);
  const bool uses_tf32 = dtype == DType::F32 && problem.uses_tf32();
  const auto bind = [=](const Bindings& sizes, const Ending& ending, int suggestion) {
    return bind_product({*region, 0, sizes}, {*region, 1, sizes}, dtype, uses_tf32, ending, suggestion);
  };
  // A result is stored as the operands are, or as it was summed.
  const DType summed = region->anchor()->output().dtype();
  std::optional<Ending> whole = match_ending(problem);
  if (whole && whole->dtype != dtype && whole->dtype != summed) whole.reset();
  const bool is_rounded = std::ranges::all_of(region->node().outputs(), [&](Value x) { return x.dtype() == dtype; });
  return suggested_candidates(problem, {"cublaslt", whole, is_rounded ? dtype : summed, bind}, kCublasSuggestions);
}

}  // namespace kiln::cuda
