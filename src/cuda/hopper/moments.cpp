#include "cuda/hopper/moments.h"

#include "cuda/generate/writer.h"

namespace kiln::cuda {
namespace {

/// What a Reduce sums, before it is squared.
Value summand_of(const Node& reduce) {
  const Node& terms = reduce.input(0).producer();
  return terms.op() == Op::Multiply && terms.input(0) == terms.input(1) ? terms.input(0) : reduce.input(0);
}

/// Whether it only adds zeros to each image, to fill the last of its parts.
bool fills_parts(const Node& pad, const Shape& parts) {
  const Value x = pad.input(0), fill = pad.input(1);
  if (x.rank() < 2 || x.size(0) != parts[0] || fill.op() != Op::Constant) return false;
  Shape filled = x.shape();
  filled[1] = ceil_divide(filled[1], parts[1]) * parts[1];
  return pad.output().shape() == filled && pad.attributes().sizes("before") == Shape(x.rank(), 0) &&
         fill.producer().attributes().tensor().real(0) == 0;
}

/// Whether it sums an input of the region as [image, part, position, column...], where any partition would do.
bool sums_parts(Value output, const Size& columns) {
  const Node& reduce = output.producer();
  if (reduce.op() != Op::Reduce || !reduce.attributes().has("parts") || reduce.attributes().op("combine") != Op::Add ||
      reduce.attributes().integers("axes") != Integers{2} || product(std::span(output.shape()).subspan(3)) != columns) {
    return false;
  }
  const Value source = without_reshapes(summand_of(reduce));
  const bool is_filled = source.op() == Op::Pad && fills_parts(source.producer(), output.shape());
  return (is_filled ? without_reshapes(source.producer().input(0)) : source).op() == Op::Input;
}

}  // namespace

bool sums_moments(const Region& first, const Region& second) {
  const Node* anchor = first.anchor();
  if (anchor == nullptr || (anchor->op() != Op::Conv && anchor->op() != Op::MatMul) || !first.reductions().empty() ||
      second.node().inputs().size() != 1 || without_reshapes(second.node().input(0)) != first.node().output(0) ||
      !is_narrow_float(first.node().output(0).dtype())) {
    return false;
  }
  const auto is_wide = [](Value output) { return output.dtype() == DType::F32; };
  return std::ranges::all_of(second.node().outputs(), is_wide) &&
         std::ranges::all_of(second.body().output_values(),
                             [&](Value output) { return sums_parts(output, anchor->output().size(-1)); });
}

Kernel folding_kernel(const Problem& problem) {
  Writer writer(problem, 1);
  const Values outputs = problem.sequel->body().output_values();
  std::string stores;
  for (int index = 0; index < std::ssize(outputs); ++index) {
    const Node& reduce = outputs[index].producer();
    stores += format("  {}[place] = totals[{}];\n", writer.output(problem.region.node().output_count() + index),
                     int{summand_of(reduce) != reduce.input(0)});
  }
  const Code moments = writer.workspace(DType::F32), count = writer.print(outputs[0].count());
  return writer.finish("kiln_fold_moments", "prelude.cuh",
                       format(R"(constexpr int kParts = {}, kColumns = {};

extern "C" __global__ void kiln_fold_moments(const __grid_constant__ Arguments arguments, int warps) {{
  wait_for_producers();
  release_consumers();
  const int place = blockIdx.x * blockDim.x + threadIdx.x;
  if (place >= {}) return;
  const float* image = {} + int64_t(place / kColumns / kParts) * warps * 2 * kColumns + place % kColumns;
  float totals[2] = {{}};
#pragma unroll 16
  for (int warp = place / kColumns % kParts; warp < warps; warp += kParts) {{
    for (int power = 0; power < 2; ++power) totals[power] += image[(2 * warp + power) * kColumns];
  }}
{}}}
)",
                              outputs[0].size(1), problem.region.anchor()->output().size(-1), count, moments, stores));
}

}  // namespace kiln::cuda
