#pragma once

#include <unordered_map>

#include "cuda/generate/indexer.h"

namespace kiln::cuda {

/// The conditions under which an element is wanted: each size is at least zero. Where they fail its index may be out of
/// range, so nothing is read, and its value is arbitrary.
using Guard = std::vector<Size>;

/// Writes the code for any value of a region at any index. Movement ops become arithmetic on the index.
class Emitter {
 public:
  Emitter(const Problem& problem, int lanes, bool members = false);

  Writer& writer() { return writer_; }
  Indexer& indexer() { return indexer_; }
  const Region& region() const { return writer_.problem().region; }

  Code value(Value x, const Index& index, const Guard& guard = {});
  /// From now on `x` is this, whatever index is asked for: an accumulator, or a row's statistic.
  void define(Value x, Code code) { defined_[x] = std::move(code); }
  /// The lanes' elements of a dense array, widened; zeros where the guard fails.
  Code load(const Code& address, DType dtype, bool is_weight, const Size& position, const Guard& guard);
  /// About how many registers hold what a stage has loaded.
  int64_t loaded_registers(Stage stage) const;
  Code condition(const Guard& guard);

  /// The sum of the lanes' elements of `x`, at an index of a shape with as many elements.
  Code sum_lanes(Value x, const Index& index, const Shape& shape);
  /// Computes one of the region's outputs at an index of a shape with as many elements.
  void compute_output(int output, const Index& index, const Shape& shape, const Guard& guard = {});
  /// Stores what has been computed, where `only` holds too. Stores come last because no load can be moved past one.
  /// With `has_watch`, a Watch of that name is in scope (see overflow.cuh).
  void store_outputs(const Guard& only = {}, bool has_watch = false);

 private:
  struct Store {
    int output;
    Size position;
    Code value;
    Guard guard;
  };

  Code compute(const Node& node, const Index& index, const Guard& guard);
  Code table(const Node& node, const Index& index);
  Code elementwise(const Node& node, const Index& index, const Guard& guard);
  Code apply(const Node& node, const std::vector<Code>& operands);
  /// A variable for the result of arithmetic.
  Code result(DType dtype, Code expression);
  Code pad(const Node& node, const Index& index, const Guard& guard);
  Code concat(const Node& node, const Index& index, const Guard& guard);
  Code gather(const Node& node, const Index& index, const Guard& guard);
  /// The first lane's position, if the lanes are neighbours and aligned, so that one access serves them.
  std::optional<Size> packet_start(const Size& position, const Code& wanted);

  Writer writer_;
  Indexer indexer_{writer_};
  bool approximates_;
  std::unordered_map<Value, Code> defined_;
  std::vector<Store> stores_;
  std::map<std::string, std::pair<Stage, int64_t>> loads_;  ///< The registers of each, by name.
};

/// Adds the conditions for 0 <= coordinate < size.
Guard within(Guard guard, const Size& coordinate, const Size& size);

/// The value that a Reduce or Pool starts from.
Code identity_of(Op combine, DType dtype);

/// The widest of 8, 4, 2 and 1 lanes that divides `count` and suits the region's element types.
int widest_lanes(const Region& region, const Size& count);

}  // namespace kiln::cuda
