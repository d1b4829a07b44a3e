#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "base/dtype.h"

namespace kiln {

using Integers = std::vector<int64_t>;

/// Where memory lives: the host, or a CUDA device by its ordinal.
inline constexpr int kHost = -1;

/// Fails if the product overflows.
int64_t element_count(std::span<const int64_t> shape);
/// Row-major strides, in elements.
Integers dense_strides(std::span<const int64_t> shape);
/// Uninitialised host memory, aligned to a cache line.
std::shared_ptr<void> allocate_host(int64_t bytes);

constexpr int64_t ceil_divide(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr int64_t round_up(int64_t value, int64_t multiple) { return ceil_divide(value, multiple) * multiple; }

/// A dense row-major array. Copies share the elements.
class Tensor {
 public:
  Tensor() = default;
  /// Uninitialised, on the host.
  Tensor(DType dtype, Integers shape);
  /// Over existing memory, aligned for `dtype`. An aliasing pointer keeps a mapped file alive, or borrows.
  Tensor(DType dtype, Integers shape, std::shared_ptr<void> data, int device = kHost);

  static Tensor from_integers(DType dtype, Integers shape, std::span<const int64_t> values);
  static Tensor from_reals(DType dtype, Integers shape, std::span<const double> values);

  DType dtype() const { return dtype_; }
  const Integers& shape() const { return shape_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  int device() const { return device_; }
  int64_t count() const { return element_count(shape_); }
  int64_t byte_count() const { return count() * byte_size(dtype_); }
  const std::shared_ptr<void>& storage() const { return data_; }
  template <typename T = void>
  T* data() const {
    return static_cast<T*>(data_.get());
  }
  std::span<const std::byte> bytes() const { return {data<std::byte>(), static_cast<size_t>(byte_count())}; }

  /// One element of a host tensor, converted.
  int64_t integer(int64_t index) const;
  double real(int64_t index) const;

  Tensor reshaped(Integers shape) const { return {dtype_, std::move(shape), data_, device_}; }

 private:
  DType dtype_ = DType::F32;
  Integers shape_;
  std::shared_ptr<void> data_;
  int device_ = kHost;
};

}  // namespace kiln
