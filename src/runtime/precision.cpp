#include "runtime/precision.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace kiln {
namespace {

constexpr std::array<std::string_view, 7> kNames{"fp32", "tf32", "fp16", "bf16", "int8", "fp8", "auto"};

}  // namespace

std::string to_string(Precision precision) { return std::string(kNames.at(static_cast<size_t>(precision))); }

Precision parse_precision(std::string_view name) {
  const auto* found = std::find(kNames.begin(), kNames.end(), name);
  if (found == kNames.end()) fail("unknown precision \"{}\". Use one of {}", name, join(kNames));
  return static_cast<Precision>(found - kNames.begin());
}

DType storage_type(Precision precision) {
  return precision == Precision::FP16 ? DType::F16 : precision == Precision::BF16 ? DType::BF16 : DType::F32;
}

}  // namespace kiln
