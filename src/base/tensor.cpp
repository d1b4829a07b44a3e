#include "base/tensor.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>

#include "base/convert.h"
#include "base/error.h"
#include "base/host_memory.h"
#include "base/limits.h"

namespace kiln {
namespace {

struct Release {
  void* block;
  void operator()(void* /*memory*/) const { std::free(block); }
};

template <typename Source>
Tensor converted(DType dtype, Integers shape, std::span<const Source> values) {
  Tensor tensor(dtype, std::move(shape));
  if (tensor.count() != std::ssize(values)) {
    fail("{} values do not fill the shape {}", values.size(), bracketed(tensor.shape()));
  }
  dispatch(dtype, [&]<typename T>(T) {
    for (size_t index = 0; index < values.size(); ++index) tensor.data<T>()[index] = convert_element<T>(values[index]);
  });
  return tensor;
}

}  // namespace

int64_t element_count(std::span<const int64_t> shape) {
  int64_t room = 1;  // An empty tensor has strides too.
  bool is_empty = false;
  for (const int64_t size : shape) {
    is_empty = is_empty || size == 0;
    if (size < 0 || __builtin_mul_overflow(room, std::max<int64_t>(size, 1), &room) || room > kMostElements) {
      fail("the shape {} is negative or too large", bracketed(shape));
    }
  }
  return is_empty ? 0 : room;
}

Integers dense_strides(std::span<const int64_t> shape) {
  Integers strides(shape.size(), 1);
  for (auto axis = std::ssize(shape) - 1; axis > 0; --axis) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

std::shared_ptr<void> allocate_host(int64_t bytes) {
  constexpr int64_t kCacheLine = 64;
  constexpr int64_t kHugePage = 2 << 20;
  // Faulting in small pages takes several times as long as filling them.
  const bool is_large = bytes >= kHugePage;
  void* memory = nullptr;
  if (posix_memalign(&memory, is_large ? kHugePage : kCacheLine, round_up(bytes + 1, kCacheLine)) != 0) {
    throw OutOfHostMemory(bytes);
  }
  if (is_large) madvise(memory, bytes, MADV_HUGEPAGE);
  return {memory, Release{memory}};
}

bool is_allocated(const std::shared_ptr<void>& memory) {
  const Release* release = std::get_deleter<Release>(memory);
  return release != nullptr && release->block == memory.get();
}

Tensor::Tensor(DType dtype, Integers shape)
    : dtype_(dtype), shape_(std::move(shape)), data_(allocate_host(byte_count())) {}

Tensor::Tensor(DType dtype, Integers shape, std::shared_ptr<void> data, int device)
    : dtype_(dtype), shape_(std::move(shape)), data_(std::move(data)), device_(device) {}

Tensor Tensor::from_integers(DType dtype, Integers shape, std::span<const int64_t> values) {
  return converted(dtype, std::move(shape), values);
}

Tensor Tensor::from_reals(DType dtype, Integers shape, std::span<const double> values) {
  return converted(dtype, std::move(shape), values);
}

int64_t Tensor::integer(int64_t index) const {
  return dispatch(dtype_, [&]<typename T>(T) { return convert_element<int64_t>(data<T>()[index]); });
}

double Tensor::real(int64_t index) const {
  return dispatch(dtype_, [&]<typename T>(T) { return static_cast<double>(data<T>()[index]); });
}

}  // namespace kiln
