// Branches and loops. Their functions are translated into subgraphs, each in a scope of its own.
#include <algorithm>
#include <numeric>

#include "import/protobuf.h"
#include "import/tensorflow/call.h"
#include "import/tensorflow/lists.h"
#include "import/tensorflow/recurrences.h"
#include "import/tensorflow/translator.h"
#include "ops/control.h"
#include "ops/subgraphs.h"

namespace kiln::tensorflow {
namespace {

/// Something within a function failed, and has been reported.
struct Reported {};

Integers types_in(const NodeDef& node, std::string_view attribute) {
  return protobuf::find_integers(node.field(attribute, kList).value_or(""), kType);
}

bool is_of_type(const Integers& types, size_t index, int64_t type) {
  return index < types.size() && types[index] == type;
}

/// The type of a list's items, as a trial in this subgraph found it.
Type item_type(Value list, const Graph& trial) {
  const Shape item(list.shape().begin() + 1, list.shape().end());
  if (std::ranges::any_of(item, [&](const Size& size) { return is_local(trial, size); })) {
    fail("the items of a tensor list must have one shape, but these depend on the data");
  }
  return {list.dtype(), item};
}

/// Any tensor may be a condition: a scalar holds if it is not zero, and the others if they are not empty.
Value truth_of(Value x) { return x.rank() == 0 ? cast(x, DType::Bool) : less(0, size_scalar(x.graph(), x.count())); }

}  // namespace

Values Translator::call(const Frame& frame, Graph& graph, const Indices& carried, const Values& arguments,
                        const Indices& wanted) {
  scopes_.push_back({graph});
  for (size_t index = 0; index < carried.size(); ++index) {
    scopes_.back().results[Flow::argument(frame, carried[index])] = {Result::Ready, capture(graph, arguments[index])};
  }
  std::vector<Result> results;
  try {
    for (const size_t index : wanted) results.push_back(evaluate(Flow::result(frame, index)));
  } catch (...) {
    scopes_.pop_back();
    throw;
  }
  scopes_.pop_back();
  Values values;
  for (const auto& [state, value] : results) {
    if (state != Result::Ready) throw Reported();
    values.push_back(value);
  }
  return values;
}

Translator::Result Translator::control(Edge edge) try {
  const Site site = edge.site;
  const bool is_loop = is_while(edge.op());
  if (!is_loop) {
    const Result selector = need(flow_.input(site, 0));
    if (selector.state != Result::Ready) return selector;
    const Branches branches = branches_of(site, selector.value);
    if (branches.size() == 1) return need(Flow::result(*branches.front().second, edge.index));
  }
  // Strings only word the messages of assertions.
  const Integers types = types_in(*site.node, is_loop ? "T" : "Tin");
  Result::State state = Result::Ready;
  Values inputs;
  for (size_t index = 0; index < site.node->inputs.size(); ++index) {
    const bool is_skipped =
        is_of_type(types, index - (is_loop ? 0 : 1), kStringType) && (!is_loop || flow_.is_invariant(site, index));
    const Result input = is_skipped ? Result{Result::Ready} : need(flow_.input(site, index));
    state = std::max(state, input.state);
    inputs.push_back(input.value);
  }
  if (state != Result::Ready) return {state};
  graph().set_origin(site.origin());
  return record(edge, is_loop ? translate_loop(site, inputs) : translate_branches(site, inputs.front()));
} catch (const Reported&) {
  return {};
}

/// The first whose condition holds is taken, and the last has none. Those that are known not to be taken are left out.
Translator::Branches Translator::branches_of(Site site, Value selector) {
  const size_t count = is_if(site.node->op) ? 2 : site.node->functions("branches").size();
  Branches branches;
  for (size_t index = 0; index < count; ++index) {
    const bool is_case = !is_if(site.node->op);
    const Frame& frame =
        is_case ? flow_.enter(site, "branches", index) : flow_.enter(site, index == 0 ? "then_branch" : "else_branch");
    const Value condition = is_case ? equal(reshape(selector, {}), static_cast<double>(index)) : truth_of(selector);
    const std::optional<bool> known = index + 1 == count ? true : known_truth(condition);
    if (known != false) branches.emplace_back(condition, &frame);
    if (known == true) return branches;
  }
  fail("it has no branches");
}

Values Translator::translate_branches(Site site, Value selector) {
  const Branches branches = branches_of(site, selector);
  const Integers types = types_in(*site.node, "Tout");
  Indices all(types.size());
  std::ranges::iota(all, 0);

  // A list that one branch leaves blank takes the items that another gives it.
  std::map<size_t, Type> items;
  for (const auto& [condition, frame] : std::ranges::contains(types, kVariantType) ? branches : Branches()) {
    const std::shared_ptr<Graph> trial = open_subgraph(graph(), 'p');
    const Values results = call(*frame, *trial, {}, {}, all);
    for (const size_t index : all) {
      if (types[index] == kVariantType && !is_blank(results[index]))
        items.emplace(index, item_type(results[index], *trial));
    }
  }

  const std::function<Values(Graph&, size_t)> from = [&](Graph& outer, size_t first) {
    const Branch taken = [&](Graph& inner) {
      Values results = call(*branches[first].second, inner, {}, {}, all);
      for (const auto& [index, item] : items) results[index] = with_items_of(results[index], item);
      return results;
    };
    if (first + 1 == branches.size()) return taken(outer);
    return if_then_else(capture(outer, branches[first].first), taken,
                        [&](Graph& inner) { return from(inner, first + 1); });
  };
  return from(graph(), 0);
}

Values Translator::translate_loop(Site site, const Values& inputs) {
  const Frame &condition = flow_.enter(site, "cond"), &body = flow_.enter(site, "body");
  const Integers types = types_in(*site.node, "T");
  Indices carried;
  Values initial;
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (flow_.is_invariant(site, index)) continue;
    carried.push_back(index);
    initial.push_back(inputs[index]);
  }

  const auto proceeds = [&](Graph& where, const Values& values) {
    return truth_of(call(condition, where, carried, values, {0}).front());
  };
  const auto is_blank_list = [&](size_t position) {
    return is_of_type(types, carried[position], kVariantType) && is_blank(initial[position]);
  };
  const auto draft = [&](Graph& trial) {
    Values arguments;
    for (const Value value : initial)
      arguments.push_back(is_blank_list(arguments.size()) ? value : trial.add_input({}, value.type()));
    const Values next = call(body, trial, carried, arguments, carried);
    return LoopDraft{initial, arguments, next, capture(trial, proceeds(trial, next))};
  };

  // One trial of an iteration shows what the blank lists will hold, and a second what the loop computes.
  const std::shared_ptr<Graph> first = open_subgraph(graph(), 'p'), second = open_subgraph(graph(), 'q');
  const Values tried = draft(*first).next;
  for (size_t position = 0; position < carried.size(); ++position) {
    if (is_blank_list(position) && !is_blank(tried[position])) {
      initial[position] = with_items_of(initial[position], item_type(tried[position], *first));
    }
  }
  const LoopDraft iteration = draft(*second);
  const Value starts = proceeds(graph(), initial);
  graph().set_origin(site.origin());
  std::optional<Values> last = as_recurrence(iteration);
  if (!last) {
    last = loop(graph(), {}, starts, initial, [&](Graph& inner, Value /*number*/, const Values& values) {
      const Values next = call(body, inner, carried, values, carried);
      return Iteration{proceeds(inner, next), next};
    });
  }
  Values results = inputs;
  for (size_t position = 0; position < carried.size(); ++position) results[carried[position]] = last->at(position);
  return results;
}

}  // namespace kiln::tensorflow
