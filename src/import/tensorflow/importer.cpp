// Works back from the outputs along data edges, so that what only saves, trains or checks the model is never looked at.
// A node that fails is recorded as a blocker, and the walk goes on without blaming the nodes that read it.
#include "import/tensorflow/importer.h"

#include <algorithm>
#include <filesystem>
#include <protozero/exception.hpp>

#include "import/blockers.h"
#include "import/symbols.h"
#include "import/tensorflow/call.h"
#include "import/tensorflow/variables.h"
#include "import/weights.h"
#include "ops/arithmetic.h"

namespace kiln::tensorflow {
namespace {

namespace fs = std::filesystem;

/// What is known of an edge. A node takes the greatest state among its inputs.
struct Result {
  enum State : uint8_t {
    Ready,
    Blocked,
    Dead,  ///< It lies behind the side of a Switch that is not taken.
    Pending,
  };
  State state = Blocked;
  Value value;
};

const Operator& find_operator(std::string_view op) {
  for (const Operators family :
       {elementwise_operators(), reduction_operators(), shape_operators(), indexing_operators(), image_operators()}) {
    if (const auto found = std::ranges::find(family, op, &Operator::name); found != family.end()) return *found;
  }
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

class Importer {
 public:
  Importer(const Model& model, const MappedFile& file, const fs::path& folder)
      : model_(model), file_(file), flow_(model), variables_(model, flow_, folder / "variables" / "variables") {}

  std::unique_ptr<Graph> run(const InputRanks& ranks) {
    if (model_.outputs.empty()) fail("it has no outputs");
    for (const Port& input : model_.inputs) add_input(input, ranks);
    for (const Port& output : model_.outputs) add_output(output);
    blockers_.finish(*graph_);
    return std::move(graph_);
  }

 private:
  void add_input(const Port& input, const InputRanks& ranks) {
    blockers_.attempt(format("input \"{}\"", input.name), [&] {
      Result& result = results_[flow_.find(input.tensor)];
      const DType dtype = dtype_of(input.type);
      const auto rank = ranks.find(input.name);
      if (!input.shape && rank == ranks.end()) fail("its rank is not declared. Give it a profile or a sample");
      const Shape shape = symbols_.shape_of(input.name, input.shape ? *input.shape : Integers(rank->second, -1));
      graph_->set_origin({std::string(input.name), "input"});
      result = {Result::Ready, widen(graph_->add_input(std::string(input.name), {dtype, shape}))};
    });
  }

  void add_output(const Port& output) {
    blockers_.attempt(format("output \"{}\"", output.name), [&] {
      const auto [state, value] = evaluate(flow_.find(output.tensor));
      if (state == Result::Dead) fail("it lies in a branch that is never taken");
      if (state != Result::Ready) return;
      const DType declared = output.type != 0 && value.dtype() == DType::F32 ? dtype_of(output.type) : value.dtype();
      graph_->set_origin({std::string(output.name), "output"});
      graph_->add_output(std::string(output.name), is_narrow_float(declared) ? cast(value, declared) : value);
    });
  }

  /// Depth first, with a stack of our own, since a graph may be far deeper than the call stack.
  Result evaluate(Edge root) {
    for (stack_ = {root}; !stack_.empty();) {
      const Edge edge = stack_.back();
      const size_t height = stack_.size();
      Result& result = results_.try_emplace(edge, Result{Result::Pending}).first->second;
      if (result.state == Result::Pending) {
        const auto compute_result = [&] { result = compute(edge); };
        if (!blockers_.attempt(to_string(edge.site.origin()), compute_result)) result = {};
      }
      if (stack_.size() == height) stack_.pop_back();
    }
    return results_.at(root);
  }

  /// If the edge is Pending, it is now on the stack, and whatever needs it will be computed again afterwards.
  Result need(Edge edge) {
    const auto found = results_.find(edge);
    if (found == results_.end()) {
      stack_.push_back(edge);
      return {Result::Pending};
    }
    if (found->second.state != Result::Pending) return found->second;
    blockers_.attempt(to_string(edge.site.origin()), [] { fail("loops are not supported yet"); });
    return {};
  }

  Result compute(Edge edge) {
    const Site site = edge.site;
    if (const Result gate = gate_of(site); gate.state >= Result::Dead) return gate;
    if (const std::optional<Edge> source = flow_.passed_on(edge)) return need(*source);
    if (edge.op() == "Merge") return merge(edge);
    if (is_if(edge.op()) || edge.op() == "Switch" || edge.op() == "RefSwitch") return branch(edge);
    Result::State state = Result::Ready;
    Values inputs;
    for (size_t index = 0; index < site.node->inputs.size(); ++index) {
      const Result input = need(flow_.input(site, index));
      state = std::max(state, input.state);
      inputs.push_back(input.value);
    }
    if (state == Result::Blocked) find_operator(edge.op());
    if (state != Result::Ready) return {state};
    const Values values = convert(site, std::move(inputs));
    if (edge.index >= values.size()) fail("output {} is not supported", edge.index);
    for (size_t index = 0; index < values.size(); ++index) {
      results_.try_emplace({site, index}, Result{Result::Ready, values[index]});
    }
    return {Result::Ready, values[edge.index]};
  }

  /// TensorFlow 1 ties a node to its branch by a control edge from an Identity of the Switch.
  Result gate_of(Site site) {
    for (size_t index = 0; index < site.node->controls.size(); ++index) {
      const Site control = flow_.control(site, index);
      if (control.node->op == "Identity" && flow_.input(control, 0).op() == "Switch") return need({control});
    }
    return {Result::Ready};
  }

  Result branch(Edge edge) {
    const Result condition = need(flow_.input(edge.site, is_if(edge.op()) ? 0 : 1));
    if (condition.state != Result::Ready) return condition;
    const bool taken = holds(condition.value);
    if (is_if(edge.op())) return need(flow_.result_of(edge, taken ? "then_branch" : "else_branch"));
    return edge.index == (taken ? 1 : 0) ? need(flow_.input(edge.site, 0)) : Result{Result::Dead};
  }

  Result merge(Edge edge) {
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

  Values convert(Site site, Values inputs) {
    const NodeDef& node = *site.node;
    graph_->set_origin(site.origin());
    if (node.op == "Const") {
      const auto [elements, shape] = parse_tensor(node.field("value", kTensor).value_or(""), file_);
      return {expand(weights_.add_parameter(*graph_, site.origin().name, elements), to_shape(shape))};
    }
    if (is_variable(node.op)) return {weights_.add_parameter(*graph_, node.name, variables_.read(site))};
    const Call call(*graph_, node, std::move(inputs));
    return std::visit([&](auto function) { return Values{function(call)}; }, find_operator(node.op).convert);
  }

  const Model& model_;
  const MappedFile& file_;
  Flow flow_;
  Variables variables_;
  Symbols symbols_;
  Weights weights_;
  Blockers blockers_;
  std::unique_ptr<Graph> graph_ = std::make_unique<Graph>();
  std::map<Edge, Result> results_;
  std::vector<Edge> stack_;
};

constexpr std::string_view kSavedModel = "saved_model.pb";

/// What to do with a file in one of the formats that hold no graph, or none that we read.
std::optional<std::string_view> advice_for(const fs::path& path) {
  const fs::path extension = path.extension();
  if (extension == ".keras" || extension == ".h5" || extension == ".hdf5") {
    return "a Keras file holds no graph. Run keras.models.load_model(FILE).export(FOLDER), and compile that folder";
  }
  if (extension == ".pbtxt") return "protobuf's text format is not read. Save the model with as_text=False";
  if (extension == ".tflite") return "LiteRT files are not read. Compile the SavedModel that it was converted from";
  return std::nullopt;
}

std::unique_ptr<Graph> import_file(const fs::path& path, const InputRanks& ranks) try {
  const MappedFile file(path);
  if (const std::optional<std::string_view> advice = advice_for(path)) fail("{}", *advice);
  if (file.contents().empty()) fail("the file is empty");
  refuse_lfs_pointer(file, "it");
  // A SavedModel begins with its schema's version, and a GraphDef with a node. Either may bear the other's name.
  const bool is_saved_model = file.contents().starts_with('\x08');
  const Model model = is_saved_model ? parse_saved_model(file.contents()) : parse_graph_def(file.contents());
  return Importer(model, file, path.parent_path()).run(ranks);
} catch (const protozero::exception&) {
  fail("it is truncated or damaged, or is not a TensorFlow model");
}

}  // namespace
}  // namespace kiln::tensorflow

namespace kiln {

using tensorflow::kSavedModel;
namespace fs = std::filesystem;

bool is_tensorflow_model(const std::string& path) {
  std::error_code ignored;
  const fs::path name(path);
  return name.extension() == ".pb" || tensorflow::advice_for(name) || fs::exists(name / kSavedModel, ignored);
}

std::unique_ptr<Graph> import_tensorflow(const std::string& path, const InputRanks& ranks) try {
  std::error_code ignored;
  return tensorflow::import_file(fs::is_directory(path, ignored) ? path / fs::path(kSavedModel) : fs::path(path),
                                 ranks);
} catch (const Failure& failure) {
  fail("{}: {}", path, failure.what());
}

}  // namespace kiln
