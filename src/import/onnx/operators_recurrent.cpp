#include <algorithm>
#include <cctype>

#include "import/onnx/operators.h"
#include "ops/activations.h"
#include "ops/recurrent.h"
#include "ops/shapes.h"

namespace kiln::onnx {
namespace {

struct Function {
  std::string_view name;  ///< In lower case.
  Value (*apply)(Value x, double alpha, double beta);
  /// The defaults of the parameters that it takes.
  std::optional<double> alpha;
  std::optional<double> beta;
};

constexpr Function kFunctions[] = {
    {"affine", [](Value x, double alpha, double beta) { return x * alpha + beta; }, 1, 0},
    {"elu", [](Value x, double alpha, double) { return elu(x, alpha); }, 1},
    {"hardsigmoid", hard_sigmoid, 0.2, 0.5},
    {"leakyrelu", [](Value x, double alpha, double) { return leaky_relu(x, alpha); }, 0.01},
    {"relu", [](Value x, double, double) { return relu(x); }},
    {"scaledtanh", [](Value x, double alpha, double beta) { return tanh(x * beta) * alpha; }, 1, 1},
    {"sigmoid", [](Value x, double, double) { return sigmoid(x); }},
    {"softplus", [](Value x, double, double) { return softplus(x); }},
    {"softsign", [](Value x, double, double) { return softsign(x); }},
    {"tanh", [](Value x, double, double) { return tanh(x); }},
    {"thresholdedrelu", [](Value x, double alpha, double) { return select(less(alpha, x), x, 0); }, 1},
};

/// Sets the layer's activations, unless they are those of some cell.
void read_activations(Call& call, RecurrentLayer& layer, const std::vector<std::string>& usual) {
  const auto parameters = [&](std::string_view name) {
    return call.has(name) ? call.reals(name) : std::vector<double>();
  };
  std::vector<double> alphas = parameters("activation_alpha"), betas = parameters("activation_beta");
  if (!call.has("activations")) return;
  std::vector<std::string> names;
  for (const std::string_view name : call.texts("activations")) {
    std::ranges::transform(name, std::back_inserter(names.emplace_back()),
                           [](unsigned char letter) { return std::tolower(letter); });
  }
  const size_t needed = usual.size() * layer.recurrence.backwards.size();
  if (names.size() < needed) fail("it needs {} activations, but has {}", needed, names.size());
  names.resize(needed);
  const auto repeats = [&](const std::vector<std::string>& pattern) {
    size_t next = 0;
    return std::ranges::all_of(names,
                               [&](const std::string& name) { return name == pattern[next++ % pattern.size()]; });
  };
  if (repeats(usual)) return;
  if (layer.recurrence.cell == Cell::Tanh && repeats({"relu"})) {
    layer.recurrence.cell = Cell::Relu;
    return;
  }
  const auto consume = [](std::vector<double>& given, std::optional<double> fallback) {
    if (!fallback || given.empty()) return fallback.value_or(0);
    const double first = given.front();
    given.erase(given.begin());
    return first;
  };
  for (const std::string& name : names) {
    const Function* function = std::ranges::find(kFunctions, name, &Function::name);
    if (function == std::end(kFunctions)) fail("there is no activation \"{}\"", name);
    const double alpha = consume(alphas, function->alpha), beta = consume(betas, function->beta);
    layer.activations.emplace_back([=](Value x) { return function->apply(x, alpha, beta); });
  }
}

Values import_recurrent(Call& call, Cell cell, const std::vector<std::string>& usual_activations) {
  const auto optional = [&](size_t index) { return call.has_input(index) ? call.input(index) : Value(); };
  const bool is_batch_first = call.flag("layout");
  const auto swapped = [&](Value x) { return x && is_batch_first ? transpose(x, {1, 0, 2}) : x; };
  const auto backwards =
      call.choice<Integers>("direction", {{"forward", {0}}, {"reverse", {1}}, {"bidirectional", {0, 1}}});
  RecurrentLayer layer{{cell, backwards}, call.input(1), call.input(2)};
  if (call.has("hidden_size")) {
    call.graph().require(layer.hidden_weights.size(normalize_axis(2, layer.hidden_weights.rank())),
                         Requirement::Relation::Equal, call.integer("hidden_size"),
                         "the weights have {} units, but hidden_size is {}");
  }
  if (const Value bias = optional(3)) {
    const Values halves = split(bias, 1, Shape(2, floor_divide(sizes_between(bias, 1, 2).front(), 2)));
    layer.input_bias = halves[0];
    layer.hidden_bias = halves[1];
  }
  if (call.has("clip")) layer.clip = call.real("clip");
  read_activations(call, layer, usual_activations);
  RecurrentState initial{swapped(optional(5))};
  if (cell == Cell::Lstm) {
    initial.cell = swapped(optional(6));
    layer.peepholes = optional(7);
    layer.couples_gates = call.flag("input_forget");
  }

  const Value lengths = optional(4);
  const auto [steps, last] = recurrent(swapped(call.input(0)), layer, initial, lengths);
  Values results{transpose(steps, is_batch_first ? Integers{1, 0, 2, 3} : Integers{0, 2, 1, 3})};
  for (const Value state : {last.hidden, last.cell}) {
    // As in ONNX Runtime, a sequence of no steps ends in zeros. The specification is silent.
    if (state) results.push_back(swapped(lengths ? select(unsqueeze(less(0, lengths), {1}), state, 0) : state));
  }
  return results;
}

Values import_gru(Call& call) {
  return import_recurrent(call, call.flag("linear_before_reset") ? Cell::Gru : Cell::GruResetFirst,
                          {"sigmoid", "tanh"});
}

constexpr Operator kRecurrentOperators[] = {
    {"GRU", import_gru},
    {"LSTM", [](Call& call) { return import_recurrent(call, Cell::Lstm, {"sigmoid", "tanh", "tanh"}); }},
    {"RNN", [](Call& call) { return import_recurrent(call, Cell::Tanh, {"tanh"}); }},
};

}  // namespace

Operators recurrent_operators() { return kRecurrentOperators; }

}  // namespace kiln::onnx
