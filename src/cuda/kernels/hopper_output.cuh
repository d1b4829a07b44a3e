// From a thread's sums to the epilogue. Both writers are made before the dependency wait, and load the epilogue's
// operands in `prefetch`, after it, so that the products hide their latency. `prepare` runs beside the last products.
#pragma once

#include "hopper_tiles.cuh"

namespace kiln::hopper {

/// What a thread gathers for a tile. It has two lines, which are rows of the tile, in each band.
template <Config config, class Sum = float>
struct Sums {
  Sum bands[config.bands()][config.tile_columns / 2] = {};

  /// Element i of the thread's run in a chunk.
  __device__ Sum& at(int line, int chunk, int i) {
    return bands[line / 2][(chunk * config.run() / 2 + i / 2) * 4 + line % 2 * 2 + i % 2];
  }
  __device__ void pin() {
#pragma unroll
    for (auto& band : bands) hopper::pin(band);
  }
};

template <Config config>
__device__ Sums<config>& as_floats(Sums<config>& sums) {
  return sums;
}

template <Config config>
__device__ Sums<config> as_floats(Sums<config, int32_t>& sums) {
  Sums<config> floats;
#pragma unroll
  for (int band = 0; band < config.bands(); ++band) {
#pragma unroll
    for (int i = 0; i < config.tile_columns / 2; ++i) floats.bands[band][i] = sums.bands[band][i];
  }
  return floats;
}

/// A thread's place in its team.
struct Seat {
  uint32_t warp, lane;

  /// The row of the tile that the thread holds as its `line`.
  template <Config config>
  __device__ uint32_t row(uint32_t line) const {
    return (warp / 4 * config.bands() + line / 2) * 64 + warp % 4 * 16 + line % 2 * 8 + lane / 4;
  }
  /// The first of the thread's columns in a chunk of the tile. The packed weights are permuted to make them neighbours.
  template <Config config>
  __device__ uint32_t column(uint32_t chunk) const {
    return (4 * chunk + lane % 4) * config.run();
  }
  template <Config config>
  __device__ bool has_rows() const {
    return config.tile_rows >= 64 || warp < config.tile_rows / 16;
  }
};

/// Applies an epilogue to runs, which may be wider than it and may lie outside the output. Loads for those are moved
/// inside rather than skipped, which needs no branch.
template <Config config, class Epilogue>
struct Runs {
  static constexpr int width = Epilogue::width, parts = config.run() / width, columns = config.product.columns;
  static constexpr bool ragged = columns % config.tile_columns != 0;
  static_assert(config.run() % width == 0 && columns % width == 0);

  using Constants = typename Epilogue::Constants[parts];
  using Operands = typename Epilogue::Operands[parts];

  const Epilogue& epilogue;

  __device__ static int inside(int column) { return ragged ? min(column, columns - width) : column; }

  __device__ void load(Constants& constants, int column) const {
#pragma unroll
    for (int p = 0; p < parts; ++p) constants[p] = epilogue.constants(inside(column + p * width));
  }
  __device__ void load(Operands& operands, int row, int column) const {
#pragma unroll
    for (int p = 0; p < parts; ++p) operands[p] = epilogue.operands(max(row, 0), inside(column + p * width));
  }
  __device__ RowSums store(const Constants& constants, const Operands& operands, int row, int column,
                           float (&sums)[config.run()], RowSums totals) const {
    RowSums shares{};
#pragma unroll
    for (int p = 0; p < parts; ++p, column += width) {
      float part[width];
      memcpy(part, sums + p * width, sizeof part);
      if (!ragged || column < columns) shares = epilogue.store(constants[p], operands[p], row, column, part, totals);
      if constexpr (Epilogue::returns) memcpy(sums + p * width, part, sizeof part);
    }
    return shares;
  }

  /// For a folded norm; whole warps call it. Of a row's four threads, the even gather one sum and the odd the other.
  __device__ void store_run_sums(RowSums shares, int row, int column) const {
    if constexpr (Epilogue::sums_written > 0) {
      static_assert(width == 8);
      const bool odd = threadIdx.x % 2;
      float sum = (odd ? shares.values[1] : shares.values[0]) +
                  __shfl_xor_sync(~0u, odd ? shares.values[0] : shares.values[1], 1);
      sum += __shfl_xor_sync(~0u, sum, 2);
      if (row >= 0 && column < columns && threadIdx.x % 4 < Epilogue::sums_written) {
        epilogue.sums(odd)[row * Epilogue::sums_per_row + uint32_t(column) / 32] = sum;
      }
    }
  }
};

/// For a folded norm: the totals of `count` rows, each added up by the four threads that hold it.
template <class Epilogue, int count>
class Totals {
  static constexpr int arrays = Epilogue::sums_read, length = Epilogue::sums_per_row;
  static constexpr int lanes = length % 4 == 0 ? 4 : length % 2 == 0 ? 2 : 1, loads = divide_up(length, 4 * lanes);

 public:
  static constexpr int loading_registers = count * arrays * loads * lanes;

  __device__ void load(const Epilogue& epilogue, const int (&rows)[count]) {
    if constexpr (arrays > 0) {
#pragma unroll
      for (int i = 0; i < count * arrays * loads; ++i) {
        const float* line = epilogue.sums(i / loads % arrays) + max(rows[i / loads / arrays], 0) * length;
        const int place = (i % loads * 4 + threadIdx.x % 4) * lanes;
        packets_[i] = kiln::load<lanes, false>(line + place, place < length);
      }
    }
  }

  __device__ void add() {
    if constexpr (arrays > 0) {
#pragma unroll
      for (int sum = 0; sum < count * arrays; ++sum) {
        float total = 0;
#pragma unroll
        for (int i = 0; i < loads * lanes; ++i) total += packets_[sum * loads + i / lanes][i % lanes];
        total += __shfl_xor_sync(~0u, total, 1);
        totals_[sum / arrays].values[sum % arrays] = total + __shfl_xor_sync(~0u, total, 2);
      }
    }
  }

  __device__ RowSums operator[](int row) const { return totals_[row]; }

 private:
  Packet<float, lanes> packets_[most(count * arrays * loads, 1)];
  RowSums totals_[count] = {};
};

/// Registers that a consumer has beside its sums, its addresses and the epilogue's arithmetic.
template <Config config>
constexpr int kSpareRegisters = config.consumer_registers() - 36 - config.bands() * config.tile_columns / 2;

/// Each thread finishes the sums that it holds, in units of one chunk of one band.
template <Config config, class Epilogue>
class DirectWriter {
  using Run = Runs<config, Epilogue>;
  struct Unit {
    typename Run::Constants constants;
    typename Run::Operands operands[2];
  };
  static constexpr int chunks = config.chunks(), units = config.bands() * chunks;

  using RowTotals = Totals<Epilogue, 2 * config.bands()>;
  static constexpr int unit_registers = Run::parts * (Epilogue::constant_registers + 2 * Epilogue::operand_registers);
  // The totals' loads queue behind the first input. Waiting for them there and then is the price of having no room.
  static constexpr bool adds_late = RowTotals::loading_registers + unit_registers <= kSpareRegisters<config>;

  /// How many units are loaded when `done` are finished: loads run as far ahead as registers allow.
  static constexpr int loaded(int done) {
    const int totals = adds_late && done == 0 ? RowTotals::loading_registers : 2 * config.bands() * Epilogue::sums_read;
    const int spare = kSpareRegisters<config> - totals + (Epilogue::returns ? 0 : done * 2 * config.run());
    return least(done + most(spare / most(unit_registers, 1), 1), units);
  }

 public:
  __device__ DirectWriter(const Epilogue& epilogue, const Tile<config>& tile, int first_column, Seat seat)
      : run_{epilogue}, first_column_(first_column + seat.column<config>(0)) {
    // Knowing its low bits, the compiler would turn later additions into ORs, which do not fold into addresses.
    asm("" : "+r"(first_column_));
#pragma unroll
    for (int line = 0; line < 2 * config.bands(); ++line) {
      rows_[line] = seat.has_rows<config>() ? tile.output_row(seat.row<config>(line)) : -1;
    }
#pragma unroll
    for (int u = 0; u < loaded(0); ++u) run_.load(units_[u].constants, column(u));
  }

  __device__ void prefetch() {
#pragma unroll
    for (int u = 0; u < loaded(0); ++u) load_operands(u);
    totals_.load(run_.epilogue, rows_);
    if (!adds_late) totals_.add();
  }

  __device__ void prepare() {
    if (adds_late) totals_.add();
  }

  /// Finishes the units from `first` on. The test of a row covers a batch of them, whose arithmetic can then overlap.
  template <int first = 0>
  __device__ void write(Sums<config>& sums) {
    constexpr int band = first / chunks, ready = loaded(first);
    constexpr int end = least(least(ready, (band + 1) * chunks), config.teams == 1 ? units : first + 2);
    RowSums shares[2][end - first] = {};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int line = 2 * band + half;
      if (rows_[line] < 0) continue;
#pragma unroll
      for (int u = first; u < end; ++u) {
        float values[config.run()];
#pragma unroll
        for (int i = 0; i < config.run(); ++i) values[i] = sums.at(line, u % chunks, i);
        shares[half][u - first] =
            run_.store(units_[u].constants, units_[u].operands[half], rows_[line], column(u), values, totals_[line]);
#pragma unroll
        for (int i = 0; Epilogue::returns && i < config.run(); ++i) sums.at(line, u % chunks, i) = values[i];
      }
    }
#pragma unroll
    for (int i = 0; i < 2 * (end - first); ++i)
      run_.store_run_sums(shares[i % 2][i / 2], rows_[2 * band + i % 2], column(first + i / 2));
#pragma unroll
    for (int u = ready; u < loaded(end); ++u) {
      run_.load(units_[u].constants, column(u));
      load_operands(u);
    }
    if constexpr (end < units) write<end>(sums);
  }

 private:
  __device__ int column(int u) const { return first_column_ + u % chunks * 4 * config.run(); }
  __device__ void load_operands(int u) {
#pragma unroll
    for (int half = 0; half < 2; ++half) run_.load(units_[u].operands[half], rows_[u / chunks * 2 + half], column(u));
  }

  Run run_;
  int first_column_;
  int rows_[2 * config.bands()];
  RowTotals totals_;
  Unit units_[units];
};

/// The blocks of a cluster each hold a part of every sum. Piece p goes to slot p / split of block p % split, which adds
/// the parts in the order of their blocks and finishes it.
template <Config config, class Epilogue>
class SplitWriter {
  using Run = Runs<config, Epilogue>;
  static constexpr uint32_t split = config.split, pieces = config.pieces(), warps = config.team_warps();
  static constexpr uint32_t lines = 2 * config.bands(), holders = config.tile_rows / 8 / lines;
  static constexpr int rounds = divide_up(divide_up(pieces, split), warps);
  static constexpr int lanes = 4, vectors = config.run() / lanes;
  static constexpr bool adds_late = 2 * Totals<Epilogue, rounds>::loading_registers <= kSpareRegisters<config>;
  struct alignas(4 * lanes) Vector {
    float values[lanes];
  };

 public:
  __device__ SplitWriter(const Epilogue& epilogue, const Tile<config>& tile, int first_column, Seat seat, uint32_t rank,
                         char* partials, Barrier gathered)
      : run_{epilogue}, seat_(seat), rank_(rank), partials_(reinterpret_cast<Vector*>(partials)), gathered_(gathered) {
#pragma unroll
    for (int round = 0; round < rounds; ++round) {
      const uint32_t piece = slot(round) * split + rank, index = min(piece, pieces - 1) / holders;
      const Seat holder{piece % holders, seat.lane};
      rows_[round] = piece < pieces ? tile.output_row(holder.row<config>(index % lines)) : -1;
      columns_[round] = first_column + holder.column<config>(index / lines);
      run_.load(constants_[round], columns_[round]);
    }
  }

  __device__ void prefetch() {
#pragma unroll
    for (int round = 0; round < rounds; ++round) run_.load(operands_[round], rows_[round], columns_[round]);
    totals_.load(run_.epilogue, rows_);
    if (!adds_late) totals_.add();
  }

  __device__ void prepare() {
    if (adds_late) totals_.add();
  }

  __device__ void write(Sums<config>& sums) {
    if (seat_.has_rows<config>()) scatter(sums);
    __syncwarp();
    const int owned = (pieces + split - 1 - rank_) / split;
    if (elected()) gathered_.arrive_expecting(seat_.warp == 0 ? owned * (split - 1) * config.piece_bytes() : 0);
    gathered_.wait(0);
#pragma unroll
    for (int round = 0; round < rounds; ++round) {
      if (slot(round) >= owned) break;
      float values[config.run()] = {};
#pragma unroll
      for (int from = 0; from < split; ++from) {
#pragma unroll
        for (int v = 0; v < vectors; ++v) {
          const Vector part = partial(slot(round), from, v);
#pragma unroll
          for (int i = 0; i < lanes; ++i) values[v * lanes + i] += part.values[i];
        }
      }
      const int row = rows_[round], column = columns_[round];
      RowSums shares{};
      if (row >= 0) shares = run_.store(constants_[round], operands_[round], row, column, values, totals_[round]);
      run_.store_run_sums(shares, row, column);
    }
  }

 private:
  __device__ uint32_t slot(int round) const { return round * warps + seat_.warp; }
  __device__ Vector& partial(uint32_t slot, uint32_t from, int v) const {
    return partials_[((slot * split + from) * vectors + v) * 32 + seat_.lane];
  }

  __device__ void scatter(Sums<config>& sums) {
#pragma unroll
    for (int index = 0; index < pieces / holders; ++index) {
      const uint32_t piece = index * holders + seat_.warp, owner = piece % split;
#pragma unroll
      for (int v = 0; v < vectors; ++v) {
        Vector part;
#pragma unroll
        for (int i = 0; i < lanes; ++i) part.values[i] = sums.at(index % lines, index / lines, v * lanes + i);
        Vector& place = partial(piece / split, rank_, v);
        if (owner == rank_) {
          place = part;
        } else {
          send(__cvta_generic_to_shared(&place), part.values, gathered_, owner);
        }
      }
    }
  }

  Run run_;
  Seat seat_;
  uint32_t rank_;
  Vector* partials_;
  Barrier gathered_;
  int rows_[rounds], columns_[rounds];
  Totals<Epilogue, rounds> totals_;
  typename Run::Constants constants_[rounds];
  typename Run::Operands operands_[rounds];
};

}  // namespace kiln::hopper
