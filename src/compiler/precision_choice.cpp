#include "compiler/precision_choice.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/file.h"
#include "compiler/calibration.h"
#include "compiler/precision_plan.h"
#include "compiler/precision_search.h"
#include "compiler/profiles.h"

namespace kiln {
namespace {

/// The shapes of streamed samples join those that the profiles were made of.
std::string calibrate(EngineFile& file, const Facilities& facilities) {
  const EngineOptions& options = facilities.options;
  EngineFile lenient = file;
  lenient.options.erase("strict");
  Calibrator calibrator(lenient, facilities);
  std::vector<Sample> shapes;
  const auto observe = [&](const Sample& sample) {
    options.log(Severity::Progress, format("calibrating on sample {}", shapes.size() + 1));
    calibrator.observe(sample);
    for (Sample& bare = shapes.emplace_back(); const auto& [name, tensor] : sample)
      bare[name] = {tensor.dtype(), tensor.shape(), nullptr};
  };
  std::ranges::for_each(options.samples, observe);
  while (const std::optional<Sample> sample = options.next_sample ? options.next_sample() : std::nullopt)
    observe(*sample);
  if (shapes.empty()) fail("there are no samples to calibrate on");
  if (shapes.size() > options.samples.size()) {
    if (!options.samples.empty())
      file.profiles.resize(file.profiles.size() - profiles_of(options.samples, options.strategy).size());
    std::ranges::copy(profiles_of(shapes, options.strategy), std::back_inserter(file.profiles));
  }
  return to_json(calibrator.table());
}

std::string read_table(const std::string& path) {
  const MappedFile file(path);
  try {
    if (file.contents().starts_with("\xff\xfe") || file.contents().starts_with("\xfe\xff"))
      fail("it is UTF-16. Save it as UTF-8");
    return to_json(parse_table(file.contents()));
  } catch (const Failure& failure) {
    fail("the calibration table {} cannot be used: {}", path, failure.what());
  }
}

void settle_quantized(EngineFile& file, const Facilities& facilities) {
  const EngineOptions& options = facilities.options;
  const Backend& backend = *facilities.backend;
  const Precision base = base_precision(file.precision, backend);
  const bool has_kernels = has_kernels_for(file.precision, backend);
  if (!has_kernels && options.precision == Precision::FP8)
    fail("fp8 needs a GPU of compute capability 9.0, which {} is not. Use int8 or {}", backend.describe().at(0).second,
         base);

  PrecisionPlan plan = PrecisionPlan::of(file);
  const std::unique_ptr<Graph> graph = file.graph();
  const std::vector<Site> sites = find_sites(*graph);
  const auto has_elements = [](const Sample& sample) {
    return std::ranges::any_of(sample, [](const auto& input) { return input.second.data() != nullptr; });
  };
  // An engine file that is only loaded keeps its table, whatever samples come as hints of shapes.
  const bool calibrates = (options.precision || !options.calibration.empty() || plan.calibration.empty()) &&
                          (options.next_sample || std::ranges::any_of(options.samples, has_elements));
  const bool came_quantized = std::ranges::contains(graph->nodes(), Op::Dequantize, &Node::op);
  if (calibrates) {
    plan.calibration = calibrate(file, facilities);
    if (!options.calibration_table.empty())
      write_file(options.calibration_table, std::array{std::string_view(plan.calibration)});
  } else if (!options.calibration_table.empty()) {
    plan.calibration = read_table(options.calibration_table);
  } else if (plan.calibration.empty() && !came_quantized) {
    fail("{} needs samples to calibrate on, or a calibration table, unless the model is quantised already",
         file.precision);
  }
  plan.store(file);

  const Target target = backend.target(base);
  const auto gains = [&](const Site& site) {
    return !quantizable_products(site, file.precision == Precision::FP8, target).empty();
  };
  if (!has_kernels || (!came_quantized && std::ranges::none_of(sites, gains))) {
    options.log(Severity::Warning, format("on {}, none of this model's products is faster in {}, so it runs as {}",
                                          backend.describe().at(0).second, file.precision, base));
  }
}

}  // namespace

EngineFile settle_precision(EngineFile file, const Facilities& facilities) {
  const EngineOptions& options = facilities.options;
  if (options.precision) file = at_precision(std::move(file), *options.precision);
  if (!options.keep_fp32.empty()) {
    PrecisionPlan plan = PrecisionPlan::of(file);
    plan.pins = options.keep_fp32;
    plan.store(file);
  }
  if (options.tolerance != 0 && file.precision != Precision::Auto)
    fail("tolerance is for the precision \"auto\", not {}", file.precision);
  if (!(options.tolerance >= 0 && std::isfinite(options.tolerance)))
    fail("tolerance is {}. Use a positive number", options.tolerance);
  if (!is_quantized(file.precision) && !options.calibration_table.empty())
    fail("a calibration table is for int8 or fp8, not {}", file.precision);
  [[maybe_unused]] const RangeMethod checked(options.calibration);

  if (file.precision == Precision::Auto) return search_precision(file, facilities);
  if (is_quantized(file.precision)) settle_quantized(file, facilities);
  return file;
}

}  // namespace kiln
