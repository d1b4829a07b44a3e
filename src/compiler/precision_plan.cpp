#include "compiler/precision_plan.h"

#include <fnmatch.h>

#include <algorithm>

#include "compiler/calibration.h"
#include "ops/builder.h"
#include "passes/canonical.h"
#include "passes/quantized.h"

namespace kiln {
namespace {

constexpr std::string_view kEndOfEntry{"\0", 1};

std::vector<std::string> split(std::string_view text, std::string_view separator) {
  std::vector<std::string> parts;
  for (size_t begin = 0, end = 0; !text.empty() && end != std::string_view::npos; begin = end + separator.size()) {
    end = text.find(separator, begin);
    parts.emplace_back(text.substr(begin, end - begin));
  }
  return parts;
}

bool matches(std::string pin, const Origin& origin) {
  if (pin.starts_with('?')) pin.erase(0, 1);
  const auto fits = [&](const std::string& name) { return name == pin || fnmatch(pin.c_str(), name.c_str(), 0) == 0; };
  if (!pin.starts_with("op:")) return std::ranges::any_of(split(origin.name, kBetweenMergedNames), fits);
  pin.erase(0, 3);
  return fits(origin.op);
}

bool any_matches(const Graph& graph, const std::string& pin) {
  return std::ranges::any_of(graph.nodes(), [&](const Node* node) {
    const auto matches_inside = [&](const std::shared_ptr<const Graph>& body) { return any_matches(*body, pin); };
    return matches(pin, node->origin()) || std::ranges::any_of(node->subgraphs(), matches_inside);
  });
}

}  // namespace

Precision base_precision(Precision precision, const Backend& backend) {
  return !is_quantized(precision) ? precision : backend.device() == kHost ? Precision::FP32 : Precision::FP16;
}

bool has_kernels_for(Precision precision, const Backend& backend) {
  Graph graph;
  const Shape square{1024, 1024};
  const Value large = matmul(graph.add_input("x", {DType::F32, square}), expand(scalar(graph, 1, DType::F32), square));
  return takes_bytes(large.producer(), precision == Precision::FP8 ? DType::F8 : DType::U8,
                     backend.target(base_precision(precision, backend)));
}

PrecisionPlan PrecisionPlan::of(const EngineFile& file) {
  const auto option = [&](const char* name) { return file.options.contains(name) ? file.options.at(name) : ""; };
  return {split(option("keep_fp32"), kEndOfEntry), split(option("kept_wide"), kEndOfEntry), option("calibration"),
          option("precision_report"), option("tolerance")};
}

void PrecisionPlan::store(EngineFile& file) const {
  const auto set = [&](const char* name, const std::string& value) {
    file.options.erase(name);
    if (!value.empty()) file.options[name] = value;
  };
  set("keep_fp32", join(pins, kEndOfEntry));
  set("kept_wide", join(exceptions, kEndOfEntry));
  set("calibration", calibration);
  set("precision_report", report);
  set("tolerance", tolerance);
}

EngineFile at_precision(EngineFile file, Precision precision) {
  const PrecisionPlan plan = PrecisionPlan::of(file);
  PrecisionPlan{.pins = plan.pins, .calibration = plan.calibration}.store(file);
  file.precision = precision;
  return file;
}

void check_pins(const Graph& graph, std::span<const std::string> pins) {
  for (const std::string& pin : pins) {
    if (pin.starts_with('?') || any_matches(graph, pin)) continue;
    fail("keep_fp32 has \"{}\", which matches no node. Give a node's name, a pattern with *, or \"op:\" and an op",
         pin);
  }
}

Target planned_target(const EngineFile& file, const Backend& backend) {
  const PrecisionPlan plan = PrecisionPlan::of(file);
  Target target = backend.target(base_precision(file.precision, backend));
  const std::vector<std::string> names = is_quantized(file.precision) ? std::vector<std::string>() : plan.exceptions;
  if (!plan.pins.empty() || !names.empty()) {
    target.keeps_wide = [pins = plan.pins, names](const Node& node) {
      return std::ranges::contains(names, node.origin().name) ||
             std::ranges::any_of(pins, [&](const std::string& pin) { return matches(pin, node.origin()); });
    };
  }
  return target;
}

void quantize_as_planned(Graph& graph, const EngineFile& file, const Backend& backend) {
  const PrecisionPlan plan = PrecisionPlan::of(file);
  if (!is_quantized(file.precision) || plan.calibration.empty()) return;
  CalibrationTable table = parse_table(plan.calibration);
  for (const std::string& key : plan.exceptions) table.erase(key);
  quantize_sites(graph, table, file.precision == Precision::FP8, planned_target(file, backend));
}

}  // namespace kiln
