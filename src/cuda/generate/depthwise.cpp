// The candidates of kernels/depthwise.cuh.
#include "cuda/generate/depthwise.h"

#include "cuda/generate/epilogue.h"
#include "cuda/generate/generated.h"

namespace kiln::cuda {
namespace {

constexpr int64_t kChunk = 32;
constexpr int64_t kWidestProjection = 128;
constexpr int64_t kMostSharedBytes = 96 << 10;

Value stored(const Region& region, size_t operand) { return region.outer(region.operand(operand).base); }

/// Whether the operand is all of a value in memory, in order.
bool is_whole(const Region& region, size_t operand) {
  const View view = region.operand(operand);
  return view.is_dense() && view.offset == 0 && product(view.shape) == view.base.count();
}

bool has_narrow_weights(const Region& region) {
  return is_narrow_float(stored(region, 0).dtype()) && stored(region, 1).dtype() == stored(region, 0).dtype() &&
         stored(region, 1).is_constant() && !stored(region, 0).is_constant() && is_whole(region, 0) &&
         is_whole(region, 1) && is_static(region.anchor()->input(1).shape());
}

bool suits_kernel(const Region& region) {
  const Node* conv = region.anchor();
  if (conv == nullptr || conv->op() != Op::Conv || conv->input(0).rank() != 4 || !has_narrow_weights(region))
    return false;
  const Value filter = conv->input(1);
  const int64_t channels = filter.size(0).constant();
  return filter.size(-1) == 1 && conv->attributes().integer("groups") == channels && channels % 8 == 0 &&
         filter.size(1).constant() <= 31;
}

/// How a block divides its tile.
struct Blocking {
  int rows, warps_down, warps_across;

  int threads() const { return 32 * warps_down * warps_across; }
  Integers tile() const { return {int64_t{rows} * warps_down, int64_t{8} * warps_across}; }
};

class Kernels {
 public:
  explicit Kernels(const Problem& problem)
      : problem_(problem),
        conv_(*problem.region.anchor()),
        window_(Window::from(conv_.attributes())),
        taps_(evaluate(std::span(conv_.input(1).shape()).subspan(1, 2))),
        channels_(conv_.input(1).size(0).constant()),
        chunks_(ceil_divide(channels_, kChunk)) {}

  /// Tall patches share the most loads, while there are warps and shared memory enough to fill the device.
  void add(Candidates& candidates, bool projects) const {
    const Integers size = evaluate(conv_.output().shape(), problem_.sizes);
    const int64_t columns = projects ? round_up(projection().size(1).constant(), kChunk) : 0;
    for (const int rows : {8, 4, 2}) {
      const int across = size[2] > 8 && round_up(size[2], 16) <= round_up(size[2], 8) ? 2 : 1;
      int down = 4 / across;
      while (down > 1 && round_up(size[1], int64_t{rows} * down) > round_up(size[1], rows) * 8 / 7) down /= 2;
      const Blocking blocking{rows, down, across};
      const int64_t warps = blocks(blocking, projects).evaluate(problem_.sizes) * blocking.threads() / 32;
      const bool starves = (projects || rows > 2) && warps < int64_t{8} * problem_.architecture.multiprocessors;
      const int64_t most_shared = rows > 2 ? kMostSharedBytes * blocking.threads() / 256 : kMostSharedBytes;
      if (starves || rows * columns > 256 || shared_bytes(blocking, projects) > most_shared) continue;
      return candidates.push_back(candidate(blocking, projects));
    }
  }

 private:
  Value projection() const { return problem_.sequel->anchor()->input(1); }

  Size blocks(const Blocking& blocking, bool projects) const {
    const Value y = conv_.output();
    return y.size(0) * ceil_divide(y.size(1), blocking.tile()[0]) * ceil_divide(y.size(2), blocking.tile()[1]) *
           (projects ? 1 : chunks_);
  }

  int64_t shared_bytes(const Blocking& blocking, bool projects) const {
    const auto halo = [&](int axis) {
      return (blocking.tile()[axis] - 1) * window_.strides[axis] + (taps_[axis] - 1) * window_.dilations[axis] + 1;
    };
    return halo(0) * round_up(halo(1), window_.strides[1]) * 2 * kChunk * (projects && chunks_ > 1 ? 2 : 1);
  }

  Packing packed_filter() const {
    const auto pack = [channels = channels_](const Tensor& filter) {
      const int64_t taps = filter.count() / channels, pitch = round_up(channels, kChunk);
      Tensor packed(filter.dtype(), {taps, pitch});
      for (int64_t place = 0; place < packed.count(); ++place) {
        const int64_t channel = place % pitch;
        packed.data<uint16_t>()[place] =
            channel < channels ? filter.data<uint16_t>()[channel * taps + place / pitch] : 0;
      }
      return packed;
    };
    return {problem_.region.input_index(problem_.region.operand(1).base), format("depthwise {}", channels_), pack};
  }

  /// A lane holds the depths of its own 8 channels. The columns are dealt so that it ends up with 8 neighbours too.
  Packing packed_projection() const {
    const int64_t columns = projection().size(1).constant(), products = round_up(columns, kChunk) / 8;
    const auto pack = [=, channels = channels_, chunks = chunks_](const Tensor& weights) {
      Tensor packed(weights.dtype(), {chunks, products, 32, 8});
      for (int64_t place = 0; place < packed.count(); ++place) {
        const int64_t quad = place / 32 % 8, product = place / 256 % products;
        const int64_t depth = place / 256 / products * kChunk + place % 32;
        const int64_t column = product / 4 * kChunk + quad / 2 * 8 + product % 4 * 2 + quad % 2;
        const bool exists = depth < channels && column < columns;
        packed.data<uint16_t>()[place] = exists ? weights.data<uint16_t>()[depth * columns + column] : 0;
      }
      return packed;
    };
    const int input = problem_.sequel->input_index(problem_.sequel->operand(1).base);
    return {static_cast<int>(problem_.region.node().inputs().size()) + input, format("after depthwise {}", columns),
            pack};
  }

  std::string entry_point(Writer& writer, const Blocking& blocking, bool projects) const {
    const auto plane = [&](const Shape& shape) { return writer.print_list({shape[1], shape[2]}); };
    const std::string operands = format("{}, {}", writer.operand(0), writer.constant(packed_filter()));
    const std::string sizes = format("{{{}}}, {{{}}}, {{{}}}", plane(conv_.input(0).shape()),
                                     plane(conv_.output().shape()), writer.print_list(window_.before));
    std::string call = "run(Epilogue{arguments}";
    if (projects) {
      add_sequel_epilogue(writer, projection().size(1), 8);
      call = format(
          "run<{}>(Epilogue{{arguments}}, reinterpret_cast<const uint4*>({}), sequel::Epilogue{{arguments.sequel}}",
          projection().size(1), writer.constant(packed_projection()));
    }
    return format(R"(struct Config {{
  using Element = {};
  static constexpr int channels = {}, rows = {};
  static constexpr Plane taps{{{}}}, stride{{{}}}, dilation{{{}}}, warps{{{}, {}}};
}};
static_assert(Depthwise<Config>::kStageBytes == {});

extern "C" __global__ __launch_bounds__({}) void kiln_depthwise(const __grid_constant__ Arguments arguments) {{
  Depthwise<Config>({}, {{{}}}).{}, {});
}}
)",
                  storage_name(problem_.stored_type(0)), channels_, blocking.rows, join(taps_), join(window_.strides),
                  join(window_.dilations), blocking.warps_down, blocking.warps_across, shared_bytes(blocking, false),
                  blocking.threads(), operands, sizes, call, writer.beside());
  }

  Candidate candidate(const Blocking& blocking, bool projects) const {
    std::vector<Packing> constants;
    const auto definitions = [&](Writer& writer) {
      std::string text = entry_point(writer, blocking, projects);
      constants = writer.constants();
      return text;
    };
    Candidate candidate = single_kernel(
        problem_, format("depthwise:{}{}:{}", projects ? "projection:" : "", join(blocking.tile(), "x"), blocking.rows),
        with_epilogue(problem_, channels_, 8, "kiln_depthwise", "depthwise.cuh", definitions,
                      projects ? Results::Returned : Results::Stored),
        blocking.threads(), blocks(blocking, projects) * blocking.threads(),
        static_cast<int>(shared_bytes(blocking, projects)));
    candidate.constants = std::move(constants);
    candidate.runs_sequel = projects;
    if (!projects) return candidate;
    candidate.bind = [bind = candidate.bind, sequel = problem_.sequel](const Bindings& sizes) {
      return fits_32_bits(*sequel, sizes) ? bind(sizes) : std::nullopt;
    };
    return candidate;
  }

  const Problem& problem_;
  const Node& conv_;
  Window window_;
  Integers taps_;
  int64_t channels_, chunks_;
};

}  // namespace

bool projects_depthwise(const Region& first, const Region& second) {
  const Node* product = second.anchor();
  if (product == nullptr || product->op() != Op::MatMul || product->input(1).rank() != 2 || !suits_kernel(first) ||
      !second.reductions().empty() || !has_narrow_weights(second) || first.node().output_count() != 1) {
    return false;
  }
  for (Value value = stored(second, 0);; value = value.producer().input(0)) {
    if (!value.has_one_user() || value.is_output()) return false;
    if (value.op() != Op::Reshape) break;
  }
  const Value weights = product->input(1);
  return without_reshapes(stored(second, 0)) == first.node().output() && second.operand(0).base.has_one_user() &&
         stored(second, 0).dtype() == stored(first, 0).dtype() &&
         weights.size(0) == first.anchor()->output().size(-1) && weights.size(1).constant() % 8 == 0 &&
         weights.size(1).constant() <= kWidestProjection;
}

Candidates depthwise_candidates(const Problem& problem) {
  if (problem.architecture.capability < 80 || !problem.device_symbols.empty() || !suits_kernel(problem.region) ||
      !fits_32_bits(problem.region, problem.sizes)) {
    return {};
  }
  Candidates candidates;
  const Kernels kernels(problem);
  kernels.add(candidates, false);
  if (problem.sequel != nullptr && projects_depthwise(problem.region, *problem.sequel) &&
      fits_32_bits(*problem.sequel, problem.sizes)) {
    kernels.add(candidates, true);
  }
  return candidates;
}

}  // namespace kiln::cuda
