#pragma once

#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "ir/graph.h"
#include "ir/target.h"

namespace kiln {

/// Decides which values are stored in 16 bits when they pass from one region to another: the operands of products, big
/// tables, and the activations that follow from them. Whatever needs the range or the precision of f32 keeps it.
class Storage {
 public:
  /// `nodes` are all that are not precomputed, each after its operands. The target outlives this.
  Storage(const std::vector<const Node*>& nodes, const Target& target);

  /// The type in which a node reads `loaded` from memory, for one of its operands.
  DType dtype_read(const Node& reader, size_t index, Value loaded) const;

 private:
  /// What a value is made from. An operation gives the highest of its operands'.
  enum class Source {
    Sizes,     ///< Constants and sizes alone.
    Integers,  ///< Also integer inputs: ids, masks and positions.
    Data,      ///< Also real-valued inputs, tables or statistics.
    Rounded,   ///< Also values that were stored narrow, so that rounding again loses little.
  };
  enum class Magnitude {
    Ordinary,
    Reciprocal,  ///< Of something larger than ordinary, which it will bring back.
    Grown,       ///< A square, an exponential or the result of a pinned node, before it is normalised.
    Huge,        ///< It may hold a mask constant, or was scaled by one as large.
  };
  struct Facts {
    Source source = Source::Sizes;
    Magnitude magnitude = Magnitude::Ordinary;
    bool narrows_operands = false;  ///< Of a product, or the table of a Gather.
    bool is_statistic = false;      ///< A sum or extreme, or made element for element from one.
  };

  bool is_pinned(const Node& node) const { return target_.keeps_wide && target_.keeps_wide(node); }
  /// The type of an operand of a product of bytes. Nothing for other nodes.
  std::optional<DType> byte_type(const Node& node, size_t index) const;
  Facts facts_of(Value value) const;
  Facts infer(const Node& node) const;
  Facts infer_product(const Node& node, Source source) const;
  Magnitude infer_magnitude(const Node& node) const;
  Magnitude magnitude_of(Value value) const;
  bool fits(Value constant) const;
  /// No less than the largest magnitude among a constant's elements, and exact wherever it is `limit` or more.
  double largest(Value constant, double limit) const;
  double bound(Value constant) const;

  const Target& target_;
  DType narrow_;
  std::unordered_set<Value> under_logarithms_;
  std::unordered_map<Value, Facts> facts_;
  mutable std::unordered_map<Value, double> bounds_;
};

}  // namespace kiln
