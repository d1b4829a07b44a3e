#include "cpu/simd/loops.h"

#include <bit>

#include "cpu/simd/targets.h"
#include "eval/elementwise_loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/loops.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/vector-inl.h"

// glibc's libmvec has vector forms of these, within 4 ulp. Its header offers them only along with -ffast-math.
extern "C" {
#pragma omp declare simd notinbranch
double exp(double) noexcept;
#pragma omp declare simd notinbranch
double log(double) noexcept;
#pragma omp declare simd notinbranch
double sin(double) noexcept;
#pragma omp declare simd notinbranch
double cos(double) noexcept;
#pragma omp declare simd notinbranch
float powf(float, float) noexcept;
}

HWY_BEFORE_NAMESPACE();
namespace kiln::cpu::HWY_NAMESPACE {
namespace {

template <typename T, typename... Types>
constexpr bool kIsAny = (std::is_same_v<T, Types> || ...);

struct ForThisTarget {
  template <typename T>
  static constexpr bool kTakes =
      HWY_TARGET <= HWY_AVX2 && kIsAny<T, bool, int8_t, uint8_t, int32_t, int64_t, uint64_t, float, double>;

  template <ElementwiseLoop kLoop>
  HWY_FLATTEN static void run(void* result, const void* a, const void* b, const void* c, int64_t count) {
    kLoop(result, a, b, c, count);
  }
};

/// Converts between f32 and the bits of f16 or bf16.
template <typename From, typename To>
void convert(void* result, const void* x, const void* /*b*/, const void* /*c*/, int64_t count) {
  constexpr bool kNarrows = std::is_same_v<From, float>;
  int64_t first = 0;
  if constexpr (HWY_TARGET <= HWY_AVX2 && kIsAny<Half, From, To>) {
    const hn::Rebind<hwy::float16_t, decltype(kFloats)> halves;
    for (; first + kLanes <= count; first += kLanes) {
      if constexpr (kNarrows) {
        hn::StoreU(hn::DemoteTo(halves, load(static_cast<const float*>(x) + first)), halves,
                   static_cast<hwy::float16_t*>(result) + first);
      } else {
        store(hn::PromoteTo(kFloats, hn::LoadU(halves, static_cast<const hwy::float16_t*>(x) + first)),
              static_cast<float*>(result) + first);
      }
    }
  }
#pragma omp simd
  for (int64_t index = first; index < count; ++index) {
    if constexpr (kNarrows) {
      static_cast<uint16_t*>(result)[index] = To(static_cast<const float*>(x)[index]).bits;
    } else {
      static_cast<float*>(result)[index] = std::bit_cast<From>(static_cast<const uint16_t*>(x)[index]);
    }
  }
}

/// Quantising ends with this cast, and instructions that saturate make it three times as fast.
template <typename Byte>
void to_bytes(void* result, const void* x, const void* b, const void* c, int64_t count) {
  const hn::RebindToSigned<decltype(kFloats)> integers;
  const hn::Rebind<Byte, decltype(kFloats)> bytes;
  const auto* from = static_cast<const float*>(x);
  auto* to = static_cast<Byte*>(result);
  for (; count >= kLanes; count -= kLanes, from += kLanes, to += kLanes) {
    const Vector value = load(from);
    const Vector held = hn::IfThenElseZero(hn::Eq(value, value), clamp(value, -256, 256));
    hn::StoreU(hn::DemoteTo(bytes, hn::ConvertTo(integers, held)), bytes, to);
  }
  loops::map<float, loops::Convert<Byte, float>>(to, from, b, c, count);
}

ElementwiseLoop find(Op op, DType from, DType to) {
  if (op == Op::Cast) {
    if (from == DType::F32 && to == DType::F16) return convert<float, Half>;
    if (from == DType::F32 && to == DType::BF16) return convert<float, BFloat16>;
    if (from == DType::F16 && to == DType::F32) return convert<Half, float>;
    if (from == DType::BF16 && to == DType::F32) return convert<BFloat16, float>;
    if (from == DType::F32 && to == DType::U8) return to_bytes<uint8_t>;
    if (from == DType::F32 && to == DType::I8) return to_bytes<int8_t>;
  }
  return loops::find<ForThisTarget>(op, from, to);
}

void shift(void* result, const void* a, const void* b, const void* /*c*/, int64_t count) {
  const int bits = std::countr_zero(*static_cast<const uint64_t*>(b));
#pragma omp simd
  for (int64_t index = 0; index < count; ++index)
    static_cast<uint64_t*>(result)[index] = static_cast<const uint64_t*>(a)[index] >> bits;
}

}  // namespace
}  // namespace kiln::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
kiln::ElementwiseLoop kiln::cpu::wide_loop(Isa isa, Op op, DType operand, DType result) {
  const ElementwiseLoop loop = KILN_FOR_ISA(isa, find)(op, operand, result);
  return loop != nullptr ? loop : elementwise_loop(op, operand, result);
}

kiln::ElementwiseLoop kiln::cpu::shift_loop(Isa isa) { return KILN_FOR_ISA(isa, shift); }
#endif
