#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "base/half.h"

namespace kiln {

// X(enumerator, name in text, C++ type)
#define KILN_DTYPES(X)      \
  X(Bool, "bool", bool)     \
  X(I8, "i8", int8_t)       \
  X(I16, "i16", int16_t)    \
  X(I32, "i32", int32_t)    \
  X(I64, "i64", int64_t)    \
  X(U8, "u8", uint8_t)      \
  X(U16, "u16", uint16_t)   \
  X(U32, "u32", uint32_t)   \
  X(U64, "u64", uint64_t)   \
  X(F16, "f16", Half)       \
  X(BF16, "bf16", BFloat16) \
  X(F32, "f32", float)      \
  X(F64, "f64", double)     \
  X(F8, "f8", Float8)

enum class DType : uint8_t {
#define X(enumerator, name, type) enumerator,
  KILN_DTYPES(X)
#undef X
};

/// Calls `function` with a zero of the C++ type that stores `dtype`.
template <typename Function>
decltype(auto) dispatch(DType dtype, Function&& function) {
  switch (dtype) {
#define X(enumerator, name, type) \
  case DType::enumerator: return function(type{});
    KILN_DTYPES(X)
#undef X
  }
  std::unreachable();
}

constexpr bool is_float(DType dtype) { return dtype >= DType::F16; }
constexpr bool is_integer(DType dtype) { return dtype != DType::Bool && !is_float(dtype); }
/// The 16-bit floats are for storage: a graph casts them to F32 before any arithmetic.
constexpr bool is_narrow_float(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16; }

/// The types in which products take quantised operands. F8 is for that alone: it takes part in no arithmetic.
constexpr bool is_byte(DType dtype) { return dtype == DType::I8 || dtype == DType::U8 || dtype == DType::F8; }

int64_t byte_size(DType dtype);
std::string to_string(DType dtype);
std::optional<DType> parse_dtype(std::string_view name);

}  // namespace kiln
