// Kernels in which each thread computes a few elements of every output, and no threads cooperate.
#include <numeric>

#include "cuda/generate/direct.h"
#include "cuda/generate/generated.h"

namespace kiln::cuda {
namespace {

constexpr int kThreads = 128;

/// How the elements of a domain are dealt to threads.
struct Tiling {
  Shape domain;
  int lanes;
  /// Neighbouring positions on each spatial axis that one thread computes. Empty for one position.
  Integers repeats = {};
  /// If not negative, neighbouring threads go along this axis, which is the contiguous one of a transposed input.
  int across = -1;
  /// Without either of those: how many packets a thread takes, a block's width apart, to have more loads in flight.
  int rounds = 1;
};

struct Placement {
  Size threads;
  std::vector<Index> indices;
  std::vector<Guard> guards;
};

Code thread_number(int rounds = 1, int round = 0) {
  return code("Index(Index(blockIdx.x) * {} + {} + threadIdx.x)", kThreads * rounds, kThreads * round);
}

/// The domain with each axis counted in threads.
Shape thread_shape(const Tiling& tiling) {
  Shape shape = tiling.domain;
  shape.back() = *divide_exactly(shape.back(), tiling.lanes);
  for (size_t axis = 0; axis < tiling.repeats.size(); ++axis)
    shape[axis + 1] = ceil_divide(shape[axis + 1], tiling.repeats[axis]);
  return shape;
}

Placement place_in_order(Emitter& emitter, const Tiling& tiling) {
  Writer& writer = emitter.writer();
  const Size packets = *divide_exactly(product(tiling.domain), tiling.lanes);
  const bool single = tiling.rounds == 1;
  Placement placement{single ? packets : ceil_divide(packets, kThreads * tiling.rounds) * kThreads, {}, {}};
  for (int round = 0; round < tiling.rounds; ++round) {
    const Size packet = writer.variable(thread_number(tiling.rounds, round), single ? packets : Size::kLargest);
    placement.indices.push_back(emitter.indexer().split(packet * tiling.lanes + writer.lane(), tiling.domain));
    placement.guards.push_back(single ? Guard() : within({}, packet, packets));
  }
  return placement;
}

Placement place_thread(Emitter& emitter, const Tiling& tiling) {
  if (tiling.repeats.empty() && tiling.across < 0) return place_in_order(emitter, tiling);
  Writer& writer = emitter.writer();
  Shape shape = thread_shape(tiling);
  const Size threads = product(shape);
  Index first;
  if (tiling.across >= 0) {
    // Pairs of threads stay side by side on the last axis, so that their stores fill a 32-byte sector.
    const int64_t pair = std::gcd(shape.back().known_factor(), 2);
    shape.back() = *divide_exactly(shape.back(), pair);
    std::swap(shape[tiling.across], shape.back());
    shape.emplace_back(pair);
    first = emitter.indexer().split(writer.variable(thread_number(), threads), shape);
    const Size within_pair = first.back();
    first.pop_back();
    std::swap(first[tiling.across], first.back());
    first.back() = first.back() * pair + within_pair;
  } else {
    first = emitter.indexer().split(writer.variable(thread_number(), threads), shape);
  }
  first.back() = first.back() * tiling.lanes + writer.lane();

  Placement placement{threads, {}, {}};
  const Integers strides = dense_strides(tiling.repeats);
  for (int64_t repeat = 0; repeat < element_count(tiling.repeats); ++repeat) {
    Index& index = placement.indices.emplace_back(first);
    Guard& guard = placement.guards.emplace_back();
    for (size_t axis = 0; axis < tiling.repeats.size(); ++axis) {
      const int64_t offset = repeat / strides[axis] % tiling.repeats[axis];
      index[axis + 1] = first[axis + 1] * tiling.repeats[axis] + offset;
      if (offset > 0) guard = within(guard, index[axis + 1], tiling.domain[axis + 1]);
    }
  }
  return placement;
}

/// `supply` gives the code of `given`, if there is such a value, at each of a thread's indices.
using Supply = std::function<std::vector<Code>(Emitter&, const std::vector<Index>&)>;

Candidate loop_candidate(const Problem& problem, const Tiling& tiling, Value given = {}, const Supply& supply = {}) {
  Emitter emitter(problem, tiling.lanes);
  const Placement placement = place_thread(emitter, tiling);
  const std::vector<Code> supplied = given ? supply(emitter, placement.indices) : std::vector<Code>();
  for (size_t which = 0; which < placement.indices.size(); ++which) {
    if (given) emitter.define(given, supplied[which]);
    for (int output = 0; output < problem.region.node().output_count(); ++output) {
      emitter.compute_output(output, placement.indices[which], tiling.domain, placement.guards[which]);
    }
  }
  emitter.store_outputs();

  Writer& writer = emitter.writer();
  const Code idle = code("{} >= {}", thread_number(), writer.print(placement.threads));
  std::string name = format("loop:{}", tiling.lanes);
  if (!tiling.repeats.empty()) name += "x" + join(tiling.repeats, "x");
  if (tiling.across >= 0) name += ":transposing";
  if (tiling.rounds > 1) name += format(":rounds{}", tiling.rounds);
  Candidate candidate = single_kernel(
      problem, name, writer.finish_statements("kiln_loop", "prelude.cuh", kThreads, idle), kThreads, placement.threads);
  candidate.constants = writer.constants();
  return candidate;
}

/// The shape of a transposition of all the elements that moves the last axis, with the axes that stay together merged.
std::optional<Tiling> transposing_tiling(const Region& region) {
  const Size count = region.node().output().count();
  for (const Node* node : region.body().nodes()) {
    if (node->op() != Op::Transpose || node->output().count() != count) continue;
    const Integers& permutation = node->attributes().integers("permutation");
    const int rank = node->output().rank();
    if (permutation.back() == rank - 1) continue;
    Tiling tiling{{}, 1};
    for (int axis = 0; axis < rank; ++axis) {
      if (axis == 0 || permutation[axis] != permutation[axis - 1] + 1) tiling.domain.emplace_back(1);
      tiling.domain.back() = tiling.domain.back() * node->output().size(axis);
      if (permutation[axis] == rank - 1) tiling.across = static_cast<int>(tiling.domain.size()) - 1;
    }
    tiling.lanes = widest_lanes(region, tiling.domain.back());
    return tiling;
  }
  return std::nullopt;
}

/// Whether the step has so few elements that wide threads would leave most of the device idle.
bool is_small(const Problem& problem, const Shape& domain) {
  return product(domain).range(problem.sizes).high < int64_t{problem.architecture.multiprocessors} * 2048;
}

std::vector<Tiling> loop_tilings(const Problem& problem) {
  const Region& region = problem.region;
  const Shape& shape = region.node().output().shape();
  const std::optional<Tiling> transposing = transposing_tiling(region);
  const Shape& domain = transposing ? transposing->domain : shape;
  const int lanes = widest_lanes(region, product(domain));
  std::vector<Tiling> tilings;
  // A thread that takes the whole last axis knows each lane's coordinate when it is compiled, which makes a shuffle of
  // a few channels free of index arithmetic.
  const auto moves = [](const Node* node) {
    return class_of(node->op()) == OpClass::Movement && node->op() != Op::Reshape;
  };
  if (!shape.empty() && shape.back() == 16 && std::ranges::any_of(region.body().nodes(), moves))
    tilings.push_back({shape, 16});
  if (!is_small(problem, domain))
    tilings.push_back({.domain = domain, .lanes = lanes, .rounds = lanes < 4 ? 8 / lanes : 2});
  tilings.push_back({domain, lanes});
  if (transposing) tilings.push_back(*transposing);
  return tilings;
}

std::vector<Tiling> direct_tilings(const Problem& problem, const Node& anchor) {
  const Shape& domain = anchor.output().shape();
  if (problem.region.has_run_sums()) return {{domain, kSummedRun}};
  const int widest = widest_lanes(problem.region, domain.back());
  const bool small = is_small(problem, domain);
  std::vector<Tiling> tilings;
  const auto add = [&](int lanes, int64_t rows, int64_t columns) {
    Integers repeats(domain.size() - 2, 1);
    repeats.front() = rows;
    repeats.back() = columns;
    if (rows == 1 || repeats.size() > 1) tilings.push_back({domain, std::min(lanes, widest), repeats});
  };
  // A patch of positions shares its loads and conversions, but costs registers, which fewer lanes give back.
  const bool is_depthwise = anchor.op() == Op::Conv && anchor.input(1).size(-1) == 1;
  if (is_depthwise && !small) {
    const bool has_few_taps = anchor.input(1).size(-2).constant() <= 3;
    if (has_few_taps) add(2, 4, 4);
    add(has_few_taps ? 2 : 4, has_few_taps ? 2 : 1, 7);
    if (!has_few_taps) add(8, 1, 4);
  }
  if (small && widest > 2) tilings.push_back({domain, 2});
  if (is_depthwise && small) add(2, 2, 2);
  if (!is_depthwise || small || tilings.empty()) tilings.push_back({domain, widest});
  return tilings;
}

}  // namespace

Candidate single_kernel(const Problem& problem, std::string name, Kernel kernel, int threads, const Size& thread_count,
                        int shared_bytes) {
  const bool wide = !fits_32_bits(problem.region, problem.sizes);
  const auto bind = [=, region = &problem.region](const Bindings& sizes) -> std::optional<Invocation> {
    if (!wide && !fits_32_bits(*region, sizes)) return std::nullopt;
    const Geometry geometry{{ceil_divide(thread_count.range(sizes).high, threads), 1, 1}, threads, shared_bytes};
    return Invocation{0, [geometry](Launcher& launcher) { launcher.launch_with(0, geometry); }};
  };
  const bool overlaps = problem.device_symbols.empty() &&
                        std::ranges::contains(kernel.parameters, Parameter::Kind::Beside, &Parameter::kind);
  return {std::move(name) + (wide ? ":wide" : ""), {std::move(kernel)}, {}, bind, overlaps};
}

Candidates loop_candidates(const Problem& problem) {
  Candidates candidates;
  if (const Node* anchor = problem.region.anchor()) {
    const Supply supply = [&](Emitter& emitter, const std::vector<Index>& indices) {
      return compute_directly(emitter, *anchor, indices);
    };
    for (const Tiling& tiling : direct_tilings(problem, *anchor))
      candidates.push_back(loop_candidate(problem, tiling, anchor->output(), supply));
    return candidates;
  }
  for (const Tiling& tiling : loop_tilings(problem)) candidates.push_back(loop_candidate(problem, tiling));
  return candidates;
}

Candidate finishing_candidate(const Problem& problem, Value partial, DType dtype) {
  const Supply supply = [&](Emitter& emitter, const std::vector<Index>& indices) {
    const Size position = emitter.indexer().flatten(indices[0], partial.shape());
    Writer& writer = emitter.writer();
    const Code element = emitter.load(writer.workspace(dtype), dtype, false, position, {});
    if (dtype == DType::F16) writer.write(code("if (fabsf({}) > 65504) Alarm{{{}}}.raise()", element, writer.status()));
    return std::vector{element};
  };
  return loop_candidate(problem, {partial.shape(), widest_lanes(problem.region, partial.count())}, partial, supply);
}

}  // namespace kiln::cuda
