#include "cpu/selection.h"

#include <algorithm>

#include "cpu/threads.h"
#include "eval/selection.h"

namespace kiln::cpu {

void add_selection(Builder& builder, const Node& node) {
  std::vector<Array> operands;
  for (const Value input : node.inputs()) operands.push_back(builder.dense(input, input.dtype()));
  const Array result = builder.define(node.output(), node.output().dtype());
  builder.set_method("scalar");
  builder.add(node.output().count(), [=, &node](const Bindings& sizes) -> Task {
    std::vector<BoundArray> bound;
    for (const Array& operand : operands) bound.push_back(operand.at(sizes));
    return [&node, bound, result = result.at(sizes)](const Frame& frame) {
      std::vector<Tensor> inputs;
      for (const BoundArray& operand : bound) inputs.push_back(operand.borrow(frame));
      const Tensor output = result.borrow(frame);
      const int64_t entries = result.shape[0];
      const int64_t jobs = std::min<int64_t>(entries, int64_t{8} * thread_count());
      parallel_for(jobs, 2 * inputs[0].count() + 16 * output.count(), [&](int64_t job) {
        select_into(node, inputs, output, entries * job / jobs, entries * (job + 1) / jobs);
      });
    };
  });
}

}  // namespace kiln::cpu
