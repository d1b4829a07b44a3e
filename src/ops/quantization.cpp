#include "ops/quantization.h"

#include "base/error.h"
#include "ops/shapes.h"

namespace kiln {

Value quantize(Value x, Value scale, Value zero_point) {
  const DType dtype = zero_point.dtype();
  if (!is_byte(dtype) && dtype != DType::I16 && dtype != DType::U16) {
    fail("values are quantized to integers of 8 or 16 bits or to f8, not to {}", dtype);
  }
  return elementwise(Op::Quantize, {as_float(x), as_float(scale), as_float(zero_point)}, {{"dtype", dtype}});
}

Value dequantize(Value levels, Value scale, Value zero_point) {
  return elementwise(Op::Dequantize, {as_float(levels), as_float(scale), as_float(zero_point)});
}

Value fake_quantize(Value x, Value scale, Value zero_point) {
  return dequantize(quantize(x, scale, zero_point), scale, zero_point);
}

Quantized quantize_dynamically(Value x) {
  const auto extreme = [&](Op op) { return binary(op, reshape(reduce(op, x, axes_between(0, x.rank())), {}), 0.0); };
  const Value low = extreme(Op::Minimum), high = extreme(Op::Maximum);
  const Value scale = select(equal(high, low), 1.0, (high - low) / 255);
  const Value zero_point = quantize(-low, scale, scalar(x.graph(), 0, DType::U8));
  return {quantize(x, scale, zero_point), scale, zero_point};
}

}  // namespace kiln
