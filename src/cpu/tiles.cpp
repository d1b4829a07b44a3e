#include "cpu/tiles.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "cpu/threads.h"

namespace kiln::cpu {
namespace {

constexpr int kMostOperands = 4;

/// The block itself, or a copy in `spare` if it repeats along its rows.
Block spread(CopyKernel copy, const Block& block, int64_t width, const Tile& tile, void* spare) {
  if (!block.repeats) return block;
  const bool is_one_number = block.stride == 0 && tile.columns >= 256;  // Then one long row serves for all.
  copy({width, is_one_number ? 1 : tile.rows, tile.columns, tile.columns, 1, block.stride, 0}, spare, block.data);
  return {spare, is_one_number ? 0 : tile.columns};
}

}  // namespace

int TileProgram::add(Instruction instruction) {
  instructions_.push_back(std::move(instruction));
  return static_cast<int>(instructions_.size()) - 1;
}

int TileProgram::read(const Array& array, DType dtype, bool per_row) {
  const int value = add({Instruction::Kind::Read, array.dtype, per_row, {}, array});
  return array.dtype == dtype ? value : apply(Op::Cast, {value}, dtype, per_row);
}

int TileProgram::apply(Op op, const std::vector<int>& operands, DType dtype, bool per_row) {
  const DType from = instructions_[operands.back()].dtype;
  if (const MapKernel kernel = from == DType::F32 && dtype == from ? map_kernels(isa_).of(op) : nullptr) {
    return apply(kernel, operands, per_row);
  }
  return apply(wide_loop(isa_, op, from, dtype), operands, dtype, per_row);
}

int TileProgram::apply(ElementwiseLoop loop, const std::vector<int>& operands, DType dtype, bool per_row) {
  return add(
      {.kind = Instruction::Kind::Scalar, .dtype = dtype, .per_row = per_row, .operands = operands, .scalar = loop});
}

int TileProgram::apply(MapKernel kernel, const std::vector<int>& operands, bool per_row) {
  return add({.kind = Instruction::Kind::Vector,
              .dtype = DType::F32,
              .per_row = per_row,
              .operands = operands,
              .vector = kernel});
}

int TileProgram::reduce(Op combine, int operand) {
  const DType dtype = instructions_[operand].dtype;
  return add({.kind = Instruction::Kind::Reduce,
              .dtype = dtype,
              .per_row = true,
              .operands = {operand},
              .reducer = {isa_, combine, dtype}});
}

void TileProgram::write(int value, const Array& to, bool per_row) {
  const Instruction& last = instructions_[value];
  if (last.destination >= 0 || last.dtype != to.dtype || last.per_row != per_row) {
    const bool narrows = last.dtype == DType::F32 && to.dtype == DType::F16;
    value = apply(Op::Cast, {value}, to.dtype, per_row);
    if (narrows) instructions_[value].overflows = map_kernels(isa_).overflows_half;
  }
  instructions_[value].destination = to.place;
}

BoundTiles::BoundTiles(const TileProgram& program, const Bindings& sizes, int64_t count, int64_t columns)
    : instructions_(program.instructions_),
      copy_(copy_kernel(program.isa_)),
      sources_(instructions_.size()),
      columns_(columns) {
  constexpr int64_t kCachedElements = 32 << 10;
  constexpr int64_t kFewestColumns = 8;
  constexpr int64_t kTransposedColumns = 64;
  int64_t common = count;
  bool holds_whole_rows = false;
  for (size_t index = 0; index < instructions_.size(); ++index) {
    holds_whole_rows |= instructions_[index].kind == Kind::Reduce;
    if (instructions_[index].width > 4) tile_elements_ = kTileElements / 4;
    if (instructions_[index].kind != Kind::Read) continue;
    BoundArray& array = sources_[index].array = instructions_[index].source.at(sizes);
    merge_axes(array.shape, std::array{&array.strides});
    sources_[index].is_dense = array.strides == Integers{1};
    common = std::gcd(common, array.shape.back());
  }
  if (columns_ == 0) columns_ = common < kFewestColumns ? count : common;
  rows_ = count / columns_;

  int64_t widest = holds_whole_rows ? columns_ : tile_elements_;
  for (size_t index = 0; index < instructions_.size(); ++index) {
    if (instructions_[index].kind != Kind::Read) continue;
    auto& [array, is_matrix, is_dense] = sources_[index];
    const int64_t length = instructions_[index].per_row ? rows_ : columns_;
    is_matrix = array.shape.back() % length == 0;
    if (!is_matrix) continue;
    const int64_t stride = array.strides.back();
    array.shape.back() /= length;
    array.strides.back() *= length;
    merge_axes(array.shape, std::array{&array.strides});
    if (std::abs(stride) > 1 && array.shape.back() > 1 && array.strides.back() == 1 && !holds_whole_rows) {
      widest = std::max(kTransposedColumns, tile_elements_ / array.shape.back() / 16 * 16);
    }
    array.shape.push_back(length);
    array.strides.push_back(length == 1 ? 1 : stride);
  }
  tile_columns_ = std::min(columns_, round_up(ceil_divide(columns_, ceil_divide(columns_, widest)), 16));
  tile_rows_ = std::clamp<int64_t>(tile_elements_ / tile_columns_, 1, rows_);
  assign_registers();
  if (count > kCachedElements) find_streams();
}

void BoundTiles::find_streams() {
  for (size_t index = 0; index < instructions_.size(); ++index) {
    const Instruction& instruction = instructions_[index];
    if (instruction.per_row) continue;
    if (instruction.destination >= 0) streams_.push_back({instruction.destination, 0, instruction.width});
    const BoundArray& array = sources_[index].array;
    if (sources_[index].is_dense) streams_.push_back({array.place, array.offset, instruction.width});
  }
}

void BoundTiles::prefetch(const Frame& frame, int64_t first, int64_t count) const {
  for (const auto& [place, offset, width] : streams_) {
    const std::byte* start = advanced(frame.places[place], (offset + first) * width);
    for (int64_t byte = 0; byte < count * width; byte += 64) __builtin_prefetch(start + byte, 0, 2);
  }
}

void BoundTiles::assign_registers() {
  std::vector<int> last_reader(instructions_.size(), -1);
  for (int index = 0; index < std::ssize(instructions_); ++index) {
    for (const int operand : instructions_[index].operands) last_reader[operand] = index;
  }
  std::vector<int> free;
  for (int index = 0; index < std::ssize(instructions_); ++index) {
    if (free.empty()) free.push_back(register_count_++);
    registers_.push_back(free.back());
    free.pop_back();
    for (const int operand : instructions_[index].operands) {
      if (last_reader[operand] != index) continue;
      last_reader[operand] = -1;
      free.push_back(registers_[operand]);
    }
  }
}

int64_t BoundTiles::work() const {
  int64_t cycles_for_16 = 2;
  for (const Instruction& instruction : instructions_)
    cycles_for_16 += instruction.per_row ? 0 : instruction.kind == Kind::Scalar ? 4 : 2;
  return rows_ * columns_ * cycles_for_16 / 16;
}

Block BoundTiles::read(const Source& source, const Frame& frame, const Tile& tile, int64_t columns, const Block& to,
                       bool must_copy) const {
  const auto& [place, dtype, offset, shape, strides] = source.array;
  const int64_t width = byte_size(dtype);
  std::byte* data = source.array.data(frame);
  if (source.is_matrix) {
    const size_t rank = shape.size() - 1;
    const int64_t height = shape[rank - 1];
    // The rows lie evenly apart until the next outer axis moves on.
    for (int64_t done = 0; done < tile.rows;) {
      const int64_t row = tile.row + done;
      const int64_t rows = rank == 1 ? tile.rows : std::min(tile.rows - done, height - row % height);
      std::byte* start =
          data + (offset_at(row, std::span(shape).first(rank), strides) + tile.column * strides[rank]) * width;
      if (!must_copy && rows == tile.rows && (strides[rank] == 0 || strides[rank] == 1))
        return {start, strides[rank - 1], strides[rank] == 0};
      copy_({width, rows, tile.columns, to.stride, 1, strides[rank - 1], strides[rank]}, to.row(done, width), start);
      done += rows;
    }
    return to;
  }
  const int64_t together = tile.columns == columns ? tile.rows : 1;
  for (int64_t row = 0; row < tile.rows; row += together) {
    read_strided(shape, strides, width, data, (tile.row + row) * columns + tile.column, together * tile.columns,
                 to.row(row, width));
  }
  return to;
}

void BoundTiles::compute(const Instruction& instruction, const Block& result, const Block* operands, int64_t rows,
                         int64_t columns) const {
  if (instruction.kind == Kind::Reduce) return instruction.reducer.each_row(result.data, operands[0], rows, columns);
  const size_t count = instruction.operands.size();
  const auto runs_on = [&](const Block& block) { return block.stride == (block.repeats ? 0 : columns); };
  if (runs_on(result) && std::all_of(operands, operands + count, runs_on)) columns *= std::exchange(rows, 1);
  if (instruction.kind == Kind::Vector) return instruction.vector(result, operands, rows, columns);
  for (int64_t row = 0; row < rows; ++row) {
    std::array<const void*, 3> from{};
    for (size_t index = 0; index < count; ++index)
      from[index] = operands[index].row(row, instructions_[instruction.operands[index]].width);
    instruction.scalar(result.row(row, instruction.width), from[0], from[1], from[2], columns);
  }
}

Block BoundTiles::run(const Frame& frame, const Tile& tile, bool wants_result) const {
  static thread_local Workspace workspace;
  // The odd size keeps registers from sharing cache sets.
  const int64_t register_bytes = round_up(std::max(kTileElements, tile_columns_) * 8, 4096) + 576;
  const int64_t file_bytes = (register_count_ + kMostOperands) * register_bytes;
  std::byte* spares = workspace.reserve(file_bytes + instructions_.size() * sizeof(Block));
  std::byte* registers = spares + kMostOperands * register_bytes;
  auto* values = reinterpret_cast<Block*>(spares + file_bytes);

  // Each instruction fetches its share of the next tile, so that memory is busy while the others compute.
  const int64_t elements = tile.rows * tile.columns;
  const int64_t share = round_up(ceil_divide(elements, std::ssize(instructions_)), 16);
  const bool prefetches = !streams_.empty() && (tile.rows == 1 || tile.columns == columns_);
  for (size_t index = 0; index < instructions_.size(); ++index) {
    if (prefetches) prefetch(frame, tile.row * columns_ + tile.column + elements + index * share, share);
    const Instruction& instruction = instructions_[index];
    // Values for each row are computed side by side, as one row.
    const Tile part = instruction.per_row ? Tile{0, 1, tile.row, tile.rows} : tile;
    const bool is_written = instruction.destination >= 0;
    Block& result = values[index] = {registers + registers_[index] * register_bytes, part.columns};
    if (is_written) {
      result = {
          advanced(frame.places[instruction.destination], (part.row * columns_ + part.column) * instruction.width),
          columns_};
    }
    if (instruction.kind == Kind::Read) {
      result = read(sources_[index], frame, part, instruction.per_row ? rows_ : columns_, result, is_written);
      continue;
    }
    const bool reads_rows = !instruction.per_row || instruction.kind == Kind::Reduce;
    const Tile& from = reads_rows ? tile : part;
    std::array<Block, kMostOperands> operands;
    for (size_t position = 0; position < instruction.operands.size(); ++position) {
      const Instruction& producer = instructions_[instruction.operands[position]];
      Block& operand = operands[position] = values[instruction.operands[position]];
      if (producer.per_row && reads_rows) operand = {operand.data, operand.repeats ? 0 : 1, true};
      if (instruction.kind != Kind::Vector)
        operand = spread(copy_, operand, producer.width, from, spares + position * register_bytes);
    }
    for (int64_t row = 0; instruction.overflows != nullptr && row < from.rows; ++row) {
      const auto* line = static_cast<const float*>(operands[0].row(row, sizeof(float)));
      if (instruction.overflows(line, from.columns)) frame.overflowed = true;
    }
    compute(instruction, result, operands.data(), from.rows, from.columns);
  }
  return wants_result ? spread(copy_, values[instructions_.size() - 1], instructions_.back().width, tile, spares)
                      : Block{};
}

void BoundTiles::cover(const Frame& frame, const Tile& part) const {
  if (instructions_.empty()) return;
  const int64_t columns = std::min(part.columns, tile_columns_);
  const int64_t rows = std::max<int64_t>(tile_elements_ / columns, 1);
  for (int64_t row = 0; row < part.rows; row += rows) {
    for (int64_t column = 0; column < part.columns; column += columns) {
      run(frame, {part.row + row, std::min(rows, part.rows - row), part.column + column,
                  std::min(columns, part.columns - column)});
    }
  }
}

Task loop_task(const TileProgram& program, const Bindings& sizes, int64_t count, int64_t columns) {
  return [tiles = BoundTiles(program, sizes, count, columns)](const Frame& frame) {
    const int64_t across = ceil_divide(tiles.columns(), tiles.tile_columns());
    parallel_for(ceil_divide(tiles.rows(), tiles.tile_rows()) * across, tiles.work(), [&](int64_t job) {
      const int64_t row = job / across * tiles.tile_rows();
      const int64_t column = job % across * tiles.tile_columns();
      tiles.run(frame, {row, std::min(tiles.tile_rows(), tiles.rows() - row), column,
                        std::min(tiles.tile_columns(), tiles.columns() - column)});
    });
  };
}

}  // namespace kiln::cpu
