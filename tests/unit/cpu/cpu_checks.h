#pragma once

#include <gtest/gtest.h>

#include <array>

#include "cpu/backend.h"

namespace kiln {

struct CpuChoice {
  cpu::Isa isa = cpu::Isa::Avx512;
  Precision precision = Precision::FP32;
  int threads = 1;
  Bindings optimum;
};

/// A graph, which must outlive it, lowered and compiled for the CPU.
class CpuEngine {
 public:
  CpuEngine(const Graph& graph, const CpuChoice& choice);

  /// Runs the plan for these sizes, which is kept. Fails if a step writes past an output.
  std::vector<Tensor> run(std::span<const Tensor> inputs, const Bindings& sizes);
  /// The largest relative error against the interpreter, on the graph before lowering.
  double error(std::span<const Tensor> inputs, const Bindings& sizes);
  /// The same on seeded inputs.
  double error(const Bindings& sizes = {});
  /// Of the steps, such as "simd panels".
  std::string methods() const;
  const Graph& lowered() const { return *lowered_; }

 private:
  const Graph& graph_;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Graph> lowered_;
  std::unique_ptr<Program> program_;
  std::unique_ptr<Executor> executor_;
  std::map<std::string, std::unique_ptr<Plan>> plans_;
};

/// Runs a test with each instruction set that this processor has.
class EachIsa : public testing::TestWithParam<cpu::Isa> {
 protected:
  void SetUp() override;
};

inline std::string isa_name(const testing::TestParamInfo<cpu::Isa>& info) {
  return std::array{"Portable", "Avx2", "Avx512"}.at(info.index);
}

#define FOR_EACH_ISA(Suite)        \
  class Suite : public EachIsa {}; \
  INSTANTIATE_TEST_SUITE_P(Cpu, Suite, testing::Values(cpu::Isa::Portable, cpu::Isa::Avx2, cpu::Isa::Avx512), isa_name)

Bindings with_sizes(std::initializer_list<std::pair<std::string, int64_t>> sizes);

}  // namespace kiln
