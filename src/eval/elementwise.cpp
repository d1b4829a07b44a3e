#include "eval/elementwise.h"

#include <cmath>
#include <limits>
#include <type_traits>

#include "base/error.h"
#include "base/scalar.h"

namespace kiln {
namespace {

template <typename To, typename From>
To convert(From x) {
  if constexpr (std::is_class_v<From>) {
    return convert<To>(static_cast<float>(x));
  } else if constexpr (std::is_class_v<To>) {
    return To(static_cast<float>(x));
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> && !std::is_same_v<To, bool>) {
    using Limits = std::numeric_limits<To>;
    if (x >= static_cast<From>(Limits::max())) return Limits::max();
    if (x <= static_cast<From>(Limits::min())) return Limits::min();
    return std::isnan(x) ? To(0) : static_cast<To>(x);
  } else {
    return static_cast<To>(x);
  }
}

template <typename T, typename Function>
void map(void* result, const void* a, const void* b, const void* /*c*/, int64_t count) {
  const auto at = [&](int64_t index) {
    if constexpr (std::is_invocable_v<Function, T>) {
      return Function()(static_cast<const T*>(a)[index]);
    } else {
      return Function()(static_cast<const T*>(a)[index], static_cast<const T*>(b)[index]);
    }
  };
#pragma omp simd
  for (int64_t index = 0; index < count; ++index) static_cast<decltype(at(0))*>(result)[index] = at(index);
}

template <typename T>
void select(void* result, const void* condition, const void* a, const void* b, int64_t count) {
  for (int64_t index = 0; index < count; ++index) {
    static_cast<T*>(result)[index] = static_cast<const T*>(static_cast<const bool*>(condition)[index] ? a : b)[index];
  }
}

/// The last of three f32 operands is a zero point.
template <auto kFunction>
void map_scaled(void* result, const void* x, const void* scale, const void* zero, int64_t count) {
  for (int64_t index = 0; index < count; ++index) {
    const auto at = [&](const void* operand) { return static_cast<const float*>(operand)[index]; };
    static_cast<decltype(kFunction(0, 0, 0))*>(result)[index] = kFunction(at(x), at(scale), at(zero));
  }
}

template <typename To>
To quantize(float x, float scale, float zero) {
  return convert<To>((std::is_integral_v<To> ? std::nearbyint(x / scale) : x / scale) + zero);
}

float dequantize(float level, float scale, float zero) { return (level - zero) * scale; }

template <typename To, typename From>
struct Convert {
  To operator()(From x) const { return convert<To>(x); }
};

template <typename T>
ElementwiseLoop arithmetic_loop(Op op) {
#define UNARY(enumerator, function) \
  if (op == Op::enumerator) return map<T, decltype([](T x) { return function(x); })>
#define BINARY(enumerator, function) \
  if (op == Op::enumerator) return map<T, decltype([](T a, T b) { return function(a, b); })>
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

}  // namespace

ElementwiseLoop elementwise_loop(Op op, DType operand, DType result) {
  if (op == Op::Dequantize) return map_scaled<dequantize>;
  if (op == Op::Quantize)
    return dispatch(result, []<typename To>(To) -> ElementwiseLoop { return map_scaled<quantize<To>>; });
  const ElementwiseLoop loop = dispatch(operand, [&]<typename T>(T) -> ElementwiseLoop {
    if (op == Op::Cast)
      return dispatch(result, []<typename To>(To) -> ElementwiseLoop { return map<T, Convert<To, T>>; });
    if (op == Op::Select) return select<T>;
    if constexpr (std::is_arithmetic_v<T>) return arithmetic_loop<T>(op);
    return nullptr;
  });
  if (loop == nullptr) fail("{} does not take {}", op, operand);
  return loop;
}

Tensor identity_of(Op combine, DType dtype) {
  const double value = combine == Op::Add        ? 0
                       : combine == Op::Multiply ? 1
                       : combine == Op::Minimum  ? HUGE_VAL
                                                 : -HUGE_VAL;
  const double held = dtype == DType::Bool && value < 0 ? 0 : value;
  Tensor identity(dtype, {});
  elementwise_loop(Op::Cast, DType::F64, dtype)(identity.data(), &held, nullptr, nullptr, 1);
  return identity;
}

}  // namespace kiln
