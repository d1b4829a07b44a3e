// What calibration, the search for a precision and verification share: a changed copy of a model, and a measure of
// error.
#pragma once

#include "compiler/variant.h"

namespace kiln {

/// The file with another graph over the same weights.
EngineFile with_graph(EngineFile file, const Graph& graph);
/// Makes the value a further output of its graph.
void add_probe(Value x);

/// A variant that is built quietly, to be measured. An overflow is a failure, and not a reason to run wider.
class Trial {
 public:
  Trial(EngineFile file, Facilities facilities);

  /// The outputs, on the host.
  std::vector<Tensor> run(const Sample& sample);
  /// The least of several runs.
  double milliseconds(const Sample& sample);
  const EngineFile& file() const { return variant_.file(); }

 private:
  std::shared_ptr<Backend> backend_;
  Variant variant_;
  std::unique_ptr<Runner> runner_;
};

/// The error of one output over any number of runs: relative L2 for floats, and else the share of elements that differ.
/// It is infinite where shapes differ, or an infinity or NaN is not matched.
class Discrepancy {
 public:
  void add(const Tensor& given, const Tensor& wanted);
  double error() const;

 private:
  double lost_ = 0, whole_ = 0;
  bool is_real_ = true;
};

double error_between(const Tensor& given, const Tensor& wanted);

}  // namespace kiln
