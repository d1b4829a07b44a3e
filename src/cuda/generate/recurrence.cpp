// Calls into kernels/recurrence.cuh.
#include "ir/recurrence.h"

#include <algorithm>
#include <bit>

#include "cuda/generate/generated.h"
#include "cuda/generate/writer.h"
#include "runtime/schedule.h"

namespace kiln::cuda {
namespace {

struct Division {
  bool is_resident;
  int64_t blocks;  ///< That share the units.
  int64_t rows;
  int64_t width;
  int64_t threads;
  int64_t cached = 0;
  int64_t shared_floats = 0;
};

class Planner {
 public:
  explicit Planner(const Problem& problem)
      : problem_(problem),
        node_(*problem.region.anchor()),
        recurrence_(Recurrence::from(node_.attributes())),
        directions_(std::ssize(recurrence_.backwards)),
        phases_(std::ssize(recurrence_.phases())),
        units_(node_.output().size(3).constant()) {}

  Candidates candidates() const {
    const bool has_clusters = problem_.architecture.capability >= 90;
    // A cluster's barrier costs more than a block's, which only pays for weights that take a while to read.
    const Division resident = resident_in(has_clusters && recurrence_.gates() * units_ * units_ > 128 * 128 ? 8 : 1);
    Candidates candidates{make(resident)};
    const int64_t owned = ceil_divide(units_, resident.blocks);
    if (resident.cached < owned && problem_.device_symbols.empty()) {
      candidates.insert(resident.cached * 4 < owned ? candidates.begin() : candidates.end(), make(step_by_step()));
    }
    return candidates;
  }

 private:
  /// What a block may ask for on the smallest device of its generation.
  int64_t most_shared_floats() const {
    const int capability = problem_.architecture.capability;
    return (capability == 90 ? 224 : capability == 80 ? 160 : capability > 80 ? 96 : 64) * int64_t{1024} / 4;
  }

  /// The fewest sequences to a block with which all blocks run at once, and whose `tiles` fit in half its memory.
  int64_t rows_for(int64_t blocks, int64_t tiles) const {
    const int64_t batch = node_.output().size(1).range(problem_.sizes).high;
    // Clusters leave some multiprocessors unused.
    const int64_t usable = problem_.architecture.multiprocessors * 7 / 8;
    int64_t rows = 1;
    while (rows < std::min<int64_t>(batch, 8) && ceil_divide(batch, rows) * directions_ * blocks > usable &&
           4 * rows * tiles * units_ <= most_shared_floats()) {
      rows *= 2;
    }
    return rows;
  }

  Division resident_in(int64_t blocks) const {
    const int64_t owned = ceil_divide(units_, blocks), rows = rows_for(blocks, phases_ + 1),
                  line = recurrence_.gates() * units_;
    const int64_t states = (phases_ + 1) * rows * units_ + rows * owned;
    const int64_t cached = std::min(round_up(owned, 4), (most_shared_floats() - states) / line / 4 * 4);
    return {true, blocks, rows, 8, std::min<int64_t>(round_up(owned * 8, 32), 512), cached, states + cached * line};
  }

  Division step_by_step() const {
    constexpr int64_t kThreads = 256;
    const int64_t rows = rows_for(ceil_divide(units_, kThreads / 32), phases_), width = rows > 2 ? 8 : 32;
    return {false, ceil_divide(units_, kThreads / width), rows, width, kThreads, 0, phases_ * rows * units_};
  }

  std::string configuration(const Division& division) const {
    const View weights = problem_.region.operand(1);
    const Integers& backwards = recurrence_.backwards;
    return format(
        "struct Config {{\n  static constexpr Phase kFirst = Phase({}), kLast = Phase({});\n"
        "  static constexpr int kUnits = {}, kGates = {}, kStates = {}, kDirections = {}, kBackwards = {};\n"
        "  static constexpr int kBlocks = {}, kOwned = {}, kRows = {}, kWidth = {}, kThreads = {}, kCached = {};\n"
        "  static constexpr bool kIsAligned = {};\n}};\n\n",
        static_cast<int>(recurrence_.phases().front()), static_cast<int>(recurrence_.phases().back()), units_,
        recurrence_.gates(), recurrence_.states(), directions_,
        (backwards.front() != 0 ? 1 : 0) + (backwards.back() != 0 ? 2 : 0), division.blocks,
        ceil_divide(units_, division.blocks), division.rows, division.width, division.threads, division.cached,
        weights.offset.known_factor() % 4 == 0);
  }

  Kernel write(const Division& division) const {
    Writer writer(problem_, 1);
    std::vector<Code> operands;
    for (size_t index = 0; index < node_.inputs().size(); ++index) operands.push_back(writer.operand(index));
    operands.push_back(writer.output(0));
    const std::string sizes = writer.print_list({node_.input(0).size(0), node_.input(0).size(1)});
    const std::string call = division.is_resident ? "run_resident()"
                                                  : format("run_step({}, launch.step, launch.is_last_phase != 0)",
                                                           writer.workspace(DType::F32));
    const std::string definition = format(
        "extern \"C\" __global__ __launch_bounds__({}) void kiln_recur(const __grid_constant__ Arguments arguments{}) "
        "{{\n"
        "  wait_for_producers();\n  release_consumers();\n"
        "  if ({}) return;\n  make_recur<Config>({}, {}).{};\n}}\n",
        division.threads, division.is_resident ? "" : ", const RecurLaunch launch", writer.sizes_are_invalid(),
        join(operands), sizes, call);
    return writer.finish("kiln_recur", "recurrence.cuh", configuration(division) + definition);
  }

  Candidate make(const Division& division) const {
    const bool is_wide = !fits_32_bits(problem_.region, problem_.sizes);
    Candidate candidate{format("recurrence:{}:{}x{}{}", division.is_resident ? "resident" : "steps", division.blocks,
                               division.rows, is_wide ? ":wide" : ""),
                        {write(division)}};
    candidate.bind = [=, region = &problem_.region,
                      phases = phases_](const Bindings& sizes) -> std::optional<Invocation> {
      if (!is_wide && !fits_32_bits(*region, sizes)) return std::nullopt;
      const Integers shape = largest_shape(region->anchor()->output().shape(), sizes);
      const Geometry geometry{{ceil_divide(shape[1], division.rows) * shape[2] * division.blocks, 1, 1},
                              static_cast<int>(division.threads),
                              static_cast<int>(division.shared_floats * sizeof(float)),
                              static_cast<int>(division.is_resident ? division.blocks : 1)};
      if (division.is_resident) return Invocation{0, [=](Launcher& launcher) { launcher.launch_with(0, geometry); }};
      const int64_t steps = region->anchor()->input(0).size(0).evaluate(sizes);
      return Invocation{4 * shape[1] * shape[2] * shape[3] * int64_t{sizeof(float)}, [=](Launcher& launcher) {
                          for (int64_t step = -1; step <= steps; ++step) {
                            if (phases == 2 && step >= 0 && step < steps)
                              launcher.launch_with(0, geometry, std::array<int64_t, 2>{step, 0});
                            launcher.launch_with(0, geometry, std::array<int64_t, 2>{step, 1});
                          }
                        }};
    };
    return candidate;
  }

  const Problem& problem_;
  const Node& node_;
  Recurrence recurrence_;
  int64_t directions_;
  int64_t phases_;
  int64_t units_;
};

}  // namespace

Candidates recurrence_candidates(const Problem& problem) { return Planner(problem).candidates(); }

}  // namespace kiln::cuda
