// A lowered graph is made of inputs, constant values, Reshapes (which alias their operand) and Fused nodes, one for
// each step of the back end. Each output of the graph is, Reshapes aside, a distinct result of a Fused node.
//
// A Fused node's body is a region, and one of three kinds:
//   Loop      No anchor and no Reduce. All outputs have the same number of elements.
//   Rows      Reduces, all over the same axes of operands of one shape: the domain. Each output has as many elements as
//             the domain, or as a Reduce's result. A Reduce's result is read only for its own row.
//   Anchored  One op of the class Whole, or one claimed composite other than Gelu. Its operands are views of the
//             region's inputs (ir/view.h). All outputs have as many elements as its result, and element i of an output
//             reads element i of that result and no other. CumSum, Scatter and NonZero stand alone.
//             For a target that folds norms, a MatMul may have one or two adding Reduces of one kind beside it. Run
//             sums add up each kSummedRun neighbours in a row of a value that lines up with the result, and are
//             outputs. Row totals add up the last axis of an input that has one row for each of the result's. As in
//             Rows, they are read only for their own row, and an output may have one value for each row.
//
// An anchor's operands are dense, except that MatMul's need only a unit stride in one of their last two axes, and
// Attention's query, key and value in their last; its bias is any view. Where MatMul's right operand is a constant
// matrix, the left one's leading axes merge into one, and its rows are contiguous. No anchor reads a negative stride.
// A body may have two outputs for one value, and an input that it does not read but must run after.
//
// A body computes in f32 whatever the precision. The Fused node's own types say how values are stored: an input that is
// f16 or bf16 is widened as it is read, and the outputs listed in the attribute narrow:I are rounded to dtype:D as they
// are written. A product whose operands are stored narrow multiplies them as they are, and accumulates in f32.
#pragma once

#include "ir/graph.h"
#include "ir/view.h"

namespace kiln {

inline constexpr int64_t kSummedRun = 32;

/// Whether the node, inside a region, is its anchor.
bool is_anchor(const Node& node);

/// A Fused node, as a back end sees it.
class Region {
 public:
  explicit Region(const Node& fused);

  const Node& node() const { return *node_; }
  const Graph& body() const { return *node_->body(); }
  /// Null unless the region is anchored.
  const Node* anchor() const { return anchor_; }
  const std::vector<const Node*>& reductions() const { return reductions_; }
  /// Which kind the Reduces of an anchored region are, if it has any.
  bool has_row_totals() const;
  bool has_run_sums() const { return anchor_ != nullptr && !reductions_.empty() && !has_row_totals(); }

  /// The position among the Fused node's inputs of one of the body's inputs.
  int input_index(Value body_input) const;
  /// The value outside that one of the body's inputs stands for. It has the stored type.
  Value outer(Value body_input) const { return node_->input(input_index(body_input)); }
  /// One of the anchor's operands, as a view of one of the body's inputs.
  View operand(size_t index) const { return view_of(anchor_->input(index)); }

  /// The body's arithmetic ops in order, such as "conv add maximum".
  std::string summary() const;
  /// Floating-point operations in the anchor, counting a multiply-add as two.
  Size operations() const;

 private:
  const Node* node_;
  const Node* anchor_ = nullptr;
  std::vector<const Node*> reductions_;
};

}  // namespace kiln
