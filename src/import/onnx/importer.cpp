// Walks a model's nodes, inlining functions. A node that fails is recorded as a blocker, and its
// results are marked so that the walk can go on without blaming the nodes that read them.
#include "import/onnx/importer.h"

#include <algorithm>

#include "base/limits.h"
#include "import/blockers.h"
#include "import/onnx/forks.h"
#include "import/onnx/operators.h"
#include "import/onnx/order.h"
#include "import/onnx/passage.h"
#include "import/symbols.h"
#include "ir/custom.h"
#include "ops/arithmetic.h"
#include "ops/custom.h"

namespace kiln::onnx {
namespace {

/// Thrown out of a converter whose subgraph has a blocker.
struct BlockedInside {};

Values import_custom(Call& call) {
  Values inputs;
  for (size_t index = 0; index < call.input_count(); ++index) {
    if (call.has_input(index)) inputs.push_back(call.input(index));
  }
  Values results = custom(call.graph(), call.graph().origin().op, inputs, call.outputs().size(), call.all_attributes());
  for (Value& result : results) result = widen(result);
  return results;
}

const Operator& find_operator(const NodeProto& node) {
  static constexpr Operator kCustom{"", import_custom};
  if (find_custom(full_type_of(node))) return kCustom;
  if (const Operator* found = onnx::find_operator(node.domain, node.op)) return *found;
  fail("the operator is not supported. It can be registered as a custom operator");
}

Bound to_bound(const Bound& results) { return results; }
Bound to_bound(const Binding& result) { return {result}; }
Bound to_bound(const Values& results) { return {results.begin(), results.end()}; }

/// Older exporters list the initializers among the inputs.
std::vector<const ValueInfoProto*> fed_inputs(const GraphProto& graph) {
  std::unordered_set<std::string_view> initialized;
  for (const TensorProto& initializer : graph.initializers) initialized.insert(initializer.name);
  std::vector<const ValueInfoProto*> inputs;
  for (const ValueInfoProto& input : graph.inputs) {
    if (!initialized.contains(input.name)) inputs.push_back(&input);
  }
  return inputs;
}

class Importer {
 public:
  /// `guesses` holds the answers to give, and gains those that are asked for beyond them.
  Importer(const std::string& path, const MappedFile& file, const InputHints& hints, std::vector<bool>& guesses)
      : model_(parse_model(file.contents())), tensors_(path, file), symbols_(hints), guesses_(guesses) {}

  std::unique_ptr<Graph> run() {
    const GraphProto& main = model_.graph;
    if (main.outputs.empty()) fail("it has no outputs");
    Scope scope{.graph = graph_.get(), .opset = model_.opset};
    for (const ValueInfoProto* input : fed_inputs(main)) add_input(*input, scope);
    import_graph(main, scope);
    std::unordered_set<std::string_view> listed;
    for (const ValueInfoProto& output : main.outputs) {
      if (listed.insert(output.name).second) add_output(output, scope);
    }
    blockers_->finish(*graph_);
    return std::move(graph_);
  }

 private:
  static std::optional<InputShape> shape_of(const ValueInfoProto& input) {
    if (!input.shape) return std::nullopt;
    InputShape shape;
    for (const auto& [value, name] : *input.shape) shape.push_back({value, std::string(name)});
    return shape;
  }

  void add_input(const ValueInfoProto& input, Scope& scope) {
    blockers_->attempt(format("input \"{}\"", input.name), [&] {
      if (!scope.names.emplace(input.name, Blocked()).second) fail("it is declared twice");
      if (input.element_type == 0) fail("only tensors can be inputs");
      graph_->set_origin({std::string(input.name), "input"});
      scope.names[input.name] = symbols_.add_input(*graph_, input.name, dtype_of(input.element_type), shape_of(input));
    });
  }

  void add_output(const ValueInfoProto& output, const Scope& scope) {
    blockers_->attempt(format("output \"{}\"", output.name), [&] {
      blockers_->declare_output(output.name, output.element_type == 0 ? DType::F32 : dtype_of(output.element_type));
      const Binding result = scope.find(output.name);
      if (is_blocked(result)) return;
      const Value* value = std::get_if<Value>(&result);
      if (value == nullptr || !*value) fail("only tensors can be outputs");
      const DType declared = output.element_type == 0 ? value->dtype() : dtype_of(output.element_type);
      if (value->dtype() != (is_narrow_float(declared) ? DType::F32 : declared)) {
        fail("it is declared as {}, but is computed as {}", declared, value->dtype());
      }
      graph_->set_origin({std::string(output.name), "output"});
      graph_->add_output(std::string(output.name), cast(*value, declared));
    });
  }

  void add_initializer(const TensorProto& proto, Scope& scope) {
    scope.names[proto.name] = Blocked();
    // One missing file would otherwise name every weight.
    blockers_->attempt(proto.is_external ? "its weights" : format("initializer \"{}\"", proto.name), [&] {
      graph_->set_origin({std::string(proto.name), "initializer"});
      Value& added = initializers_[&proto];
      if (is_packed(proto)) packed_.insert(proto.name);
      if (!added)
        added = tensors_.weights().add_parameter(*graph_, proto.name,
                                                 is_packed(proto) ? tensors_.read_packed(proto) : tensors_.read(proto));
      scope.names[proto.name] = added;
    });
  }

  void import_graph(const GraphProto& proto, Scope& scope) {
    if (proto.has_sparse_initializers) fail("sparse initializers are not supported");
    const Needed needed = find_needed(proto.nodes, names_of(proto.outputs));
    for (const TensorProto& initializer : proto.initializers) {
      if (needed.names.contains(initializer.name)) add_initializer(initializer, scope);
    }
    import_nodes({needed.nodes, names_of(proto.outputs)}, needed, scope);
  }

  void import_nodes(Stretch stretch, const Needed& needed, Scope& scope) {
    const auto try_nodes = [&](const Stretch& part, Scope& side) {
      Blockers unreported;
      const std::shared_ptr<Blockers> restore(std::exchange(blockers_, &unreported),
                                              [&](Blockers* kept) { blockers_ = kept; });
      import_nodes(part, needed, side);
    };
    while (!stretch.nodes.empty()) {
      const NodeProto& node = *stretch.nodes.front();
      size_t done = 1;
      const bool is_imported = blockers_->attempt(to_string(scope.origin_of(node)), [&] {
        try {
          define_results(node, needed, scope);
        } catch (const RanksDiffer& differ) {
          done = import_fork(stretch, differ.condition, scope, {try_nodes, std::bind_front(&Importer::guess, this)});
        }
      });
      if (!is_imported) block(node, scope);
      stretch.nodes = stretch.nodes.subspan(done);
    }
  }

  void define_results(const NodeProto& node, const Needed& needed, Scope& scope) {
    Bound results = import_node(node, scope);
    if (!results.empty() && std::ranges::all_of(results, is_blocked)) return block(node, scope);
    for (size_t index = 0; index < node.outputs.size(); ++index) {
      const std::string_view name = node.outputs[index];
      if (!needed.names.contains(name)) continue;
      if (index >= results.size()) fail("output {} is not supported", index);
      if (!scope.names.emplace(name, results[index]).second) fail("\"{}\" is defined twice", name);
    }
  }

  void block(const NodeProto& node, Scope& scope) {
    for (const std::string_view name : node.outputs) scope.names[name] = Blocked();
    check_subgraphs(node, scope);
  }

  /// Looks for unsupported operators in subgraphs that cannot be imported.
  void check_subgraphs(const NodeProto& node, const Scope& scope) {
    for (const GraphProto* subgraph : subgraphs_of(node)) {
      for (const NodeProto& inner : subgraph->nodes) {
        if (find_function(inner) == nullptr) {
          blockers_->attempt(to_string(scope.origin_of(inner)), [&] { find_operator(inner); });
        }
        check_subgraphs(inner, scope);
      }
    }
  }

  const FunctionProto* find_function(const NodeProto& node) const {
    for (const FunctionProto& function : model_.functions) {
      if (function.name == node.op && function.domain == node.domain && function.overload == node.overload) {
        return &function;
      }
    }
    return nullptr;
  }

  /// Packed integers are held as bytes, so only operators that ask for no more than their values may read them.
  void check_packed_inputs(const NodeProto& node) const {
    if (node.op == "DequantizeLinear" || node.op == "GatherBlockQuantized" || node.op == "Cast") return;
    for (const std::string_view name : node.inputs) {
      if (packed_.contains(name)) fail("integers of 2 or 4 bits can only be dequantised or cast");
    }
  }

  Bound import_node(const NodeProto& node, const Scope& scope) {
    check_packed_inputs(node);
    Call::Parts parts{{}, scope.resolve(node.attributes), node.outputs, scope.opset.value_or(0)};
    parts.nesting.import = [&](const GraphProto& proto, Graph& graph, const Bound& inputs) {
      return import_subgraph(proto, scope.nested(graph), inputs);
    };
    parts.nesting.decide = [&](Value condition) { return scope.decide(node, condition); };
    for (const std::string_view name : node.inputs) parts.inputs.push_back(scope.find(name));
    if (const FunctionProto* function = find_function(node)) {
      return inline_function(*function, std::move(parts), scope.origin_of(node), scope);
    }
    const Operator& converter = find_operator(node);
    if (!scope.opset) fail("the model does not say which opset it uses");
    if (node.domain.empty()) check_opset(node.op, *scope.opset);
    if (std::ranges::any_of(parts.inputs, is_blocked)) return Bound(node.outputs.size(), Blocked());
    scope.graph->set_origin(scope.origin_of(node));
    Call call(*scope.graph, tensors_, std::move(parts));
    try {
      Bound results = std::visit([&](auto function) { return to_bound(function(call)); }, converter.convert);
      call.check_all_read();
      return results;
    } catch (const BlockedInside&) {
      return Bound(node.outputs.size(), Blocked());
    } catch (const Vacant& vacant) {
      if (scope.graph != graph_.get()) throw;
      fail("{}", vacant.reason);
    }
  }

  Bound inline_function(const FunctionProto& function, Call::Parts call, const Origin& origin, const Scope& caller) {
    if (std::ranges::contains(caller.calls, &function)) fail("the function calls itself");
    if (caller.depth >= kDeepestNesting) fail("functions nest more than {} deep", kDeepestNesting);
    if (call.inputs.size() > function.inputs.size()) fail("it has {} inputs, which is too many", call.inputs.size());
    Scope scope{caller.graph,
                nullptr,
                function.opset ? function.opset : model_.opset,
                std::move(call.attributes),
                origin.name + "/",
                caller.depth + 1,
                caller.calls};
    scope.calls.push_back(&function);
    scope.arguments.append_range(function.defaults);
    call.inputs.resize(function.inputs.size());
    for (size_t index = 0; index < call.inputs.size(); ++index)
      scope.names[function.inputs[index]] = call.inputs[index];
    const Needed needed = find_needed(function.nodes, function.outputs);
    import_nodes({needed.nodes, function.outputs}, needed, scope);
    return scope.find(function.outputs);
  }

  Bound import_subgraph(const GraphProto& proto, Scope scope, const Bound& inputs) {
    const size_t needed = fed_inputs(proto).size();
    if (inputs.size() != needed) fail("its subgraph takes {} inputs, but is given {}", needed, inputs.size());
    for (size_t index = 0; index < needed; ++index) scope.names[proto.inputs[index].name] = inputs[index];
    import_graph(proto, scope);
    Bound results = scope.find(names_of(proto.outputs));
    if (std::ranges::any_of(results, is_blocked)) throw BlockedInside();
    return results;
  }

  /// A node gets one answer, however often it is imported.
  bool guess(const NodeProto& node) {
    const size_t number = guessed_.try_emplace(&node, guessed_.size()).first->second;
    if (number == guesses_.size()) guesses_.push_back(true);
    return guesses_[number];
  }

  ModelProto model_;
  TensorStore tensors_;
  Symbols symbols_;
  std::unique_ptr<Graph> graph_ = std::make_unique<Graph>();
  std::unordered_map<const TensorProto*, Value> initializers_;  ///< A loop's body is imported more than once.
  std::unordered_set<std::string_view> packed_;
  std::vector<bool>& guesses_;
  std::unordered_map<const NodeProto*, size_t> guessed_;
  Blockers reported_;
  Blockers* blockers_ = &reported_;
};

/// Changes the last guess first, until the model imports. If it never does, the first failure is the one to report.
std::unique_ptr<Graph> import_with_guesses(const std::string& path, const MappedFile& file, const InputHints& hints) {
  constexpr int kMostAttempts = 32;
  std::vector<bool> guesses;
  std::exception_ptr first_failure;
  for (int attempt = 0; attempt < kMostAttempts; ++attempt) {
    try {
      const Allowance allowance;
      return Importer(path, file, hints, guesses).run();
    } catch (const Failure&) {
      if (!first_failure) first_failure = std::current_exception();
    }
    while (!guesses.empty() && !guesses.back()) guesses.pop_back();
    if (guesses.empty()) break;
    guesses.back() = false;
  }
  std::rethrow_exception(first_failure);
}

}  // namespace
}  // namespace kiln::onnx

namespace kiln {

std::unique_ptr<Graph> import_onnx(const std::string& path, const InputHints& hints) {
  const MappedFile file(path);
  try {
    if (file.contents().empty()) fail("the file is empty");
    refuse_lfs_pointer(file, "it");
    return onnx::import_with_guesses(path, file, hints);
  } catch (const Failure& failure) {
    fail("{}: {}", path, failure.what());
  }
}

}  // namespace kiln
