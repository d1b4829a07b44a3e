#include "ir/region.h"

#include <algorithm>

#include "base/error.h"
#include "ir/operations.h"

namespace kiln {

bool is_anchor(const Node& node) {
  return class_of(node.op()) == OpClass::Whole || (class_of(node.op()) == OpClass::Composite && node.op() != Op::Gelu);
}

Region::Region(const Node& fused) : node_(&fused) {
  for (const Node* node : body().nodes()) {
    if (is_anchor(*node)) anchor_ = node;
    if (node->op() == Op::Reduce) reductions_.push_back(node);
  }
}

bool Region::has_row_totals() const {
  return anchor_ != nullptr && !reductions_.empty() && view_of(reductions_.front()->input(0)).base.op() == Op::Input;
}

int Region::input_index(Value body_input) const {
  const Values& inputs = body().inputs();
  const auto id_of = [](Value input) { return input.producer().id(); };
  const auto found = std::ranges::lower_bound(inputs, id_of(body_input), {}, id_of);
  if (found == inputs.end() || *found != body_input)
    fail("{}: an operand made by {} is not in memory", node_->origin(), body_input.op());
  return static_cast<int>(found - inputs.begin());
}

std::string Region::summary() const {
  std::vector<Op> ops;
  for (const Node* node : body().nodes()) {
    if (class_of(node->op()) != OpClass::Source && node->op() != Op::Reshape) ops.push_back(node->op());
  }
  return ops.empty() ? "copy" : join(ops, " ");
}

Size Region::operations() const { return anchor_ == nullptr ? 0 : operations_of(*anchor_); }

}  // namespace kiln
