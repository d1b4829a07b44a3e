// Each product is computed both ways, and an extra input says which one's lower result goes on.
#include "compiler/sensitivity.h"

#include <algorithm>

#include "compiler/calibration.h"
#include "compiler/precision_plan.h"
#include "ops/arithmetic.h"

namespace kiln {
namespace {

constexpr const char* kChoice = "the product to lower";

class Switchboard {
 public:
  explicit Switchboard(Graph& graph) : choice_(graph.add_input(kChoice, {DType::I64, {}})) {}

  void add(const std::string& exception, const Node& product, Value lowered) {
    const auto place = std::ranges::find(entries, exception, &Sensitivity::exception) - entries.begin();
    if (place == std::ssize(entries)) entries.push_back({exception, product.origin(), 0});
    const Value is_chosen = equal(choice_, static_cast<double>(place));
    product.graph().replace(product.output(),
                            make(product.graph(), Op::Select, {is_chosen, lowered, product.output()}));
  }

  std::vector<Sensitivity> entries;

 private:
  Value choice_;
};

void switch_bytes(Graph& graph, const EngineFile& file, const Backend& backend, Switchboard& board) {
  const CalibrationTable table = parse_table(PrecisionPlan::of(file).calibration);
  const bool floats = file.precision == Precision::FP8;
  const Target target = backend.target(base_precision(file.precision, backend));
  for (const Site& site : find_sites(graph)) {
    if (!table.contains(site.key)) continue;
    for (const Node* product : quantizable_products(site, floats, target))
      board.add(site.key, *product, quantized_product(site, *product, table.at(site.key), floats));
  }
}

void switch_narrow(Graph& graph, DType narrow, Switchboard& board) {
  for (const Node* node : graph.nodes()) {
    const Op op = node->op();
    const bool is_product = op == Op::MatMul || op == Op::Conv || op == Op::ConvTranspose || op == Op::Attention;
    if (!is_product || node->output().dtype() != DType::F32 || node->output().is_constant()) continue;
    graph.set_origin(node->origin());
    Values operands = node->inputs();
    for (Value& operand : std::span(operands).first(op == Op::Attention ? 3 : 2)) operand = convert(operand, narrow);
    board.add(node->origin().name, *node, convert(remake(*node, operands), narrow));
  }
}

}  // namespace

std::vector<Sensitivity> rank_products(const EngineFile& file, const Facilities& facilities, Sample sample) {
  const std::unique_ptr<Graph> graph = file.graph();
  Switchboard board(*graph);
  if (is_quantized(file.precision)) {
    switch_bytes(*graph, file, *facilities.backend, board);
  } else {
    switch_narrow(*graph, storage_type(file.precision), board);
  }
  EngineFile switched = with_graph(at_precision(file, Precision::FP32), *graph);
  switched.options.erase("strict");
  Trial trial(std::move(switched), facilities);
  const auto run = [&](int64_t choice) {
    sample[kChoice] = Tensor::from_integers(DType::I64, {}, std::span(&choice, 1));
    return trial.run(sample);
  };

  const std::vector<Tensor> exact = run(-1);
  for (int64_t place = 0; place < std::ssize(board.entries); ++place) {
    facilities.options.log(Severity::Progress,
                           format("measuring product {} of {} in {}", place + 1, board.entries.size(), file.precision));
    const std::vector<Tensor> outputs = run(place);
    double& error = board.entries[place].error;
    for (size_t index = 0; index < outputs.size(); ++index)
      error = std::max(error, error_between(outputs[index], exact[index]));
  }
  std::ranges::stable_sort(board.entries, std::greater(), &Sensitivity::error);
  return board.entries;
}

}  // namespace kiln
