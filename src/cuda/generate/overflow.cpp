#include "cuda/generate/overflow.h"

#include <cmath>

#include "cuda/generate/writer.h"

namespace kiln::cuda {
namespace {

constexpr int kScanThreads = 256;

/// On which sides the finite elements of a value are known to fit.
struct Fit {
  bool below = false, above = false;
};

Fit fit_of(const Region& region, Value x, int depth = 8) {
  constexpr double kLargestHalf = 65504;
  const Node& node = x.producer();
  if (depth == 0 || x.dtype() != DType::F32) return {};
  const auto operand = [&](size_t index) { return fit_of(region, node.input(index), depth - 1); };
  const auto known = [](bool fits) { return Fit{fits, fits}; };
  switch (node.op()) {
    case Op::Input: return known(region.outer(x).dtype() == DType::F16);
    case Op::Constant: return known(x.count() == 1 && std::abs(node.attributes().tensor().real(0)) <= kLargestHalf);
    case Op::Tanh: return known(true);
    case Op::Attention: return operand(2);  // A mean of the values.
    case Op::Pool: return node.attributes().op("combine") == Op::Maximum ? operand(0) : Fit();
    case Op::Gather: return operand(0);
    case Op::Minimum:
    case Op::Maximum: {
      const Fit a = operand(0), b = operand(1);
      return node.op() == Op::Minimum ? Fit{a.below && b.below, a.above || b.above}
                                      : Fit{a.below || b.below, a.above && b.above};
    }
    default: break;
  }
  Fit all = known(class_of(node.op()) == OpClass::Movement);
  for (size_t index = 0; index < node.inputs().size() && (all.below || all.above); ++index) {
    const Fit part = operand(index);
    all = {all.below && part.below, all.above && part.above};
  }
  return all;
}

}  // namespace

bool may_overflow(const Region& region, int output) {
  const Value x = region.body().outputs()[output].value;
  if (region.node().output(output).dtype() != DType::F16 || x.dtype() != DType::F32) return false;
  const Fit fit = fit_of(region, x);
  return !fit.below || !fit.above;
}

Kernel overflow_scan(const Problem& problem) {
  Writer writer(problem, 1);
  const Code elements = writer.output(0);
  const std::string definition = format(R"(extern "C" __global__ void kiln_scan(
    const __grid_constant__ Arguments arguments, int64_t count) {{
  wait_for_producers();
  release_consumers();
  find_infinities({}, count, {{{}}});
}}
)",
                                        elements, writer.status());
  return writer.finish("kiln_scan", "overflow.cuh", definition);
}

Geometry overflow_scan_geometry(int64_t count) {
  return {{ceil_divide(count, int64_t{8} * kScanThreads), 1, 1}, kScanThreads};
}

}  // namespace kiln::cuda
