#include "compiler/report.h"

#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "ir/region.h"

namespace kiln {
namespace {

using Json = nlohmann::ordered_json;
using OriginKey = std::pair<std::string, std::string>;

OriginKey key_of(const Node& node) { return {node.origin().name, node.origin().op}; }

bool is_from_a_node(const Node& node) {
  return node.op() != Op::Input && node.op() != Op::Weight && !node.origin().op.empty();
}

/// A Reshape between steps shares its operand's memory.
Value stored(Value value) { return value.op() == Op::Reshape ? stored(value.producer().input(0)) : value; }

/// The type that a product multiplies in, or else the narrowest float that the step touches.
DType working_type(const Node& step) {
  if (step.op() == Op::Fused) {
    if (const Region region(step); region.anchor() != nullptr && region.operations() != Size(0))
      return region.outer(region.operand(0).base).dtype();
  }
  for (const Values& values : {step.outputs(), step.inputs()}) {
    const auto narrow = std::ranges::find_if(values, [](Value value) { return is_narrow_float(value.dtype()); });
    if (narrow != values.end()) return narrow->dtype();
  }
  return step.output().dtype();
}

std::optional<Precision> arithmetic_of(DType dtype, bool multiplies, Precision precision) {
  switch (dtype) {
    case DType::F32: return multiplies && precision == Precision::TF32 ? precision : Precision::FP32;
    case DType::F16: return Precision::FP16;
    case DType::BF16: return Precision::BF16;
    case DType::F8: return Precision::FP8;
    case DType::I8:
    case DType::U8: return Precision::INT8;
    default: return std::nullopt;
  }
}

class Reporter {
 public:
  Reporter(const Variant& variant, const Request& request)
      : variant_(variant),
        steps_(variant.steps()),
        costs_(variant.profile(request)),
        sizes_(variant.make_runner()->prepare(request).sizes) {
    for (const StepDescription& step : steps_) numbers_.emplace(step.node, numbers_.size());
    for (const StepDescription& step : steps_) note_reads(*step.node);
  }

  Json steps() {
    const Integers live = live_bytes();
    Json list = Json::array();
    for (size_t number = 0; number < steps_.size(); ++number) {
      list.push_back(describe(number));
      list.back()["live_bytes"] = live[number];
    }
    return list;
  }

  /// The model's nodes that no step was made from. It follows `steps`.
  Json left_out(const Graph& source) {
    std::map<OriginKey, std::vector<const Node*>> parts;
    std::vector<OriginKey> order;
    for (const Node* node : source.nodes()) {
      if (!is_from_a_node(*node) || placed_.contains(key_of(*node))) continue;
      if (!parts.contains(key_of(*node))) order.push_back(key_of(*node));
      parts[key_of(*node)].push_back(node);
    }
    Json list = Json::array();
    for (const OriginKey& key : order) {
      list.push_back({{"name", key.first}, {"op", key.second}, {"reason", why_left_out(parts[key])}});
    }
    return list;
  }

  Json limits() const {
    Json operations = Json::object();
    for (const auto& [arithmetic, limits] : limits_) operations[to_string(arithmetic)] = limits.operations;
    return {{"bytes_per_second", limits_.empty() ? 0 : limits_.begin()->second.bytes},
            {"operations_per_second", operations}};
  }

 private:
  static const char* why_left_out(const std::vector<const Node*>& parts) {
    const auto all = [&](auto test) { return std::ranges::all_of(parts, test); };
    const auto is_constant = [](const Node* node) { return node->output().is_constant(); };
    const auto is_source = [&](const Node* node) {
      return is_constant(node) || class_of(node->op()) == OpClass::Source;
    };
    if (all(is_constant)) return "constant";
    if (all(is_source)) return "sizes";
    if (all([&](const Node* node) { return is_source(node) || class_of(node->op()) == OpClass::Movement; }))
      return "view";
    return "merged";
  }

  /// The most that a size can be in this run, or -1 if only the run can tell.
  int64_t largest(const Size& size) const {
    const int64_t high = size.range(sizes_).high;
    return high < int64_t{1} << 48 ? high : -1;
  }

  int64_t bytes_of(Value value) const {
    return std::max<int64_t>(largest(value.count()), 0) * byte_size(value.dtype());
  }

  std::string type_of(Value value) const {
    std::vector<std::string> sizes;
    for (const Size& size : value.shape()) sizes.push_back(largest(size) < 0 ? "?" : std::to_string(largest(size)));
    return format("{}[{}]", value.dtype(), join(sizes, ", "));
  }

  void note_reads(const Node& step) {
    for (const Value input : step.inputs()) last_reader_[stored(input)] = numbers_.at(&step);
  }

  /// For each step, the temporaries that exist while it runs.
  Integers live_bytes() const {
    Integers live(steps_.size());
    for (const auto& [value, last] : last_reader_) {
      const auto first = numbers_.find(&value.producer());
      const auto is_result = [&, value = value](Value output) { return stored(output) == value; };
      if (first == numbers_.end() || std::ranges::any_of(value.graph().output_values(), is_result)) continue;
      for (size_t number = first->second; number <= last; ++number) live[number] += bytes_of(value);
    }
    return live;
  }

  const DeviceLimits& limits_at(Precision arithmetic) {
    const Facilities& facilities = variant_.facilities();
    if (!limits_.contains(arithmetic))
      limits_[arithmetic] = facilities.backend->limits(arithmetic, facilities.options.threads);
    return limits_.at(arithmetic);
  }

  Json describe(size_t number) {
    const Node& node = *steps_[number].node;
    const auto [milliseconds, bytes, operations] = costs_[number];
    const DType dtype = working_type(node);
    const std::optional<Precision> arithmetic = arithmetic_of(dtype, operations > 0, variant_.file().precision);
    const DeviceLimits& limits = limits_at(operations > 0 && arithmetic ? *arithmetic : Precision::FP32);
    const auto floor = [](int64_t amount, double rate) {
      return rate > 0 ? 1e3 * static_cast<double>(amount) / rate : 0;
    };
    Json step{{"summary", node.op() == Op::Fused ? Region(node).summary() : to_string(node.op())},
              {"method", steps_[number].method},
              {"origin", node.origin().name},
              {"result", type_of(node.output())},
              {"precision", precision_of(node, variant_.file().precision)},
              {"ms", milliseconds},
              {"bytes", bytes},
              {"operations", operations},
              {"memory_floor_ms", floor(bytes, limits.bytes)},
              {"arithmetic_floor_ms", floor(operations, limits.operations)},
              {"nodes", sources_of(node)}};
    add_edges(node, step);
    return step;
  }

  Json sources_of(const Node& step) {
    std::vector<const Node*> parts;
    if (step.op() == Op::Fused) std::ranges::copy(step.body()->nodes(), std::back_inserter(parts));
    parts.push_back(&step);
    std::set<OriginKey> seen;
    Json list = Json::array();
    for (const Node* part : parts) {
      if (!is_from_a_node(*part) || class_of(part->op()) == OpClass::Source || !seen.insert(key_of(*part)).second)
        continue;
      placed_.insert(key_of(*part));
      list.push_back({{"name", part->origin().name}, {"op", part->origin().op}});
    }
    return list;
  }

  void add_edges(const Node& node, Json& step) const {
    std::set<size_t> earlier;
    std::set<std::string> inputs;
    std::vector<std::string> outputs;
    int64_t weight_bytes = 0;
    for (const Value input : node.inputs()) {
      const Node& producer = stored(input).producer();
      if (input.is_constant()) weight_bytes += bytes_of(input);
      if (numbers_.contains(&producer)) earlier.insert(numbers_.at(&producer));
      // The inputs of a stage or of a loop's body have no names.
      if (producer.op() == Op::Input && !producer.attributes().text("name").empty())
        inputs.insert(producer.attributes().text("name"));
    }
    for (const auto& [name, value] : node.graph().outputs()) {
      if (&stored(value).producer() == &node && !name.empty()) outputs.push_back(name);
    }
    step.update({{"reads", earlier}, {"inputs", inputs}, {"outputs", outputs}, {"weight_bytes", weight_bytes}});
  }

  const Variant& variant_;
  std::vector<StepDescription> steps_;
  std::vector<StepCost> costs_;
  Bindings sizes_;
  std::unordered_map<Value, size_t> last_reader_;
  std::map<const Node*, size_t> numbers_;
  std::set<OriginKey> placed_;
  std::map<Precision, DeviceLimits> limits_;
};

}  // namespace

std::string precision_of(const Node& step, Precision engine) {
  const DType dtype = working_type(step);
  const bool multiplies = step.op() == Op::Fused && Region(step).operations() != Size(0);
  // A recurrence multiplies in f32 however its operands are stored.
  if (multiplies && Region(step).anchor()->op() == Op::Recur) return to_string(Precision::FP32);
  const std::optional<Precision> arithmetic = arithmetic_of(dtype, multiplies, engine);
  return arithmetic ? to_string(*arithmetic) : to_string(dtype);
}

std::string report(const Variant& variant, const Request& request, const Graph& source) {
  Reporter reporter(variant, request);
  Json json{{"device_name", variant.facilities().backend->describe().at(0).second},
            {"working_bytes", variant.working_bytes(request)},
            {"steps", reporter.steps()}};
  json["limits"] = reporter.limits();
  json["left_out"] = reporter.left_out(source);
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace kiln
