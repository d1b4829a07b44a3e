#include "compiler/trial.h"

#include <chrono>
#include <cmath>

#include "eval/interpreter.h"
#include "ir/text.h"

namespace kiln {
namespace {

Facilities quiet(Facilities facilities) {
  facilities.options.log = [log = facilities.options.log](Severity severity, const std::string& message) {
    log(severity == Severity::Progress ? severity : Severity::Debug, message);
  };
  return facilities;
}

std::vector<Argument> arguments_of(const Sample& sample) {
  std::vector<Argument> arguments;
  for (const auto& [name, tensor] : sample) {
    if (tensor.data() == nullptr && tensor.count() > 0)
      fail("a sample has only the shape of \"{}\", and its elements are needed", name);
    arguments.push_back({name.c_str(), tensor.data(), tensor.dtype(), tensor.device(), tensor.shape()});
  }
  return arguments;
}

}  // namespace

EngineFile with_graph(EngineFile file, const Graph& graph) {
  file.graph_text = to_text(graph);
  for (const Node* node : graph.nodes()) {
    if (node->op() != Op::Weight) continue;
    const Tensor& value = node->attributes().tensor();
    file.weights.try_emplace(node->attributes().text("name"),
                             EngineFile::Weight{value.storage(), value.bytes().size()});
  }
  return file;
}

void add_probe(Value x) { x.graph().add_output(format("probe {}", x.graph().outputs().size()), x); }

Trial::Trial(EngineFile file, Facilities facilities)
    : backend_(facilities.backend),
      variant_(std::move(file), quiet(std::move(facilities))),
      runner_(variant_.make_runner()) {}

std::vector<Tensor> Trial::run(const Sample& sample) {
  std::vector<Tensor> outputs = runner_->run({arguments_of(sample)});
  for (Tensor& output : outputs) {
    if (output.device() == kHost) continue;
    const Tensor far = std::exchange(output, Tensor(output.dtype(), output.shape()));
    backend_->copy({output.data(), kHost}, {far.data(), far.device()}, far.byte_count());
  }
  return outputs;
}

double Trial::milliseconds(const Sample& sample) {
  using Clock = std::chrono::steady_clock;
  constexpr int kFewestRuns = 4;
  constexpr double kLeastTotal = 50;
  const std::vector<Argument> arguments = arguments_of(sample);
  double least = INFINITY, total = 0;
  for (int count = 0; count < kFewestRuns || total < kLeastTotal; ++count) {
    const Clock::time_point start = Clock::now();
    runner_->run({arguments});
    const double taken = std::chrono::duration<double, std::milli>(Clock::now() - start).count();
    least = std::min(least, taken);
    total += taken;
  }
  return least;
}

void Discrepancy::add(const Tensor& given, const Tensor& wanted) {
  is_real_ = is_float(wanted.dtype());
  if (given.shape() != wanted.shape()) {
    lost_ = INFINITY;
    return;
  }
  const Tensor left = converted(given, DType::F64), right = converted(wanted, DType::F64);
  for (int64_t index = 0, count = left.count(); index < count; ++index) {
    const double a = left.data<double>()[index], b = right.data<double>()[index];
    if (!is_real_) {
      lost_ += a == b ? 0 : 1;
      whole_ += 1;
    } else if (std::isfinite(a) && std::isfinite(b)) {
      lost_ += (a - b) * (a - b);
      // A mask's fill would hide every other error.
      whole_ += std::abs(b) < 1e30 || a != b ? b * b : 0;
    } else if (a != b && !(std::isnan(a) && std::isnan(b))) {
      lost_ = INFINITY;
    }
  }
}

double Discrepancy::error() const { return lost_ == 0 ? 0 : is_real_ ? std::sqrt(lost_ / whole_) : lost_ / whole_; }

double error_between(const Tensor& given, const Tensor& wanted) {
  Discrepancy discrepancy;
  discrepancy.add(given, wanted);
  return discrepancy.error();
}

}  // namespace kiln
