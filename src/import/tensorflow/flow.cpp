#include "import/tensorflow/flow.h"

#include <algorithm>
#include <charconv>
#include <set>

#include "base/error.h"
#include "import/protobuf.h"

namespace kiln::tensorflow {
namespace {

constexpr int kDeepestCall = 100;
constexpr size_t kMostCalls = 100'000;

bool is_call(std::string_view op) { return op == "PartitionedCall" || op == "StatefulPartitionedCall"; }

bool is_identity(std::string_view op) {
  static const std::set<std::string_view> kOps{
      "Identity",     "IdentityN",       "Snapshot",      "RefIdentity",    "_CopyFromHostToGpu",    "EnsureShape",
      "StopGradient", "PreventGradient", "CheckNumerics", "ReadVariableOp", "PlaceholderWithDefault"};
  return kOps.contains(op);
}

bool is_writer(std::string_view op) {
  if (op.starts_with("Resource")) return !op.starts_with("ResourceGather");
  return op.starts_with("Assign") || op.starts_with("Apply") || op.starts_with("SparseApply") ||
         (op.starts_with("Scatter") && op != "ScatterNd") || op == "StridedSliceAssign" || op == "CountUpTo";
}

/// Functions name a result by its group and its place there. In the ops that we import, these groups are not the first.
size_t group_start(std::string_view group) {
  if (group.starts_with("reserve_space")) return 3;
  if (group == "batch_variance") return 2;
  return group == "batch_mean" || group == "output_true" || group == "value_index" ? 1 : 0;
}

Site site_in(const Frame& frame, std::string_view name) {
  const auto found = frame.body.positions.find(name);
  if (found == frame.body.positions.end()) fail("there is no node \"{}\"", name);
  return {&frame, &frame.body.nodes[found->second]};
}

}  // namespace

Origin Site::origin() const { return {frame->prefix + std::string(node->name), std::string(node->op)}; }

// The main graph writes "node" or "node:1". A function writes "argument" or "node:group:1".
Edge Flow::resolve(const Frame& frame, std::string_view name) {
  const size_t first = name.find(':'), last = name.rfind(':');
  const Names& arguments = frame.body.arguments;
  if (const auto argument = std::ranges::find(arguments, name); argument != arguments.end()) {
    const NodeDef& call = *frame.call.node;
    const size_t position = argument - arguments.begin() + (is_if(call.op) ? 1 : 0);
    if (position >= call.inputs.size()) fail("the call of its function has too few inputs");
    return resolve(*frame.call.frame, call.inputs[position]);
  }
  Edge edge{site_in(frame, name.substr(0, first))};
  if (first == std::string_view::npos) return edge;
  const auto [end, error] = std::from_chars(name.begin() + last + 1, name.end(), edge.index);
  if (error != std::errc() || end != name.end()) fail("\"{}\" is not the name of a tensor", name);
  if (first != last) edge.index += group_start(name.substr(first + 1, last - first - 1));
  return edge;
}

Edge Flow::input(Site site, size_t index) const {
  if (index >= site.node->inputs.size()) fail("input {} is missing", index);
  return resolve(*site.frame, site.node->inputs[index]);
}

Site Flow::control(Site site, size_t index) const { return resolve(*site.frame, site.node->controls.at(index)).site; }

const Frame& Flow::enter(Site call, std::string_view attribute) {
  if (const auto known = frames_.find({call, attribute}); known != frames_.end()) return known->second;
  const std::string_view name =
      protobuf::find_field(call.node->field(attribute, kFunction).value_or(""), 1).value_or("");
  const auto function = model_.functions.find(name);
  if (function == model_.functions.end()) fail("the function \"{}\" is missing", name);
  if (call.frame->depth == kDeepestCall) fail("a function calls itself, or calls nest over {} deep", kDeepestCall);
  if (frames_.size() == kMostCalls) fail("there are more than {} calls of functions", kMostCalls);
  // The calls that wrap every signature would only lengthen every name.
  const bool is_wrapper = call.node->name == call.node->op || call.frame == &main_;
  const Frame frame{function->second, call,
                    is_wrapper && is_call(call.node->op) ? call.frame->prefix : call.origin().name + "/",
                    call.frame->depth + 1};
  return frames_.emplace(std::pair(call, attribute), frame).first->second;
}

Edge Flow::result_of(Edge call, std::string_view attribute) {
  const Frame& frame = enter(call.site, attribute);
  if (call.index >= frame.body.results.size()) fail("its function has no result {}", call.index);
  return resolve(frame, frame.body.results[call.index]);
}

std::optional<Edge> Flow::passed_on(Edge edge) {
  if (is_call(edge.op())) return result_of(edge, "f");
  return is_identity(edge.op()) ? std::optional(input(edge.site, edge.index)) : std::nullopt;
}

Edge Flow::source(Edge edge) {
  for (std::set<Edge> seen; seen.insert(edge).second;) edge = passed_on(edge).value_or(edge);
  return edge;
}

// A node of the main graph runs if a root depends on it. Every node of a function that is called may run.
std::vector<Site> Flow::writers(const Names& roots) {
  std::vector<Site> sites;
  std::set<Site> seen;
  const auto visit = [&](Site site) {
    if (seen.insert(site).second) sites.push_back(site);
  };
  for (const std::string_view root : roots) visit(find(root).site);
  for (size_t next = 0; next < sites.size(); ++next) {
    const Site site = sites[next];
    if (site.frame == &main_) {
      for (size_t index = 0; index < site.node->inputs.size(); ++index) visit(input(site, index).site);
      for (size_t index = 0; index < site.node->controls.size(); ++index) visit(control(site, index));
    }
    for (const std::string_view attribute : {"f", "then_branch", "else_branch", "cond", "body"}) {
      if (!site.node->field(attribute, kFunction)) continue;
      const Frame& frame = enter(site, attribute);
      for (const NodeDef& node : frame.body.nodes) visit({&frame, &node});
    }
  }
  std::erase_if(sites, [](Site site) { return !is_writer(site.node->op); });
  return sites;
}

}  // namespace kiln::tensorflow
