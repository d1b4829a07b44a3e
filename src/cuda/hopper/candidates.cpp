#include "cuda/hopper/candidates.h"

#include <algorithm>
#include <numeric>

#include "base/format.h"
#include "cuda/generate/epilogue.h"
#include "cuda/generate/writer.h"
#include "cuda/hopper/launch.h"
#include "cuda/hopper/moments.h"
#include "cuda/hopper/tilings.h"
#include "cuda/hopper/weights.h"
#include "eval/movement.h"

namespace kiln::cuda {
namespace {

using hopper::Axes;
using hopper::Config;

constexpr int64_t kMostPrefetched = int64_t{8} << 20;  // Bytes. More would push activations out of the cache.
constexpr size_t kMostCandidates = 5;
constexpr double kSlowestOffered = 1.25;  // Times the best estimate.

Axes axes_of(std::span<const int64_t> values, int missing = 1) {
  std::array<int, 3> all{missing, missing, missing};
  std::ranges::copy(values, all.end() - values.size());
  return {all[0], all[1], all[2]};
}

/// The anchor in the kernel's terms. To all but wgmma, two neighbouring channels of bytes are one of 16 bits.
struct Match {
  hopper::Product product;
  DType dtype;
  int input_index, weights_index;
  Size batch, pitch, offset;
  bool counts_on_device;  ///< Whether the rows depend on data. The host then works with their bound.
  Shape spatial, before, after;
  int64_t weights_offset, depth_stride, column_stride;

  hopper::Input input_at(const Bindings& sizes) const {
    return {static_cast<int>(batch.range(sizes).high), axes_of(evaluate(spatial, sizes)),
            axes_of(evaluate(before, sizes), 0), axes_of(evaluate(after, sizes), 0), pitch.evaluate(sizes)};
  }
};

/// Fills in how a convolution slides, unless it is just a matrix product.
void match_window(const Node& conv, Match& match) {
  const Window window = Window::from(conv.attributes());
  const Integers filter = evaluate(std::span(conv.input(1).shape()).subspan(1, window.rank()));
  const auto is_zero = [](const Size& size) { return size == 0; };
  if (element_count(filter) == 1 && element_count(window.strides) == 1 && std::ranges::all_of(window.before, is_zero) &&
      std::ranges::all_of(window.after, is_zero)) {
    return;
  }
  match.product.rank = window.rank();
  match.product.filter = axes_of(filter);
  match.product.stride = axes_of(window.strides);
  match.product.dilation = axes_of(window.dilations);
  const Shape& shape = conv.input(0).shape();
  match.batch = shape.front();
  match.spatial.assign(shape.begin() + 1, shape.end() - 1);
  match.before = window.before;
  match.after = window.after;
}

std::optional<Match> match_anchor(const Problem& problem) {
  const Region& region = problem.region;
  const Node& anchor = *region.anchor();
  const Value x = anchor.input(0), w = anchor.input(1);
  const bool is_conv = anchor.op() == Op::Conv && x.rank() <= 5;
  if (!is_conv && !(anchor.op() == Op::MatMul && w.rank() == 2)) return std::nullopt;
  const DType dtype = problem.stored_type(0);
  const bool has_bytes = is_byte(dtype) && anchor.output().dtype() == DType::F32;
  const int64_t together = has_bytes ? 2 : 1;
  if (!(has_bytes || (is_narrow_float(dtype) && problem.stored_type(1) == dtype)) || !is_static(w.shape()) ||
      w.count() == 0 || region.outer(region.operand(0).base).is_constant() ||
      !region.outer(region.operand(1).base).is_constant()) {
    return std::nullopt;
  }

  const Size rows = product(std::span(x.shape()).first(x.rank() - 1));
  const int64_t columns = anchor.output().size(-1).constant(), depth = w.count().constant() / columns;
  const int64_t groups = is_conv ? anchor.attributes().integer("groups") : 1;
  const Size channels = is_conv ? w.size(-1) * groups : w.size(0);
  const std::optional<View> input = region.operand(0).reshaped({rows, x.size(-1)});
  const std::optional<View> weights = region.operand(1).reshaped(is_conv ? Shape{columns, depth} : w.shape());
  if (!input || !weights || !is_static(weights->strides) || !weights->offset.is_constant()) return std::nullopt;
  // A tensor map's address and strides are multiples of 16 bytes.
  const Size pitch = rows == 1 ? round_up(channels.constant(), 8) : input->strides[0];
  if (pitch.known_factor() % (8 * together) != 0 || input->offset.known_factor() % (8 * together) != 0)
    return std::nullopt;

  Match match{.product = {static_cast<int>(columns), static_cast<int>(channels.constant() / together)},
              .dtype = dtype,
              .input_index = region.input_index(input->base),
              .weights_index = region.input_index(weights->base),
              .batch = rows,
              .pitch = floor_divide(pitch, together),
              .offset = floor_divide(input->offset, together),
              .counts_on_device = !problem.device_symbols.empty(),
              .weights_offset = weights->offset.constant(),
              .depth_stride = weights->strides[is_conv ? 1 : 0].constant(),
              .column_stride = weights->strides[is_conv ? 0 : 1].constant()};
  match.product.groups = static_cast<int>(groups);
  if (is_conv) match_window(anchor, match);
  if (match.counts_on_device && (match.product.rank > 0 || !is_static(Shape{pitch, match.offset}))) return std::nullopt;
  return match;
}

hopper::Workload workload_of(const Problem& problem, const Match& match) {
  const Region& region = problem.region;
  hopper::Workload workload{match.product,
                            extents_of(match.product, match.input_at(problem.sizes)),
                            2,
                            0,
                            problem.architecture.multiprocessors,
                            match.counts_on_device,
                            region.has_run_sums()};
  const Size results = region.anchor()->output().count();
  for (const Node* node : region.body().nodes()) {
    if (node->op() == Op::Gelu) workload.epilogue_instructions += 9;
    if (class_of(node->op()) == OpClass::Elementwise && node->output().count() == results)
      workload.epilogue_instructions += 2;
  }
  for (const Value output : region.node().outputs()) {
    if (output.count() == results) workload.epilogue_bytes += byte_size(output.dtype());
  }
  for (int index = 0; index < std::ssize(region.node().inputs()); ++index) {
    const Value input = region.node().input(index);
    if (index != match.input_index && input.count() == results) workload.epilogue_bytes += byte_size(input.dtype());
  }
  return workload;
}

Kernel kernel_of(const Problem& problem, const Match& match, const Config& config, Results results) {
  const auto definitions = [&](Writer& writer) {
    std::string counting = writer.wait_for_sizes();
    counting += match.counts_on_device ? format("  parameters.extents.batch = {};\n", writer.print(match.batch))
                                       : format("  parameters.beside = {};\n", writer.beside());
    return format(R"(constexpr hopper::Config kConfig{};

extern "C" __global__ __launch_bounds__(kConfig.threads(), kConfig.occupancy) void hopper_product(
    const __grid_constant__ Arguments arguments, hopper::Parameters parameters,
    const __grid_constant__ hopper::TensorMap input) {{
{}  hopper::run<kConfig, {}>(input, parameters, Epilogue{{arguments}});
}}
)",
                  source_of(config), counting, storage_name(match.dtype));
  };
  const int columns = config.product.columns;
  return with_epilogue(problem, columns, std::gcd(columns, config.run()), "hopper_product", "hopper_product.cuh",
                       definitions, results);
}

Packing packing_of(const Match& match, const Config& config) {
  const hopper::Product& product = match.product;
  const Integers key{product.columns,      product.channels,   product.filter.volume(), product.groups,
                     match.weights_offset, match.depth_stride, match.column_stride};
  const auto pack = [=](const Tensor& weights) {
    Tensor packed(DType::U16, {packed_elements(config)});
    if (is_byte(match.dtype)) {
      const int64_t pairs = int64_t{match.product.channels} * match.product.filter.volume();
      const Tensor lines = strided_copy(weights, {match.product.columns, 2 * pairs},
                                        {match.column_stride, match.depth_stride}, match.weights_offset);
      pack_weights(config, {lines.data<uint16_t>(), 1, pairs}, packed.data<uint16_t>());
      return packed;
    }
    const uint16_t* first = weights.data<uint16_t>() + match.weights_offset;
    pack_weights(config, {first, match.depth_stride, match.column_stride}, packed.data<uint16_t>());
    return packed;
  };
  return {match.weights_index, format("hopper {} of {}", layout_of(config), join(key)), pack};
}

std::string family_of(const Match& match) { return is_byte(match.dtype) ? "hopper:bytes:" : "hopper:"; }

Candidate candidate_of(const Problem& problem, const Match& match, const Config& config, Results results) {
  const int multiprocessors = problem.architecture.multiprocessors;
  const auto bind = [=, region = &problem.region](const Bindings& sizes) -> std::optional<Invocation> {
    if (!fits_32_bits(*region, sizes)) return std::nullopt;
    const hopper::Input input = match.input_at(sizes);
    if (!can_fetch(config, input)) return std::nullopt;
    const hopper::Extents extents = extents_of(config.product, input);
    const int height = match.counts_on_device ? config.tile_rows : config.tile_height(extents);
    const Geometry geometry{
        {grid_size(config, extents, multiprocessors), 1, 1}, config.threads(), config.shared_bytes(), config.cluster()};
    const auto record = [=, index = match.input_index, offset = match.offset.evaluate(sizes)](Launcher& launcher) {
      const std::span<const char> upcoming = launcher.upcoming_weights();
      const hopper::Parameters parameters{.weights = static_cast<const char*>(launcher.constant(0)),
                                          .upcoming = upcoming.data(),
                                          .workspace = launcher.workspace(),
                                          .signals = launcher.signals(),
                                          .upcoming_bytes = static_cast<int>(upcoming.size()),
                                          .extents = extents,
                                          .tile_height = height,
                                          .backwards = launcher.choose_backwards()};
      launcher.launch_with(
          0, geometry, parameters,
          tensor_map_of(config, input, height, static_cast<uint16_t*>(launcher.input(index)) + offset));
    };
    return Invocation{geometry.grid[0] * config.relay_bytes(), record,
                      std::min(2 * packed_elements(config), kMostPrefetched)};
  };
  return {family_of(match) + name_of(config),
          {kernel_of(problem, match, config, results)},
          {packing_of(match, config)},
          bind,
          !match.counts_on_device && !config.balanced};
}

/// The same, gathering the moments that its sequel wants. No tile may span two images.
Candidate with_moments(const Problem& problem, const Match& match, const Config& config) {
  const Candidate product = candidate_of(problem, match, config, Results::Both);
  const auto bind = [=, parts = problem.sequel->node().output().shape()](const Bindings& sizes) {
    std::optional<Invocation> invocation = product.bind(sizes);
    if (!invocation) return invocation;
    const hopper::Extents extents = extents_of(config.product, match.input_at(sizes));
    const int64_t images = parts[0].evaluate(sizes), tiles = round_up(config.row_tiles(extents), config.multicast);
    const int64_t positions = extents.rows() / images, height = config.tile_height(extents);
    const bool is_halo = config.fetch == hopper::Fetch::Halo;
    if (images > 1 && (is_halo ? images != extents.batch : positions % height != 0)) return std::optional<Invocation>();
    const int64_t image_tiles = images == 1 ? tiles
                                : is_halo   ? config.boxes(extents.output).volume()
                                            : positions / height;
    const Geometry geometry{{ceil_divide(element_count(evaluate(parts, sizes)), int64_t{kFoldingThreads}), 1, 1},
                            kFoldingThreads};
    invocation->workspace_bytes = tiles * config.tile_moments() * int64_t{sizeof(float)};
    invocation->record = [=, multiply = invocation->record](Launcher& launcher) {
      multiply(launcher);
      launcher.launch_with(1, geometry, static_cast<int>(image_tiles * config.team_warps()));
    };
    return invocation;
  };
  return {.name = family_of(match) + "moments:" + name_of(config),
          .kernels = {product.kernels.front(), folding_kernel(problem)},
          .constants = product.constants,
          .bind = bind,
          .runs_sequel = true};
}

}  // namespace

bool suits_hopper_bytes(const Node& product, DType /*left*/) {
  // A shallower product is bound by its results. A deeper one's sums might not fit 32 bits.
  constexpr int64_t kShallowest = 64, kDeepest = 1 << 16;
  const Value weights = product.input(1);
  const bool is_conv = product.op() == Op::Conv;
  const int64_t depth = weights.count().constant() / product.output().size(-1).constant();
  return weights.size(is_conv ? -1 : 0).constant() % 16 == 0 && depth >= kShallowest && depth <= kDeepest;
}

Candidates hopper_candidates(const Problem& problem) {
  if (problem.architecture.capability != 90 || !fits_32_bits(problem.region, problem.sizes)) return {};
  const std::optional<Match> match = match_anchor(problem);
  if (!match) return {};
  const hopper::Workload workload = workload_of(problem, *match);
  if (workload.extents.rows() <= 0) return {};
  const hopper::Input input = match->input_at(problem.sizes);
  std::vector<Config> configs = list_tilings(workload);
  std::erase_if(configs, [&](const Config& config) { return !can_fetch(config, input); });

  Candidates candidates;
  for (const Config& config : std::span(configs).first(std::min(configs.size(), kMostCandidates))) {
    if (estimate_cycles(config, workload) > kSlowestOffered * estimate_cycles(configs.front(), workload)) break;
    candidates.push_back(candidate_of(problem, *match, config, Results::Stored));
  }
  if (problem.sequel == nullptr || !sums_moments(problem.region, *problem.sequel)) return candidates;
  std::erase_if(configs, [](const Config& config) { return config.split > 1 || config.balanced; });
  for (const Config& config : std::span(configs).first(std::min<size_t>(configs.size(), 2))) {
    candidates.push_back(with_moments(problem, *match, config));
  }
  return candidates;
}

}  // namespace kiln::cuda
