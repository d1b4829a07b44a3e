#include "base/dtype.h"

#include <algorithm>
#include <array>

namespace kiln {
namespace {

#define X(enumerator, name, type) std::string_view(name),
constexpr std::array kNames{KILN_DTYPES(X)};
#undef X

}  // namespace

int64_t byte_size(DType dtype) {
  return dispatch(dtype, [](auto zero) -> int64_t { return sizeof zero; });
}

std::string to_string(DType dtype) { return std::string(kNames.at(static_cast<size_t>(dtype))); }

std::optional<DType> parse_dtype(std::string_view name) {
  const auto* found = std::find(kNames.begin(), kNames.end(), name);
  if (found == kNames.end()) return std::nullopt;
  return static_cast<DType>(found - kNames.begin());
}

}  // namespace kiln
