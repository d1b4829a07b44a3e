#include "import/tensorflow/translator.h"

#include <algorithm>

#include "import/tensorflow/call.h"
#include "ops/arithmetic.h"
#include "ops/control.h"

namespace kiln::tensorflow {
namespace {

constexpr std::string_view kOldControlFlow =
    "one engine cannot hold TensorFlow 1's loops, nor its branches on the data. tensorkiln.tensorflow converts the "
    "graph around them";

bool is_control(std::string_view op) { return is_if(op) || is_case(op) || is_while(op); }

const Operator& operator_for(std::string_view op) {
  if (const Operator* found = find_operator(op)) return *found;
  if (op == "Placeholder") fail("the signature does not feed it");
  if (op == "Enter" || op == "Exit" || op == "LoopCond" || op == "NextIteration") fail("{}", kOldControlFlow);
  fail("the operator is not supported");
}

}  // namespace

bool is_known(std::string_view op) {
  return find_operator(op) != nullptr || op == "Const" || is_identity(op) || is_call(op) || is_control(op);
}

std::optional<bool> Translator::known_truth(Value condition) {
  const std::optional<Shape> known = known_sizes(cast(reshape(condition, {}), DType::Bool));
  return known && is_static(*known) ? std::optional(known->front() != 0) : std::nullopt;
}

void Translator::add_input(Edge edge, std::string_view name, DType dtype, const std::optional<Integers>& shape) {
  graph().set_origin({std::string(name), "input"});
  scopes_.front().results[edge] = {
      Result::Ready,
      symbols_.add_input(graph(), name, dtype, shape ? std::optional(unnamed_axes(*shape)) : std::nullopt)};
}

void Translator::add_output(Edge edge, std::string_view name, int64_t type) {
  const auto [state, value] = evaluate(edge);
  if (state == Result::Dead) fail("it lies in a branch that is never taken");
  if (state != Result::Ready) return;
  const DType declared = type == 0 ? value.dtype() : dtype_of(type);
  graph().set_origin({std::string(name), "output"});
  graph().add_output(std::string(name),
                     value.dtype() == DType::F32 && is_narrow_float(declared) ? cast(value, declared) : value);
}

/// Depth first, with a stack of our own, since a graph may be far deeper than the call stack.
Translator::Result Translator::evaluate(Edge root) {
  Scope& scope = scopes_.back();
  for (need(root); !scope.stack.empty();) {
    const Edge edge = scope.stack.back();
    const size_t height = scope.stack.size();
    Result& result = scope.results.try_emplace(edge, Result{Result::Pending}).first->second;
    if (result.state == Result::Pending && !attempt_(edge.site, [&] { result = compute(edge); })) result = {};
    if (scope.stack.size() == height) scope.stack.pop_back();
  }
  return need(root);
}

/// If the edge is Pending, it is now on the stack, and whatever needs it will be computed again afterwards.
Translator::Result Translator::need(Edge edge) {
  for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
    const auto found = scope->results.find(edge);
    if (found == scope->results.end()) continue;
    if (found->second.state != Result::Pending) return {found->second.state, capture(graph(), found->second.value)};
    attempt_(edge.site, [] { fail("{}", kOldControlFlow); });
    return {};
  }
  scopes_.back().stack.push_back(edge);
  return {Result::Pending};
}

Translator::Result Translator::compute(Edge edge) {
  const Site site = edge.site;
  if (const Result gate = gate_of(site); gate.state >= Result::Dead) return gate;
  if (const std::optional<Edge> source = flow_.passed_on(edge)) return need(*source);
  if (edge.op() == "Merge") return merge(edge);
  if (is_switch(edge.op())) return follow_switch(edge);
  if (is_control(edge.op())) return control(edge);
  if (edge.op() == "Const" || is_variable(edge.op()) || variables_.is_assigned(site)) {
    return record(edge, {capture(graph(), parameter(site))});
  }
  Result::State state = Result::Ready;
  Values inputs;
  for (size_t index = 0; index < site.node->inputs.size(); ++index) {
    const Result input = need(flow_.input(site, index));
    state = std::max(state, input.state);
    inputs.push_back(input.value);
  }
  if (state == Result::Blocked) operator_for(edge.op());
  if (state != Result::Ready) return {state};
  graph().set_origin(site.origin());
  const Call call(graph(), *site.node, std::move(inputs));
  return record(edge,
                std::visit([&](auto function) { return Values{function(call)}; }, operator_for(edge.op()).convert));
}

Translator::Result Translator::record(Edge edge, const Values& values) {
  if (edge.index >= values.size()) fail("output {} is not supported", edge.index);
  for (size_t index = 0; index < values.size(); ++index) {
    if (values[index]) scopes_.back().results.try_emplace({edge.site, index}, Result{Result::Ready, values[index]});
  }
  return {Result::Ready, values[edge.index]};
}

/// TensorFlow 1 ties a node to its branch by a control edge from an Identity of the Switch.
Translator::Result Translator::gate_of(Site site) {
  if (!follows_switches_ && site.frame == &flow_.main()) return {Result::Ready};
  for (size_t index = 0; index < site.node->controls.size(); ++index) {
    const Site control = flow_.control(site, index);
    if (control.node->op == "Identity" && flow_.input(control, 0).op() == "Switch") return need({control});
  }
  return {Result::Ready};
}

Translator::Result Translator::follow_switch(Edge edge) {
  const Result condition = need(flow_.input(edge.site, 1));
  if (condition.state != Result::Ready) return condition;
  const std::optional<bool> taken = known_truth(condition.value);
  if (!taken) fail("{}", kOldControlFlow);
  return edge.index == (*taken ? 1 : 0) ? need(flow_.input(edge.site, 0)) : Result{Result::Dead};
}

Translator::Result Translator::merge(Edge edge) {
  if (edge.index != 0) fail("output {} is not supported", edge.index);
  std::vector<Result> live;
  for (size_t index = 0; index < edge.site.node->inputs.size(); ++index) {
    if (const Result input = need(flow_.input(edge.site, index)); input.state != Result::Dead) live.push_back(input);
  }
  if (live.empty()) return {Result::Dead};
  const Result result = std::ranges::max(live, {}, &Result::state);
  if (result.state == Result::Ready && live.size() > 1) fail("more than one of its inputs is live");
  return result;
}

/// A constant or a variable joins the outermost graph, once, however often a loop's body is drafted.
Value Translator::parameter(Site site) {
  Graph& outermost = scopes_.front().graph;
  outermost.set_origin(site.origin());
  Value value;
  if (site.node->op == "Const") {
    const auto [elements, shape] = parse_tensor(site.node->field("value", kTensor).value_or(""), file_);
    value = expand(weights_.add_parameter(outermost, site.origin().name, elements), to_shape(shape));
  } else {
    value = weights_.add_parameter(outermost, site.node->name, variables_.read(site));
  }
  scopes_.front().results.try_emplace({site}, Result{Result::Ready, value});
  return value;
}

}  // namespace kiln::tensorflow
