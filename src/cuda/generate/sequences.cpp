// Calls into kernels/sequence.cuh.
#include "cuda/generate/generated.h"
#include "cuda/generate/writer.h"

namespace kiln::cuda {
namespace {

constexpr int64_t kMostBlocks = 1024;

/// One call in a kernel whose grid strides over `work` elements.
struct Call {
  std::function<Code(Writer&)> statement;
  Size work;
};

std::vector<Call> calls_for(const Node& node) {
  const Value x = node.input(0);
  const std::span shape(x.shape());
  if (node.op() == Op::CumSum) {
    const int64_t axis = node.attributes().integer("axis");
    const Shape sizes{product(shape.first(axis)), shape[axis], product(shape.subspan(axis + 1))};
    const bool multiplies = node.attributes().has("combine");
    return {{[=](Writer& writer) {
               return code("cumulative_sum<{}>({}, {}, {})", multiplies, writer.operand(0), writer.output(0),
                           writer.print_list(sizes));
             },
             x.count()}};
  }
  if (node.op() == Op::Reinterpret) {
    return {{[=](Writer& writer) {
               return code("copy_bits({}, {}, {})", writer.operand(0), writer.output(0), writer.print(x.count()));
             },
             x.count()}};
  }
  if (node.op() == Op::Scatter) {
    const Size updates = node.input(1).count(), width = product(shape.subspan(1));
    const auto on_rows = [=, &node](Writer& writer) {
      return code("Replacement<{}>{{{}, {}, {}, {}}}", storage_name(node.input(1).dtype()), writer.operand(1),
                  writer.workspace(DType::I32), writer.print_list({updates, shape[0]}), writer.status());
    };
    const auto copy = [=](Writer& writer) {
      return code("copy_elements({}, {}, {}), {}.clear()", writer.operand(0), writer.output(0), writer.print(x.count()),
                  on_rows(writer));
    };
    const auto claim = [=](Writer& writer) { return code("{}.claim()", on_rows(writer)); };
    const auto write = [=](Writer& writer) {
      return code("{}.write({}, {}, {})", on_rows(writer), writer.operand(2), writer.output(0), writer.print(width));
    };
    return {{copy, x.count()}, {claim, updates}, {write, updates * width}};
  }
  const auto pass = [=, &node](bool writes) {
    return Call{[=, &node](Writer& writer) {
                  return code("find_nonzero<{}>({}, {}, {}, {}, &{})", writes, writer.operand(0),
                              writer.print(x.count()), writer.workspace(DType::I64), writer.output(0),
                              writer.device_size(node.attributes().text("symbol")));
                },
                x.count()};
  };
  return {pass(false), pass(true)};
}

}  // namespace

Candidates sequence_candidates(const Problem& problem) {
  const bool wide = !fits_32_bits(problem.region, problem.sizes);
  Candidate candidate{wide ? "sequence:wide" : "sequence"};
  Shape work;
  for (const Call& call : calls_for(*problem.region.anchor())) {
    Writer writer(problem, 1);
    writer.write(call.statement(writer));
    candidate.kernels.push_back(
        writer.finish_statements("kiln_sequence", "sequence.cuh", kSequenceThreads, code("false")));
    work.push_back(call.work);
  }
  const Node& node = *problem.region.anchor();
  const Size workspace_bytes = node.op() == Op::Scatter ? node.input(0).size(0) * 4 : kMostBlocks * 8;
  candidate.bind = [=, region = &problem.region](const Bindings& sizes) -> std::optional<Invocation> {
    if (!wide && !fits_32_bits(*region, sizes)) return std::nullopt;
    return Invocation{workspace_bytes.range(sizes).high, [=](Launcher& launcher) {
                        for (int kernel = 0; kernel < std::ssize(work); ++kernel) {
                          const int64_t blocks = ceil_divide(work[kernel].range(sizes).high, kSequenceThreads);
                          launcher.launch_with(kernel,
                                               {{std::clamp<int64_t>(blocks, 1, kMostBlocks), 1, 1}, kSequenceThreads});
                        }
                      }};
  };
  return {std::move(candidate)};
}

const Kernel& copy_kernel() {
  static const Kernel kernel{"kiln_copy",
                             R"(#include "sequence.cuh"
struct Arguments { const char* from; char* to; long long count; };
extern "C" __global__ void kiln_copy(const Arguments arguments) {
  kiln::wait_for_producers();
  kiln::release_consumers();
  kiln::copy_bytes(arguments.from, arguments.to, arguments.count);
}
)",
                             {}};
  return kernel;
}

}  // namespace kiln::cuda
