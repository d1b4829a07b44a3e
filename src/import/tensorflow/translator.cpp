#include "import/tensorflow/translator.h"

#include <algorithm>

#include "import/tensorflow/call.h"
#include "ops/arithmetic.h"

namespace kiln::tensorflow {
namespace {

const Operator& operator_for(std::string_view op) {
  if (const Operator* found = find_operator(op)) return *found;
  if (op == "Placeholder") fail("the signature does not feed it");
  if (op.ends_with("While") || op == "Enter" || op == "Exit" || op == "LoopCond" || op == "NextIteration") {
    fail("loops are not supported yet");
  }
  fail("the operator is not supported");
}

bool holds(Value condition) {
  const std::optional<Shape> known = known_sizes(cast(reshape(condition, {}), DType::Bool));
  if (!known || !is_static(*known))
    fail("its condition is not known until the engine runs, which is not supported yet");
  return known->front() != 0;
}

}  // namespace

bool is_known(std::string_view op) {
  return find_operator(op) != nullptr || op == "Const" || is_identity(op) || is_call(op) || is_if(op);
}

void Translator::add_input(Edge edge, std::string_view name, DType dtype, const Integers& shape) {
  graph_.set_origin({std::string(name), "input"});
  results_[edge] = {Result::Ready, widen(graph_.add_input(std::string(name), {dtype, symbols_.shape_of(name, shape)}))};
}

void Translator::add_output(Edge edge, std::string_view name, int64_t type) {
  const auto [state, value] = evaluate(edge);
  if (state == Result::Dead) fail("it lies in a branch that is never taken");
  if (state != Result::Ready) return;
  const DType declared = type != 0 && value.dtype() == DType::F32 ? dtype_of(type) : value.dtype();
  graph_.set_origin({std::string(name), "output"});
  graph_.add_output(std::string(name), is_narrow_float(declared) ? cast(value, declared) : value);
}

/// Depth first, with a stack of our own, since a graph may be far deeper than the call stack.
Translator::Result Translator::evaluate(Edge root) {
  for (stack_ = {root}; !stack_.empty();) {
    const Edge edge = stack_.back();
    const size_t height = stack_.size();
    Result& result = results_.try_emplace(edge, Result{Result::Pending}).first->second;
    try {
      if (result.state == Result::Pending) result = compute(edge);
    } catch (const std::exception& error) {
      report_(edge.site, error.what());
      result = {};
    }
    if (stack_.size() == height) stack_.pop_back();
  }
  return results_.at(root);
}

/// If the edge is Pending, it is now on the stack, and whatever needs it will be computed again afterwards.
Translator::Result Translator::need(Edge edge) {
  const auto found = results_.find(edge);
  if (found == results_.end()) {
    stack_.push_back(edge);
    return {Result::Pending};
  }
  if (found->second.state != Result::Pending) return found->second;
  report_(edge.site, "loops are not supported yet");
  return {};
}

Translator::Result Translator::compute(Edge edge) {
  const Site site = edge.site;
  if (const Result gate = gate_of(site); gate.state >= Result::Dead) return gate;
  if (const std::optional<Edge> source = flow_.passed_on(edge)) return need(*source);
  if (edge.op() == "Merge") return merge(edge);
  if (is_if(edge.op()) || is_switch(edge.op())) return branch(edge);
  Result::State state = Result::Ready;
  Values inputs;
  for (size_t index = 0; index < site.node->inputs.size(); ++index) {
    const Result input = need(flow_.input(site, index));
    state = std::max(state, input.state);
    inputs.push_back(input.value);
  }
  if (state == Result::Blocked) operator_for(edge.op());
  if (state != Result::Ready) return {state};
  const Values values = convert(site, std::move(inputs));
  if (edge.index >= values.size()) fail("output {} is not supported", edge.index);
  for (size_t index = 0; index < values.size(); ++index) {
    results_.try_emplace({site, index}, Result{Result::Ready, values[index]});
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

Translator::Result Translator::branch(Edge edge) {
  const Result condition = need(flow_.input(edge.site, is_if(edge.op()) ? 0 : 1));
  if (condition.state != Result::Ready) return condition;
  const bool taken = holds(condition.value);
  if (is_if(edge.op()))
    return need(Flow::result(flow_.enter(edge.site, taken ? "then_branch" : "else_branch"), edge.index));
  return edge.index == (taken ? 1 : 0) ? need(flow_.input(edge.site, 0)) : Result{Result::Dead};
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

Values Translator::convert(Site site, Values inputs) {
  const NodeDef& node = *site.node;
  graph_.set_origin(site.origin());
  if (node.op == "Const") {
    const auto [elements, shape] = parse_tensor(node.field("value", kTensor).value_or(""), file_);
    return {expand(weights_.add_parameter(graph_, site.origin().name, elements), to_shape(shape))};
  }
  if (is_variable(node.op) || variables_.is_assigned(site)) {
    return {weights_.add_parameter(graph_, node.name, variables_.read(site))};
  }
  const Call call(graph_, node, std::move(inputs));
  return std::visit([&](auto function) { return Values{function(call)}; }, operator_for(node.op).convert);
}

}  // namespace kiln::tensorflow
