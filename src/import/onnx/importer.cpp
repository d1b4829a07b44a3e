// Walks a model's nodes, inlining functions. A node that fails is recorded as a blocker, and its
// results are marked so that the walk can go on without blaming the nodes that read them.
#include "import/onnx/importer.h"

#include <algorithm>

#include "import/blockers.h"
#include "import/onnx/operators.h"
#include "import/onnx/order.h"
#include "import/symbols.h"
#include "ops/arithmetic.h"

namespace kiln::onnx {
namespace {

/// Thrown out of a converter whose subgraph has a blocker.
struct BlockedInside {};

/// The names of one graph or function body.
struct Scope {
  Graph* graph;                  ///< Where its nodes go.
  const Scope* outer = nullptr;  ///< The graph around a subgraph.
  std::optional<int64_t> opset;
  std::vector<AttributeProto> arguments;  ///< The attributes of the enclosing function's call, then its defaults.
  std::string prefix;                     ///< The calls that led here, for the names of nodes.
  int depth = 0;
  std::vector<const FunctionProto*> calls;  ///< The functions being inlined.
  std::unordered_map<std::string_view, Binding> names;

  Scope nested(Graph& into) const { return {&into, this, opset, arguments, prefix, depth + 1, calls}; }

  Binding find(std::string_view name) const {
    if (name.empty()) return Value();
    if (const auto found = names.find(name); found != names.end()) return capture(*graph, found->second);
    if (outer == nullptr) fail("\"{}\" is not an input, an initializer or the result of an earlier node", name);
    return capture(*graph, outer->find(name));
  }

  /// Replaces references by what the caller gave, and drops those for which it gave nothing.
  std::vector<AttributeProto> resolve(std::span<const AttributeProto> attributes) const {
    std::vector<AttributeProto> resolved;
    for (const AttributeProto& attribute : attributes) {
      const auto is_referred_to = [&](const AttributeProto& argument) { return argument.name == attribute.reference; };
      if (attribute.reference.empty()) {
        resolved.push_back(attribute);
      } else if (const auto given = std::ranges::find_if(arguments, is_referred_to); given != arguments.end()) {
        resolved.push_back({attribute.name, {}, given->contents});
      }
    }
    return resolved;
  }

  Origin origin_of(const NodeProto& node) const {
    const std::string_view name = node.name.empty() && !node.outputs.empty() ? node.outputs.front() : node.name;
    return {prefix + std::string(name),
            node.domain.empty() ? std::string(node.op) : format("{}.{}", node.domain, node.op)};
  }
};

const Operator& find_operator(const NodeProto& node) {
  if (const Operator* found = onnx::find_operator(node.domain, node.op)) return *found;
  fail("the operator is not supported");
}

bool is_blocked(const Binding& binding) { return std::holds_alternative<Blocked>(binding); }

Bound to_bound(const Bound& results) { return results; }
Bound to_bound(const Binding& result) { return {result}; }
Bound to_bound(const Values& results) { return {results.begin(), results.end()}; }

void check_opset(std::optional<int64_t> opset) {
  if (opset && (*opset < kOldestOpset || *opset > kNewestOpset)) {
    fail("it uses opset {}, but {} to {} are supported. Export it again, or convert it with onnx.version_converter",
         *opset, kOldestOpset, kNewestOpset);
  }
}

class Importer {
 public:
  /// `guesses` holds the answers to give, and gains those that are asked for beyond them.
  Importer(const std::string& path, const MappedFile& file, std::vector<bool>& guesses)
      : model_(parse_model(file.contents())), tensors_(path, file), guesses_(guesses) {}

  std::unique_ptr<Graph> run() {
    check_opset(model_.opset);
    const GraphProto& main = model_.graph;
    if (main.outputs.empty()) fail("it has no outputs");
    Scope scope{.graph = graph_.get(), .opset = model_.opset};
    for (const ValueInfoProto& input : main.inputs) add_input(input, scope);
    import_graph(main, scope);
    for (const ValueInfoProto& output : main.outputs) add_output(output, scope);
    blockers_.finish(*graph_);
    return std::move(graph_);
  }

 private:
  Shape shape_of(const ValueInfoProto& input) {
    if (!input.shape) fail("its rank is not declared. Give it a shape, with names for the dynamic dimensions");
    Shape shape;
    for (const auto& [value, name] : *input.shape)
      shape.push_back(symbols_.size_of(input.name, shape.size(), value, name));
    return shape;
  }

  void add_input(const ValueInfoProto& input, Scope& scope) {
    // Older exporters list the initializers among the inputs.
    if (std::ranges::count(model_.graph.initializers, input.name, &TensorProto::name) > 0) return;
    blockers_.attempt(format("input \"{}\"", input.name), [&] {
      if (!scope.names.emplace(input.name, Blocked()).second) fail("it is declared twice");
      if (input.element_type == 0) fail("only tensors can be inputs");
      graph_->set_origin({std::string(input.name), "input"});
      const Type type{dtype_of(input.element_type), shape_of(input)};
      scope.names[input.name] = widen(graph_->add_input(std::string(input.name), type));
    });
  }

  void add_output(const ValueInfoProto& output, const Scope& scope) {
    blockers_.attempt(format("output \"{}\"", output.name), [&] {
      const Binding result = scope.find(output.name);
      if (is_blocked(result) || std::ranges::count(graph_->outputs(), output.name, &Graph::Output::name) > 0) return;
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
    blockers_.attempt(proto.is_external ? "its weights" : format("initializer \"{}\"", proto.name), [&] {
      graph_->set_origin({std::string(proto.name), "initializer"});
      Value& added = initializers_[&proto];
      if (!added) added = tensors_.weights().add_parameter(*graph_, proto.name, tensors_.read(proto));
      scope.names[proto.name] = added;
    });
  }

  void import_graph(const GraphProto& proto, Scope& scope) {
    if (proto.has_sparse_initializers) fail("sparse initializers are not supported");
    const Needed needed = find_needed(proto.nodes, names_of(proto.outputs));
    for (const TensorProto& initializer : proto.initializers) {
      if (needed.names.contains(initializer.name)) add_initializer(initializer, scope);
    }
    import_nodes(needed, scope);
  }

  void import_nodes(const Needed& needed, Scope& scope) {
    for (const NodeProto* node : needed.nodes) {
      Bound results;
      blockers_.attempt(to_string(scope.origin_of(*node)), [&] {
        results = import_node(*node, scope);
        for (size_t index = 0; index < node->outputs.size(); ++index) {
          const std::string_view name = node->outputs[index];
          if (!needed.names.contains(name)) continue;
          if (index >= results.size()) fail("output {} is not supported", index);
          if (scope.names.contains(name)) fail("\"{}\" is defined twice", name);
        }
      });
      if (std::ranges::all_of(results, is_blocked)) check_subgraphs(*node, scope);
      results.resize(node->outputs.size(), Blocked());
      for (size_t index = 0; index < results.size(); ++index) scope.names[node->outputs[index]] = results[index];
    }
  }

  /// Looks for unsupported operators in subgraphs that cannot be imported.
  void check_subgraphs(const NodeProto& node, const Scope& scope) {
    for (const GraphProto* subgraph : subgraphs_of(node)) {
      for (const NodeProto& inner : subgraph->nodes) {
        if (find_function(inner) == nullptr) {
          blockers_.attempt(to_string(scope.origin_of(inner)), [&] { find_operator(inner); });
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

  Bound import_node(const NodeProto& node, const Scope& scope) {
    Call::Parts parts{{}, scope.resolve(node.attributes), node.outputs, scope.opset.value_or(0)};
    parts.nesting.import = [&](const GraphProto& proto, Graph& graph, const Bound& inputs) {
      return import_subgraph(proto, scope.nested(graph), inputs);
    };
    parts.nesting.guess = [&] { return guess(node); };
    for (const std::string_view name : node.inputs) parts.inputs.push_back(scope.find(name));
    if (const FunctionProto* function = find_function(node)) {
      return inline_function(*function, std::move(parts), scope.origin_of(node), scope);
    }
    const Operator& converter = find_operator(node);
    if (!scope.opset) fail("the model does not say which opset it uses");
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
    if (std::ranges::count(caller.calls, &function) > 0) fail("the function calls itself");
    if (caller.depth >= kDeepestNesting) fail("functions nest more than {} deep", kDeepestNesting);
    if (call.inputs.size() > function.inputs.size()) fail("it has {} inputs, which is too many", call.inputs.size());
    check_opset(function.opset);
    Scope scope{caller.graph,
                nullptr,
                function.opset ? function.opset : model_.opset,
                std::move(call.attributes),
                origin.name + "/",
                caller.depth + 1,
                caller.calls};
    scope.calls.push_back(&function);
    scope.arguments.insert(scope.arguments.end(), function.defaults.begin(), function.defaults.end());
    call.inputs.resize(function.inputs.size());
    for (size_t index = 0; index < call.inputs.size(); ++index)
      scope.names[function.inputs[index]] = call.inputs[index];
    import_nodes(find_needed(function.nodes, function.outputs), scope);
    return results_of(function.outputs, scope);
  }

  Bound import_subgraph(const GraphProto& proto, Scope scope, const Bound& inputs) {
    const auto is_initialized = [&](const ValueInfoProto& input) {
      return std::ranges::count(proto.initializers, input.name, &TensorProto::name) > 0;
    };
    const size_t needed = proto.inputs.size() - std::ranges::count_if(proto.inputs, is_initialized);
    if (inputs.size() != needed) fail("its subgraph takes {} inputs, but is given {}", needed, inputs.size());
    for (size_t index = 0; index < needed; ++index) scope.names[proto.inputs[index].name] = inputs[index];
    import_graph(proto, scope);
    Bound results = results_of(names_of(proto.outputs), scope);
    if (std::ranges::any_of(results, is_blocked)) throw BlockedInside();
    return results;
  }

  /// A node gets one answer, however often it is imported.
  bool guess(const NodeProto& node) {
    const size_t number = guessed_.try_emplace(&node, guessed_.size()).first->second;
    if (number == guesses_.size()) guesses_.push_back(true);
    return guesses_[number];
  }

  static Bound results_of(const Names& names, const Scope& scope) {
    Bound results;
    for (const std::string_view name : names) results.push_back(scope.find(name));
    return results;
  }

  ModelProto model_;
  TensorStore tensors_;
  Symbols symbols_;
  std::unique_ptr<Graph> graph_ = std::make_unique<Graph>();
  std::unordered_map<const TensorProto*, Value> initializers_;  ///< A loop's body is imported more than once.
  std::vector<bool>& guesses_;
  std::unordered_map<const NodeProto*, size_t> guessed_;
  Blockers blockers_;
};

/// Changes the last guess first, until the model imports. If it never does, the first failure is the one to report.
std::unique_ptr<Graph> import_with_guesses(const std::string& path, const MappedFile& file) {
  constexpr int kMostAttempts = 32;
  std::vector<bool> guesses;
  std::exception_ptr first_failure;
  for (int attempt = 0; attempt < kMostAttempts; ++attempt) {
    try {
      return Importer(path, file, guesses).run();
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

std::unique_ptr<Graph> import_onnx(const std::string& path) {
  const MappedFile file(path);
  try {
    if (file.contents().empty()) fail("the file is empty");
    refuse_lfs_pointer(file, "it");
    return onnx::import_with_guesses(path, file);
  } catch (const Failure& failure) {
    fail("{}: {}", path, failure.what());
  }
}

}  // namespace kiln
