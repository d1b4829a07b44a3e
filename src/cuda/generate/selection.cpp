// Calls into kernels/sort.cuh and kernels/detection.cuh. The number of launches follows the sizes.
#include <numeric>

#include "cuda/generate/generated.h"
#include "cuda/generate/writer.h"
#include "cuda/kernels/sort_config.h"

namespace kiln::cuda {
namespace {

/// A kernel of one statement, whose grid strides over its work. With a type `part`, it has a parameter of that name.
Kernel kernel_of(const Problem& problem, std::string_view header, int threads, std::string_view part,
                 const std::function<Code(Writer&)>& statement) {
  Writer writer(problem, 1);
  const Code call = statement(writer);
  const Code is_invalid = writer.sizes_are_invalid();
  return writer.finish(
      "kiln_selection", header,
      format("extern \"C\" __global__ __launch_bounds__({}) void kiln_selection(const __grid_constant__ Arguments "
             "arguments{}) {{\n  wait_for_producers();\n  release_consumers();\n  if ({}) return;\n  {};\n}}\n",
             threads, part.empty() ? "" : format(", const {} part", part), is_invalid, call));
}

Geometry striding(int64_t work, int threads) {
  constexpr int64_t kMostThreads = 1 << 19;
  return {{ceil_divide(std::clamp<int64_t>(work, 1, kMostThreads), threads), 1, 1}, threads};
}

/// `plan` is given the largest that each of `sizes` can be.
Candidates one_candidate(const Problem& problem, std::vector<Kernel> kernels, const Shape& sizes,
                         const std::function<Invocation(const Integers&)>& plan) {
  const bool wide = !fits_32_bits(problem.region, problem.sizes);
  Candidate candidate{wide ? "selection:wide" : "selection", std::move(kernels)};
  candidate.bind = [=, region = &problem.region](const Bindings& bindings) -> std::optional<Invocation> {
    if (!wide && !fits_32_bits(*region, bindings)) return std::nullopt;
    Integers bounds;
    for (const Size& size : sizes) bounds.push_back(size.range(bindings).high);
    return plan(bounds);
  };
  return {std::move(candidate)};
}

using Expression = std::function<Code(Writer&)>;

/// The kernels that launch_sort() launches, for `sizes` of rows, length and count.
std::vector<Kernel> sort_kernels(const Problem& problem, const Expression& keys, const Expression& positions,
                                 const Shape& sizes) {
  const auto pass = [&](bool merges) {
    return kernel_of(problem, "sort.cuh", kSortThreads, "SortPass", [&](Writer& writer) {
      return code("const auto keys = {};\n  runs_of(keys, (char*){}, {}, {}, part).{}", keys(writer),
                  writer.workspace(DType::U8), positions(writer), writer.print_list(sizes),
                  merges ? "merge()" : "sort_tiles(keys)");
    });
  };
  return {pass(false), pass(true)};
}

void launch_sort(Launcher& launcher, int64_t rows, int64_t length, int64_t count) {
  SortPass pass{0, 0, length <= kSortTile};
  launcher.launch_with(0, striding(rows * length, kSortThreads), pass);
  for (int64_t span = kSortTile; span < length; span *= kMergedRuns) {
    pass = {span, pass.number + 1, span * kMergedRuns >= length};
    launcher.launch_with(1, striding(rows * ceil_divide(length, span) * std::min(span, count), kSortThreads), pass);
  }
}

Candidates sort_candidates(const Problem& problem, const Node& node) {
  const Shape sizes{node.input(0).size(0), node.input(0).size(1), node.output().size(1)};
  const auto keys = [&](Writer& writer) {
    const DType stored = problem.stored_type(0);
    return code("Elements<{}, {}>{{{}}}", node.attributes().integer("descending") != 0, storage_name(stored),
                writer.operand(0));
  };
  const auto positions = [](Writer& writer) { return writer.output(0); };
  return one_candidate(problem, sort_kernels(problem, keys, positions, sizes), sizes, [](const Integers& most) {
    return Invocation{most[1] > kSortTile ? most[0] * most[1] * kSortBytesPerElement : 0,
                      [=](Launcher& launcher) { launch_sort(launcher, most[0], most[1], most[2]); }};
  });
}

Kernel copying_kernel(const Problem& problem, size_t operand, const Size& count) {
  return kernel_of(problem, "sequence.cuh", kSequenceThreads, "", [&](Writer& writer) {
    return code("copy_elements({}, {}, {})", writer.operand(operand), writer.output(0), writer.print(count));
  });
}

Candidates combining_candidates(const Problem& problem, const Node& node) {
  const Value x = node.input(0);
  const Size updates = node.input(1).size(0), width = product(std::span(x.shape()).subspan(1));
  const auto rows = [&](Writer& writer) {
    return code("WrappedRows<{}>{{{}, {}, {}}}", storage_name(node.input(1).dtype()), writer.operand(1),
                writer.print(x.size(0)), writer.status());
  };
  const auto order = [&](Writer& writer) {
    return code("order_in((char*){}, {})", writer.workspace(DType::U8), writer.print(updates));
  };
  std::vector<Kernel> kernels = sort_kernels(problem, rows, order, {1, updates, updates});
  kernels.push_back(copying_kernel(problem, 0, x.count()));
  kernels.push_back(kernel_of(problem, "sort.cuh", kSequenceThreads, "", [&](Writer& writer) {
    return code("combine_rows({}, {}, {}, {}, {}, {}, [](auto a, auto b) {{ return scalar::{}(a, b); }})", rows(writer),
                order(writer), writer.operand(0), writer.operand(2), writer.output(0),
                writer.print_list({updates, width}), node.attributes().op("combine"));
  }));
  return one_candidate(problem, std::move(kernels), {updates, width, x.count()}, [](const Integers& most) {
    return Invocation{most[0] * (kSortBytesPerElement + int64_t{sizeof(int64_t)}), [=](Launcher& launcher) {
                        launch_sort(launcher, 1, most[0], most[0]);
                        launcher.launch_with(2, striding(most[2], kSequenceThreads));
                        launcher.launch_with(3, striding(most[0] * most[1], kSequenceThreads));
                      }};
  });
}

Candidates suppress_candidates(const Problem& problem, const Node& node) {
  const Shape& sizes = node.output().shape();
  const auto kernel = [&](std::string_view method, int threads) {
    return kernel_of(problem, "detection.cuh", threads, "Panel", [&](Writer& writer) {
      return code("Suppression<{}>{{{}, {}, {}, {}, widen(*({})), *({})}}.{}(part)",
                  storage_name(problem.stored_type(0)), writer.operand(0), writer.output(0),
                  writer.workspace(DType::I64), writer.print_list(sizes), writer.operand(2), writer.operand(3), method);
    });
  };
  std::vector kernels{copying_kernel(problem, 1, product(sizes)), kernel("decide", kSuppressThreads),
                      kernel("strike", kSequenceThreads)};
  return one_candidate(problem, std::move(kernels), sizes, [](const Integers& most) {
    const int64_t groups = most[0], length = most[1];
    return Invocation{groups * int64_t{sizeof(int64_t)}, [=](Launcher& launcher) {
                        launcher.launch_with(0, striding(groups * length, kSequenceThreads));
                        // Panels grow, since the length may be only a bound, and most choices are made early.
                        for (Panel panel{0, 0}; panel.end < length;) {
                          panel = {panel.end, panel.end + std::max<int64_t>(512, panel.end / 128 * 32)};
                          launcher.launch_with(1, striding(groups * kSuppressThreads, kSuppressThreads), panel);
                          if (panel.end >= length) break;
                          launcher.launch_with(2, striding(groups * (length - panel.end) * 32, kSequenceThreads),
                                               panel);
                        }
                      }};
  });
}

Candidates roi_pool_candidates(const Problem& problem, const Node& node) {
  const Value x = node.input(0), result = node.output();
  const int64_t lanes = std::gcd(x.size(3).known_factor(), 16 / byte_size(problem.stored_type(0)));
  const Kernel kernel = kernel_of(problem, "detection.cuh", kSequenceThreads, "", [&](Writer& writer) {
    return code("pool_boxes<{}, {}, {}, {}, {}>({}, {}, {}, {}, {}, {}, {})", lanes,
                node.attributes().op("combine") == Op::Add, node.attributes().integer("samples"), result.size(1),
                result.size(2), writer.operand(0), writer.operand(1), writer.operand(2), writer.output(0),
                writer.print(result.size(0)), writer.print_list(x.shape()), writer.status());
  });
  return one_candidate(problem, {kernel}, {result.count()}, [lanes](const Integers& most) {
    return Invocation{
        0, [=](Launcher& launcher) { launcher.launch_with(0, striding(most[0] / lanes, kSequenceThreads)); }};
  });
}

}  // namespace

Candidates selection_candidates(const Problem& problem) {
  const Node& node = *problem.region.anchor();
  switch (node.op()) {
    case Op::Sort: return sort_candidates(problem, node);
    case Op::Suppress: return suppress_candidates(problem, node);
    case Op::RoiPool: return roi_pool_candidates(problem, node);
    default: return combining_candidates(problem, node);
  }
}

}  // namespace kiln::cuda
