#include "compiler/graph_def_conversion.h"

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "base/error.h"
#include "compiler/engine.h"
#include "compiler/formats.h"
#include "compiler/precision_plan.h"
#include "compiler/profiles.h"
#include "import/tensorflow/rewrite.h"
#include "passes/pipeline.h"

namespace kiln {
namespace {

using tensorflow::Partition;
using tensorflow::Segment;

std::string_view setting(const char* name) {
  const char* const value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::set<std::string, std::less<>> listed_setting(const char* name) {
  constexpr std::string_view kSeparators = ", ";
  const std::string_view text = setting(name);
  std::set<std::string, std::less<>> items;
  for (size_t start = 0; (start = text.find_first_not_of(kSeparators, start)) < text.size();) {
    start += items.emplace(text.substr(start, text.find_first_of(kSeparators, start) - start)).first->size();
  }
  return items;
}

std::optional<int64_t> number_in(std::string_view text) {
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

size_t most_engines() {
  const std::string_view text = setting("TF_TRT_MAX_ALLOWED_ENGINES");
  const std::optional<int64_t> number = text.empty() ? 20 : number_in(text);
  if (!number) fail("TF_TRT_MAX_ALLOWED_ENGINES must be a number, not \"{}\"", text);
  return std::max<int64_t>(*number, 0);
}

/// In double quotes, with `escape` before each quote and each `escape`.
std::string in_quotes(std::string_view text, char escape) {
  std::string result = "\"";
  for (const char c : text) result += c == '"' || c == escape ? std::string{escape, c} : std::string{c};
  return result + '"';
}

void write_text(std::string_view path, std::string_view text) { write_file(std::string(path), {&text, 1}); }

void report(const GraphDefConversion& conversion, const Log& log) {
  std::map<std::pair<std::string, std::string>, size_t> counts;
  size_t left_out = 0;
  for (const auto& node : conversion.nodes) {
    if (node.engine) continue;
    ++counts[{node.op, node.reason}];
    ++left_out;
  }
  std::string summary = format("{} of {} ops went into {} engine(s)", conversion.nodes.size() - left_out,
                               conversion.nodes.size(), conversion.engines.size());
  std::string table = "op,reason,count\n";
  const std::string_view detail = setting("TF_TRT_SHOW_DETAILED_REPORT");
  const bool is_detailed = number_in(detail).value_or(0) >= 1;
  const auto cell = [](const std::string& text) {  // A spreadsheet would take some first characters for a formula.
    return in_quotes((text.find_first_of("=+-@") == 0 ? "'" : "") + text, '"');
  };
  for (const auto& [kind, count] : counts) {
    if (is_detailed) summary += format("\n  {} x {}: {}", count, kind.first, kind.second);
    table += format("{},{},{}\n", cell(kind.first), cell(kind.second), count);
  }
  log(is_detailed || conversion.engines.empty() ? Severity::Warning : Severity::Info, summary);
  if (!detail.empty() && !number_in(detail)) write_text(detail, table);
}

/// Each engine is one box, and constants are left out.
std::string to_graphviz(const Partition& partition) {
  const auto& nodes = partition.topology().nodes;
  const auto name = [&](size_t node) {
    const std::optional<size_t> owner = partition.segment_of(node);
    return in_quotes(owner ? partition.segments()[*owner].name : nodes[node]->name, '\\');
  };
  std::set<std::string> lines;
  for (size_t node = 0; node < nodes.size(); ++node) {
    if (partition.is_constant(node)) continue;
    const std::string tip = in_quotes(format("{}: {}", nodes[node]->op, partition.reason(node)), '\\');
    lines.insert(name(node) +
                 (partition.segment_of(node) ? " [shape=box, style=filled]" : format(" [tooltip={}]", tip)));
    for (const tensorflow::Wire input : nodes[node].inputs) {
      if (!partition.is_constant(input.node) && name(input.node) != name(node))
        lines.insert(name(input.node) + " -> " + name(node));
    }
  }
  return format("digraph {{\n  {}\n}}\n", join(lines, "\n  "));
}

/// The profiles of the whole graph, if they cover the engine's inputs.
std::vector<Profile> profiles_for(const std::vector<std::string>& inputs, std::vector<Profile> profiles) {
  for (Profile& profile : profiles) {
    std::erase_if(profile, [&](const auto& entry) { return !std::ranges::contains(inputs, entry.first); });
  }
  std::erase_if(profiles, [&](const Profile& profile) { return profile.size() < inputs.size(); });
  return profiles;
}

}  // namespace

GraphDefConversion convert_graph_def(std::string_view graph_def, tensorflow::PartitionOptions partition_options,
                                     const std::string& folder, bool has_fallback, const EngineOptions& options) {
  std::vector<Profile> profiles = options.profiles;
  std::ranges::copy(profiles_of(options.samples, options.strategy), std::back_inserter(profiles));
  partition_options.ranks = ranks_in(profiles);
  partition_options.segmenter.denied_ops.merge(listed_setting("TF_TRT_OP_DENYLIST"));
  if (partition_options.segmenter.most_segments == 0) partition_options.segmenter.most_segments = most_engines();
  const Partition partition(graph_def, partition_options);

  has_fallback &= !listed_setting("TF_TRT_EXPERIMENTAL_FEATURES").contains("remove_native_segments");
  const tensorflow::EngineSettings settings{std::filesystem::absolute(folder), options.device, options.threads,
                                            has_fallback};
  std::filesystem::create_directories(settings.folder);
  GraphDefConversion conversion{rewrite(graph_def, partition, settings)};
  const tensorflow::Topology& topology = partition.topology();
  for (const Segment& segment : partition.segments()) {
    auto& engine = conversion.engines.emplace_back(GraphDefConversion::Engine{segment.name, settings.path_of(segment)});
    for (const tensorflow::Wire input : segment.inputs) engine.inputs.push_back(topology.name(input));
    canonicalize(*segment.graph);
    EngineFile file = EngineFile::from_graph(*segment.graph);
    file.precision = options.precision.value_or(Precision::FP32);
    const bool has_ranges = std::ranges::contains(segment.graph->nodes(), Op::Dequantize, &Node::op);
    if (is_quantized(file.precision) && !has_ranges) file.precision = Precision::FP16;  // Until it is calibrated.
    file.profiles = profiles_for(engine.inputs, profiles);
    file.options[Engine::kUnbuilt] = "1";
    file.write(engine.path);
  }
  for (size_t node = 0; node < topology.nodes.size(); ++node) {
    if (!partition.does_work(node)) continue;
    conversion.nodes.push_back({std::string(topology.nodes[node]->name), std::string(topology.nodes[node]->op),
                                partition.segment_of(node), partition.reason(node)});
  }
  report(conversion, options.log);
  if (const std::string_view path = setting("TF_TRT_EXPORT_GRAPH_VIZ_PATH"); !path.empty())
    write_text(path, to_graphviz(partition));
  return conversion;
}

}  // namespace kiln
