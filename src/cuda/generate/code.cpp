#include "cuda/generate/code.h"

#include <bit>
#include <utility>

namespace kiln::cuda {

std::string storage_name(DType dtype) {
  switch (dtype) {
#define X(enumerator, name, type) \
  case DType::enumerator: return #type;
    KILN_DTYPES(X)
#undef X
  }
  std::unreachable();
}

std::string register_name(DType dtype) {
  return storage_name(is_narrow_float(dtype) || dtype == DType::F8 ? DType::F32 : dtype);
}

Code literal(const Tensor& tensor, int64_t index) {
  if (!is_float(tensor.dtype())) {
    return code("{}({:#x}ULL)", storage_name(tensor.dtype()), static_cast<uint64_t>(tensor.integer(index)));
  }
  const double value = tensor.real(index);
  if (tensor.dtype() == DType::F64) return code("__longlong_as_double({:#x}ULL)", std::bit_cast<uint64_t>(value));
  return code("__uint_as_float({:#x} /* {} */)", std::bit_cast<uint32_t>(static_cast<float>(value)),
              static_cast<float>(value));
}

}  // namespace kiln::cuda
