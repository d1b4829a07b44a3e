#pragma once

#include <map>
#include <random>

#include "stages/block.h"
#include "stages/recycler.h"

namespace kiln {

/// Fails unless that many elements fit. An engine file may be wrong about the sizes that cross a branch or a loop.
void check_room(int64_t room, int64_t needed);

/// Runs blocks, one run at a time. Values stay on the device and all work goes to one stream, which the host waits for
/// only to read a size or a condition.
class Machine {
 public:
  /// Offers the memory in which an output of a block should end up, so that it need not be copied there. It may be
  /// empty, and is asked at most once for each output.
  using Place = std::function<std::optional<Tensor>(int output, const Integers& shape)>;

  Machine(const Block& top, int step_count, Backend& backend, Allocator allocate);

  /// Runs the top block and waits. Every output ends up where `place` says. Returns the symbols' last values.
  Bindings run(Bindings sizes, std::vector<Tensor> inputs, const Place& place, const Call& call);
  /// Runs the top block, and gives the milliseconds that each step of each stage takes in all, by the stage's number.
  std::vector<std::vector<double>> profile(Bindings sizes, std::vector<Tensor> inputs);
  /// What the stages ahead of the first control node need. The rest depends on data.
  int64_t working_bytes(Bindings sizes);

 private:
  struct Prepared {
    Bindings sizes;
    Integers input_counts;
    std::vector<Integers> output_shapes;  ///< The largest that they can be.
    std::unique_ptr<Plan> plan;
  };

  /// What a step keeps from run to run.
  struct State {
    std::optional<Integers> checked;  ///< The values for which its checks last held.
    std::unique_ptr<Executor> executor;
    std::map<Integers, Prepared> plans;  ///< By the values of the stage's symbols.
    std::vector<double> milliseconds;
  };

  class Rows;

  std::vector<Tensor> run_block(const Block& block, std::vector<Tensor> slots, const Place& place);
  void check(const Block::Step& step);
  Prepared& prepare(const Block::Step& step);
  void run_stage(const Block::Step& step, std::vector<Tensor>& slots, const Place& place);
  std::vector<Tensor> run_control(const Block::Step& step, std::vector<Tensor> operands, const Place& place);
  void read_size(const Node& node, std::span<const Tensor> operands);
  std::vector<Tensor> run_loop(const Block::Step& step, std::vector<Tensor> values);
  std::vector<Tensor> run_custom(const Block::Step& step, std::vector<Tensor> operands);

  const Integers& values_of(std::span<const std::string> symbols);
  void copy(const Tensor& to, const Tensor& from);
  Tensor moved_to(int device, const Tensor& x);
  void wait();
  void abandon();

  const Block& top_;
  Backend& backend_;
  const int device_;
  Allocator allocate_;
  std::shared_ptr<void> own_stream_;
  Recycler memory_;
  std::vector<State> states_;
  std::minstd_rand evictions_;

  // The current run.
  Bindings sizes_;
  void* stream_ = nullptr;
  bool is_profiling_ = false;
  std::vector<Executor*> detached_;
  Integers key_;
  std::vector<Buffer> buffers_;
};

}  // namespace kiln
