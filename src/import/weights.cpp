#include "import/weights.h"

#include <algorithm>

#include "base/error.h"
#include "import/symbols.h"
#include "ops/arithmetic.h"
#include "ops/builder_folding.h"

namespace kiln {

void refuse_lfs_pointer(const MappedFile& file, std::string_view subject) {
  if (file.contents().starts_with("version https://git-lfs")) {
    fail("{} is a Git LFS pointer, not the file itself. Run `git lfs pull` to fetch it", subject);
  }
}

Tensor tensor_from_bytes(DType dtype, const Integers& shape, std::string_view bytes, const MappedFile* file) {
  const int64_t needed = element_count(shape) * byte_size(dtype);
  if (std::ssize(bytes) != needed) {
    fail("it has {} bytes of data, but {}{} needs {}", bytes.size(), dtype, bracketed(shape), needed);
  }
  const bool is_aligned = reinterpret_cast<uintptr_t>(bytes.data()) % byte_size(dtype) == 0;
  if (file != nullptr && is_aligned && needed > 0 && dtype != DType::Bool)
    return {dtype, shape, file->share(bytes.data())};
  Tensor tensor(dtype, shape);
  if (dtype == DType::Bool) {
    std::transform(bytes.begin(), bytes.end(), tensor.data<bool>(), [](char byte) { return byte != 0; });
  } else {
    std::copy(bytes.begin(), bytes.end(), tensor.data<char>());
  }
  return tensor;
}

Value Weights::add_parameter(Graph& graph, std::string_view name, Tensor elements) {
  const int64_t most_folded = is_float(elements.dtype()) ? 1 : kMostFoldedElements;
  return add(graph, name, std::move(elements), most_folded);
}

Value Weights::add_literal(Graph& graph, std::string_view name, Tensor elements) {
  return add(graph, name, std::move(elements), kMostFoldedElements);
}

Value Weights::add(Graph& graph, std::string_view name, Tensor elements, int64_t most_folded) {
  if (elements.count() <= most_folded) return widen(constant(graph, std::move(elements)));
  return widen(weight(graph, take_name(std::string(name), names_), std::move(elements)));
}

}  // namespace kiln
