#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "cpu/recipe.h"
#include "cpu/tiles.h"
#include "ir/region.h"

namespace kiln::cpu {

/// What the processor multiplies BF16 with.
enum class Bf16 { None, Vectors, Amx };

struct Settings {
  Isa isa;
  Bf16 bf16;
  int threads;
  Bindings optimum;

  /// The size at the optimum, or the largest that it can be there.
  int64_t at_optimum(const Size& size) const { return size.range(optimum).high; }
};

/// What the steps of one program share.
struct Context {
  Settings settings;
  WeightPool pool;
  std::mutex mutex;
  std::unordered_map<Value, Tensor> constants;  ///< Those that steps read as they are. Guarded by `mutex`.
};

/// Whether the node works on each element by itself, and so is an instruction of a TileProgram.
bool is_pointwise(const Node& node);
/// Whether the operand's elements are repeated to fill the result of its elementwise user.
bool is_broadcast(Value operand, const Node& user);

/// Writes a region's recipe, and knows which of the body's values are in memory so far. Asking for a value that is not
/// adds the stages that compute it; an op that is neither pointwise nor strided must have been defined by then.
class Builder {
 public:
  Builder(const Region& region, Context& context);

  const Region& region() const { return region_; }
  const Settings& settings() const { return context_.settings; }
  WeightPool& pool() const { return context_.pool; }

  /// The type that the value has in memory.
  DType stored_type(Value value) const;
  /// The stored type of the region's output if the value is its only one, else the value's own.
  DType output_type(Value value) const;
  /// Whether the value is a view of something known at build time.
  bool is_constant(Value value) const;
  /// The elements of such a value. The recipe does not keep them.
  Tensor constant(Value value, DType dtype) const;

  /// The value where it lies, with its stored type.
  Array view(Value value);
  Array view(Value value, DType dtype);
  /// With consecutive elements on the last axis.
  Array lines(Value value, DType dtype);
  Array dense(Value value, DType dtype);
  Array temporary(DType dtype, const Shape& shape);
  Array hold(Tensor elements);
  /// The dense memory that the caller will write the value to: an output if it is one, with this type.
  Array define(Value value, DType dtype);
  /// The same for an f32 value that the outputs read element by element. A lone output is computed over it in place.
  Array define_in_place(Value value);

  /// A program in the making.
  struct Emission {
    TileProgram program;
    /// Whether a value is computed from a Reduce that is one of the program's instructions. Null where there are none.
    std::function<bool(Value)> is_reduced;
    std::map<std::tuple<int, int, bool>, int> emitted;  ///< By node, result and whether it is per row.
  };
  /// The instruction that gives the value.
  int emit(Emission& emission, Value value, bool per_row = false);
  /// Emits the outputs of `count` elements that nothing has written yet.
  void emit_outputs(Emission& emission, const Size& count, bool per_row = false);

  void add(Size results, std::function<Task(const Bindings&)> bind);
  void require_positive(const Size& size);
  void set_method(std::string method, bool calls_onednn = false);
  void set_residual(Value input) { recipe_.residual = input; }
  /// Computes the outputs that are left.
  Recipe finish();

 private:
  View view_in_memory(Value value) const;
  Array add_place(Place place, DType dtype, const Shape& shape);
  Array output(int index, const Shape& shape);
  Array stored(Value value);
  void compute(Value value, const Array& to);
  void add_loop(TileProgram program, const Size& count);
  int emit_operand(Emission& emission, const Node& user, size_t index, bool per_row);
  /// A small operand that `shape` repeats a few times on its last axis, as a group norm's moments are, is written out
  /// along that axis: tiles are slow on short rows.
  Array without_short_repeats(Array operand, const Shape& shape);
  int emit_pointwise(Emission& emission, const Node& node, bool per_row);

  const Region& region_;
  Context& context_;
  Recipe recipe_;
  std::unordered_map<Value, Array> memory_;
  std::unordered_map<Value, Array> converted_;
  Values unwritten_;  ///< The body's outputs, with null for those that are taken care of.
};

}  // namespace kiln::cpu
