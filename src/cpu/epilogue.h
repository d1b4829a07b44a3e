// What follows an anchor. Its usual start, a bias, a residual and a clamp, is applied in the kernel's registers; the
// rest runs as tiles over each part of the result while that is in the cache.
#pragma once

#include "cpu/builder.h"
#include "cpu/simd/finish.h"

namespace kiln::cpu {

/// An op that is the only reader of a value, Reshapes aside, and its other operand if it has two.
struct Link {
  const Node* node;
  Value other;
};

std::optional<Link> next_link(Value value, Op op);
/// NaN unless the value is one constant number.
float number_in(const Builder& builder, Value x);

struct Limits {
  float low = Finish().low;
  float high = Finish().high;

  /// Moves `value` past the clamp that follows it, if any.
  void take(const Builder& builder, Value& value);
};

/// The longest chain of ops after the anchor that is clamp(result + bias + residual), with any of them left out.
struct Ending {
  Ending(Builder& builder, const Node& anchor, bool takes_narrow_residual = false);

  Value value;                    ///< The end of the chain.
  std::optional<Array> bias;      ///< One f32 for each position on the last axis.
  std::optional<Array> residual;  ///< Dense.
  Value residual_input;           ///< The body's input that is the residual, if nothing else reads it.
  Limits limits;
};

/// Whether every output reads `value` element for element, if at all, or else through a Reduce.
bool feeds_pointwise(const Region& region, Value value);

/// Computes the outputs that are left from `value`, which is in memory, if they read it element for element.
TileProgram remaining_tiles(Builder& builder, Value value);

class BoundEpilogue;

/// Defines the value that the kernel writes, as dense f32, and takes care of the region's outputs.
class Epilogue {
 public:
  /// Without `takes_tiles`, what is not part of the ending is left to a later pass.
  Epilogue(Builder& builder, const Node& anchor, bool takes_tiles = true);
  /// It must outlive the result.
  BoundEpilogue at(const Bindings& sizes) const;

 private:
  friend class BoundEpilogue;
  Ending ending_;
  Shape shape_;
  int result_;
  TileProgram rest_;
};

/// The result is a matrix with one column for each position on the anchor's last axis.
class BoundEpilogue {
 public:
  BoundEpilogue(const Epilogue& epilogue, const Bindings& sizes);

  int64_t columns() const { return rest_.columns(); }
  float* result(const Frame& frame, int64_t row, int64_t column) const;
  /// For the part of the result that starts at this element.
  Finish finish(const Frame& frame, int64_t row, int64_t column) const;
  /// The same for one of several sums over the depth, each of which is added to the result so far.
  Finish partial_finish(const Frame& frame, int64_t row, int64_t column, bool is_first, bool is_last) const;
  /// To be called once for each part of the result, after it is written.
  void complete(const Frame& frame, const Tile& part) const { rest_.cover(frame, part); }

 private:
  const Epilogue& epilogue_;
  std::optional<BoundArray> residual_;
  BoundTiles rest_;
};

}  // namespace kiln::cpu
