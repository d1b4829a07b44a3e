#include "import/tensorflow/flow.h"

#include <algorithm>
#include <charconv>
#include <set>

#include "base/error.h"
#include "base/limits.h"

namespace kiln::tensorflow {
namespace {

constexpr int kDeepestCall = 100;
constexpr size_t kMostCalls = 100'000;

const NodeDef kArgument{.name = "argument", .op = "_Arg"};

/// Functions name a result by its group and its place there. In the ops that we import, these groups are not the first.
size_t group_start(std::string_view op, std::string_view group) {
  static const std::map<std::pair<std::string_view, std::string_view>, size_t> kStarts{
      {{"Switch", "output_true"}, 1},
      {{"Merge", "value_index"}, 1},
      {{"FusedBatchNorm", "batch_mean"}, 1},
      {{"FusedBatchNorm", "batch_variance"}, 2},
      {{"FusedBatchNorm", "reserve_space_1"}, 3},
      {{"FusedBatchNorm", "reserve_space_2"}, 4},
      {{"FusedBatchNorm", "reserve_space_3"}, 5},
      {{"TensorListConcat", "lengths"}, 1},
      {{"TensorListPopBack", "tensor"}, 1},
      {{"TopK", "indices"}, 1},
      {{"Unique", "idx"}, 1},
      {{"UniqueWithCounts", "idx"}, 1},
      {{"UniqueWithCounts", "count"}, 2},
      {{"NonMaxSuppressionV4", "valid_outputs"}, 1},
      {{"NonMaxSuppressionV5", "selected_scores"}, 1},
      {{"NonMaxSuppressionV5", "valid_outputs"}, 2},
      {{"CombinedNonMaxSuppression", "nmsed_scores"}, 1},
      {{"CombinedNonMaxSuppression", "nmsed_classes"}, 2},
      {{"CombinedNonMaxSuppression", "valid_detections"}, 3}};
  if (op.starts_with("Ref")) op.remove_prefix(3);
  if (op.ends_with("V2") || op.ends_with("V3")) op.remove_suffix(2);
  const auto found = kStarts.find({op, group});
  return found == kStarts.end() ? 0 : found->second;
}

Site site_in(const Frame& frame, std::string_view name) {
  const auto found = frame.body.positions.find(name);
  if (found == frame.body.positions.end()) fail("there is no node \"{}\"", name);
  return {&frame, &frame.body.nodes[found->second]};
}

}  // namespace

bool is_identity(std::string_view op) {
  static const std::set<std::string_view> kOps{
      "Identity",     "IdentityN",       "Snapshot",      "RefIdentity",    "_CopyFromHostToGpu",    "EnsureShape",
      "StopGradient", "PreventGradient", "CheckNumerics", "ReadVariableOp", "PlaceholderWithDefault"};
  return kOps.contains(op);
}

bool is_writer(std::string_view op) {
  if (op.starts_with("Resource")) return !op.starts_with("ResourceGather");
  return op.starts_with("Assign") || op.starts_with("Apply") || op.starts_with("SparseApply") ||
         (op.starts_with("Scatter") && op != "ScatterNd") || op.starts_with("Rng") ||
         (op.starts_with("Stateful") && !is_call(op)) || op == "StridedSliceAssign" || op == "CountUpTo";
}

Origin Site::origin() const { return {frame->prefix + std::string(node->name), std::string(node->op)}; }

// The main graph writes "node" or "node:1". A function writes "argument" or "node:group:1".
Edge Flow::resolve(const Frame& frame, std::string_view name) {
  const size_t first = name.find(':'), last = name.rfind(':');
  const Names& arguments = frame.body.arguments;
  if (const auto argument = std::ranges::find(arguments, name); argument != arguments.end()) {
    const NodeDef& call = *frame.call.node;
    const size_t position = argument - arguments.begin() + (is_if(call.op) || is_case(call.op) ? 1 : 0);
    if (position >= call.inputs.size()) fail("the call of its function has too few inputs");
    return is_while(call.op) ? Flow::argument(frame, position) : resolve(*frame.call.frame, call.inputs[position]);
  }
  Edge edge{site_in(frame, name.substr(0, first))};
  if (first == std::string_view::npos) return edge;
  const auto [end, error] = std::from_chars(name.begin() + last + 1, name.end(), edge.index);
  if (error != std::errc() || end != name.end()) fail("\"{}\" is not the name of a tensor", name);
  if (first != last) edge.index += group_start(edge.op(), name.substr(first + 1, last - first - 1));
  return edge;
}

Edge Flow::input(Site site, size_t index) const {
  if (index >= site.node->inputs.size()) fail("input {} is missing", index);
  return resolve(*site.frame, site.node->inputs[index]);
}

Site Flow::control(Site site, size_t index) const { return resolve(*site.frame, site.node->controls.at(index)).site; }

const Frame& Flow::enter(Site call, std::string_view attribute, size_t position) {
  if (const auto known = frames_.find({call, attribute, position}); known != frames_.end()) return known->second;
  const Names names = call.node->functions(attribute);
  const std::string_view name = position < names.size() ? names[position] : "";
  const auto function = model_.functions.find(name);
  if (function == model_.functions.end()) fail("the function \"{}\" is missing", name);
  if (call.frame->depth == kDeepestCall) fail("a function calls itself, or calls nest over {} deep", kDeepestCall);
  if (frames_.size() == kMostCalls) fail("there are more than {} calls of functions", kMostCalls);
  // The calls that wrap every signature would only lengthen every name.
  const bool is_wrapper = call.node->name == call.node->op || call.frame == &main_;
  const Frame frame{function->second, call,
                    is_wrapper && is_call(call.node->op) ? call.frame->prefix : call.origin().name + "/",
                    call.frame->depth + 1};
  return frames_.emplace(std::tuple(call, attribute, position), frame).first->second;
}

Edge Flow::result(const Frame& frame, size_t index) {
  if (index >= frame.body.results.size()) fail("its function has no result {}", index);
  return resolve(frame, frame.body.results[index]);
}

Edge Flow::argument(const Frame& frame, size_t index) { return {{&frame, &kArgument}, index}; }

bool Flow::is_invariant(Site loop, size_t index) {
  const Frame& body = enter(loop, "body");
  Edge edge = result(body, index);
  for (std::set<Edge> seen; edge.site.node != &kArgument && seen.insert(edge).second;)
    edge = passed_on(edge).value_or(edge);
  return edge == argument(body, index);
}

std::optional<Edge> Flow::passed_on(Edge edge) {
  Allowance::spend();
  if (is_call(edge.op())) return result(enter(edge.site, "f"), edge.index);
  const Site site = edge.site.node == &kArgument ? edge.site.frame->call : edge.site;
  const bool passes = is_while(site.node->op) ? is_invariant(site, edge.index)
                      : edge.op() == "Enter"  ? site.node->number("is_constant", kFlag).value_or(0) != 0
                                              : is_identity(edge.op());
  return passes ? std::optional(input(site, edge.index)) : std::nullopt;
}

Edge Flow::source(Edge edge) {
  for (std::set<Edge> seen; seen.insert(edge).second;) edge = passed_on(edge).value_or(edge);
  return edge;
}

std::vector<Site> Flow::within(Site call) {
  std::vector<Site> sites{call};
  for (size_t next = 0; next < sites.size(); ++next) {
    const Site site = sites[next];
    for (const std::string_view attribute : {"f", "then_branch", "else_branch", "branches", "cond", "body"}) {
      for (size_t position = 0, count = site.node->functions(attribute).size(); position < count; ++position) {
        const Frame& frame = enter(site, attribute, position);
        Allowance::spend(std::ssize(frame.body.nodes));
        for (const NodeDef& node : frame.body.nodes) sites.push_back({&frame, &node});
      }
    }
  }
  sites.erase(sites.begin());
  return sites;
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
    if (site.frame != &main_) continue;
    for (size_t index = 0; index < site.node->inputs.size(); ++index) visit(input(site, index).site);
    for (size_t index = 0; index < site.node->controls.size(); ++index) visit(control(site, index));
    std::ranges::for_each(within(site), visit);
  }
  std::erase_if(sites, [](Site site) { return !is_writer(site.node->op); });
  return sites;
}

}  // namespace kiln::tensorflow
