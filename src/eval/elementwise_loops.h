// Every elementwise op as a plain loop, to be compiled for any instruction set. A `Compiler` gives its own build of a
// loop as run<loop>, and says by kTakes<T> which element types that is worth it for.
#pragma once

#include <cmath>
#include <type_traits>

#include "base/convert.h"
#include "base/scalar.h"
#include "eval/elementwise.h"

namespace kiln::loops {

/// Compilers vectorise loads and stores of bytes more readily than those of bools.
template <typename T>
using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;

template <typename T, typename Function>
void map(void* result, const void* a, const void* b, const void* /*c*/, int64_t count) {
  const auto at = [&](int64_t index) {
    const auto of = [&](const void* operand) -> T { return static_cast<const Stored<T>*>(operand)[index]; };
    if constexpr (std::is_invocable_v<Function, T>) {
      return Function()(of(a));
    } else {
      return Function()(of(a), of(b));
    }
  };
#pragma omp simd
  for (int64_t index = 0; index < count; ++index) static_cast<Stored<decltype(at(0))>*>(result)[index] = at(index);
}

template <typename Word>
void select(void* result, const void* condition, const void* a, const void* b, int64_t count) {
#pragma omp simd
  for (int64_t index = 0; index < count; ++index) {
    const Word chosen = static_cast<const Word*>(a)[index], other = static_cast<const Word*>(b)[index];
    static_cast<Word*>(result)[index] =
        scalar::select(static_cast<const uint8_t*>(condition)[index] != 0, chosen, other);
  }
}

/// The last of three f32 operands is a zero point.
template <auto kFunction>
void map_scaled(void* result, const void* x, const void* scale, const void* zero, int64_t count) {
#pragma omp simd
  for (int64_t index = 0; index < count; ++index) {
    const auto at = [&](const void* operand) { return static_cast<const float*>(operand)[index]; };
    static_cast<decltype(kFunction(0, 0, 0))*>(result)[index] = kFunction(at(x), at(scale), at(zero));
  }
}

template <typename To>
To quantize(float x, float scale, float zero) {
  return convert_element<To>((std::is_integral_v<To> ? std::nearbyint(x / scale) : x / scale) + zero);
}

inline float dequantize(float level, float scale, float zero) { return (level - zero) * scale; }

template <typename To, typename From>
struct Convert {
  To operator()(From x) const { return convert_element<To>(x); }
};

template <typename Compiler, typename T>
ElementwiseLoop arithmetic_loop(Op op) {
#define UNARY(enumerator, function) \
  if (op == Op::enumerator) return Compiler::template run<map<T, decltype([](T x) { return function(x); })>>
#define BINARY(enumerator, function) \
  if (op == Op::enumerator) return Compiler::template run<map<T, decltype([](T a, T b) { return function(a, b); })>>
  UNARY(Negate, scalar::negate);
  UNARY(Absolute, scalar::absolute);
  UNARY(Sign, scalar::sign);
  BINARY(Add, scalar::add);
  BINARY(Subtract, scalar::subtract);
  BINARY(Minimum, scalar::minimum);
  BINARY(Maximum, scalar::maximum);
  BINARY(Equal, scalar::equal);
  BINARY(Less, scalar::less);
  BINARY(LessEqual, scalar::less_equal);
  if constexpr (std::is_same_v<T, bool>) {
    BINARY(Multiply, scalar::both);
  } else {
    BINARY(Multiply, scalar::multiply);
    BINARY(Divide, scalar::divide);
  }
  if constexpr (std::is_floating_point_v<T>) {
    UNARY(Floor, std::floor);
    UNARY(Ceil, std::ceil);
    UNARY(Round, std::nearbyint);
    UNARY(Sqrt, std::sqrt);
    UNARY(Exp, std::exp);
    UNARY(Log, std::log);
    UNARY(Sin, std::sin);
    UNARY(Cos, std::cos);
    UNARY(Tanh, std::tanh);
    UNARY(Erf, std::erf);
    BINARY(Remainder, std::fmod);
    BINARY(Power, std::pow);
  } else {
    UNARY(Invert, scalar::invert);
    BINARY(Both, scalar::both);
    BINARY(Either, scalar::either);
    BINARY(Differ, scalar::differ);
    if constexpr (!std::is_same_v<T, bool>) {
      BINARY(Remainder, scalar::remainder);
      BINARY(Power, scalar::power);
    }
  }
#undef UNARY
#undef BINARY
  return nullptr;
}

template <typename Compiler>
ElementwiseLoop select_loop(int64_t width) {
  switch (width) {
    case 1: return Compiler::template run<select<uint8_t>>;
    case 2: return Compiler::template run<select<uint16_t>>;
    case 4: return Compiler::template run<select<uint32_t>>;
    default: return Compiler::template run<select<uint64_t>>;
  }
}

/// Calls `choose` with a zero of the type, or gives null if the compiler does not take it.
template <typename Compiler, typename Choose>
ElementwiseLoop if_taken(DType dtype, const Choose& choose) {
  return dispatch(dtype, [&]<typename T>(T zero) -> ElementwiseLoop {
    if constexpr (Compiler::template kTakes<T>) return choose(zero);
    return nullptr;
  });
}

/// As elementwise_loop, but null where there is none.
template <typename Compiler>
ElementwiseLoop find(Op op, DType operand, DType result) {
  if (op == Op::Select) return select_loop<Compiler>(byte_size(operand));
  if (op == Op::Dequantize) return Compiler::template run<map_scaled<dequantize>>;
  if (op == Op::Quantize) {
    return if_taken<Compiler>(
        result, []<typename To>(To) -> ElementwiseLoop { return Compiler::template run<map_scaled<quantize<To>>>; });
  }
  if (op == Op::Cast && operand == DType::Bool) operand = DType::U8;
  return if_taken<Compiler>(operand, [&]<typename T>(T) -> ElementwiseLoop {
    if (op == Op::Cast) {
      return if_taken<Compiler>(
          result, []<typename To>(To) -> ElementwiseLoop { return Compiler::template run<map<T, Convert<To, T>>>; });
    }
    if constexpr (std::is_arithmetic_v<T>) return arithmetic_loop<Compiler, T>(op);
    return nullptr;
  });
}

}  // namespace kiln::loops
