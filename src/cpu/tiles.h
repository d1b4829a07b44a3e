// Pointwise work runs one tile at a time: each instruction is a SIMD loop over a tile that is small enough for all
// intermediate values to stay in the L1 cache. The elements of every value, in row-major order, are seen as a matrix
// whose number of columns is chosen when sizes are bound.
#pragma once

#include <vector>

#include "cpu/recipe.h"
#include "cpu/reducer.h"
#include "cpu/simd/copy.h"

namespace kiln::cpu {

inline constexpr int64_t kTileElements = 4096;

struct Tile {
  int64_t row, rows;
  int64_t column, columns;
};

/// A list of instructions, each named by its position. One that is `per_row` has one element for each row, and is
/// repeated along the row for the instructions that are not.
class TileProgram {
 public:
  explicit TileProgram(Isa isa) : isa_(isa) {}

  bool is_empty() const { return instructions_.empty(); }
  int read(const Array& array, DType dtype, bool per_row);
  int apply(Op op, const std::vector<int>& operands, DType dtype, bool per_row);
  int apply(ElementwiseLoop loop, const std::vector<int>& operands, DType dtype, bool per_row);
  /// A kernel from f32 to f32.
  int apply(MapKernel kernel, const std::vector<int>& operands, bool per_row);
  /// The tiles of a program that reduces must hold whole rows.
  int reduce(Op combine, int operand);
  /// `to` is dense, and all of its place.
  void write(int value, const Array& to, bool per_row);

 private:
  friend class BoundTiles;

  struct Instruction {
    enum class Kind { Read, Vector, Scalar, Reduce };
    Kind kind;
    DType dtype;
    bool per_row;
    std::vector<int> operands;
    Array source;
    MapKernel vector = nullptr;
    ElementwiseLoop scalar = nullptr;
    Reducer reducer;
    /// For a value that is narrowed to f16 to be stored: the test of its operand.
    decltype(MapKernels::overflows_half) overflows = nullptr;
    int destination = -1;  ///< The place where the result goes, if not in a register.
    int64_t width = byte_size(dtype);
  };

  int add(Instruction instruction);

  Isa isa_;
  std::vector<Instruction> instructions_;
};

/// A program, which must outlive it, at one set of sizes.
class BoundTiles {
 public:
  /// With zero `columns`, it picks the number that suits its operands best.
  BoundTiles(const TileProgram& program, const Bindings& sizes, int64_t count, int64_t columns = 0);

  int64_t rows() const { return rows_; }
  int64_t columns() const { return columns_; }
  /// The largest tile that `run` takes.
  int64_t tile_rows() const { return tile_rows_; }
  int64_t tile_columns() const { return tile_columns_; }
  /// About how many cycles all tiles take.
  int64_t work() const;

  /// If it is wanted, gives the last instruction's result. That does not repeat, and lasts until the thread's next run.
  Block run(const Frame& frame, const Tile& tile, bool wants_result = false) const;
  /// Runs a part of the matrix of any size.
  void cover(const Frame& frame, const Tile& part) const;

 private:
  using Instruction = TileProgram::Instruction;
  using Kind = Instruction::Kind;

  /// An array's axes, merged. Where `is_matrix`, the last holds the columns and the others the rows.
  struct Source {
    BoundArray array;
    bool is_matrix = false;
    bool is_dense = false;
  };

  /// An array that is read or written from start to end.
  struct Stream {
    int place;
    int64_t offset, width;
  };

  void assign_registers();
  void find_streams();
  void prefetch(const Frame& frame, int64_t first, int64_t count) const;
  void compute(const Instruction& instruction, const Block& result, const Block* operands, int64_t rows,
               int64_t columns) const;
  Block read(const Source& source, const Frame& frame, const Tile& tile, int64_t columns, const Block& to,
             bool must_copy) const;

  const std::vector<Instruction>& instructions_;
  CopyKernel copy_;
  std::vector<Source> sources_;
  std::vector<Stream> streams_;
  std::vector<int> registers_;
  int register_count_ = 0;
  int64_t rows_, columns_;
  int64_t tile_elements_ = kTileElements;  ///< Fewer where they are 64 bits wide.
  int64_t tile_rows_, tile_columns_;
};

/// Runs all tiles, on all threads.
Task loop_task(const TileProgram& program, const Bindings& sizes, int64_t count, int64_t columns = 0);

}  // namespace kiln::cpu
