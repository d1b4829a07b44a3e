// The cells that one bin of a RoiPool reads. It includes nothing, so that NVRTC compiles it as well as the host.
#pragma once

namespace kiln::roi {

/// As `samples`: take each cell that the bin touches, as it is.
inline constexpr int kWholeCells = -1;

/// The floor of x, brought into [0, limit]. NaN gives zero.
template <typename T>
long long floor_within(T x, long long limit) {
  return x >= T(limit) ? limit : x > T(0) ? static_cast<long long>(x) : 0;
}

template <typename T>
long long ceil_within(T x, long long limit) {
  const long long below = floor_within(x, limit);
  return below + (below < limit && T(below) < x);
}

/// One bin's samples along one axis of the image. Those outside [first, end) lie beyond the image.
template <typename T>
struct Samples {
  /// The box spans `size` from `start`, and has `bins`. With `samples` = 0, there is one for each cell of a bin.
  Samples(T start, T size, long long bin, long long bins, int samples, long long cells) : length(cells) {
    const T span = size / T(bins);
    if (samples == kWholeCells) {
      const auto edge = [&](long long offset) { return floor_within(start + T(offset), length); };
      first = edge(floor_within(T(bin) * span, kMost));
      end = edge(ceil_within(T(bin + 1) * span, kMost));
      count = end - first;
      return;
    }
    count = samples > 0 ? samples : ceil_within(span, kMost);
    origin = start + T(bin) * span;
    step = span / T(count);
    first = samples > 0 ? 0 : floor_within((T(-2) - origin) / step, count);
    end = samples > 0 ? count : ceil_within((T(length + 1) - origin) / step, count);
  }

  /// The cells on either side of a sample, and their weights. Both are zero if it is more than a cell outside.
  struct Taps {
    long long cells[2];
    T weights[2];
  };

  Taps taps(long long sample) const {
    const T at = origin + (T(sample) + T(0.5)) * step;
    if (!(at >= T(-1) && at <= T(length))) return {};
    const long long low = floor_within(at, length - 1);
    const T share = at > T(0) && low < length - 1 ? at - T(low) : T(0);
    return {{low, low + (low < length - 1)}, {T(1) - share, share}};
  }

  static constexpr long long kMost = 1 << 24;
  long long length, count, first, end;
  T origin = 0, step = 0;
};

/// Calls visit(cell, weight) for each term of the bin's sum or maximum, with cells numbered row by row.
template <typename T, typename Visit>
void for_each_term(const Samples<T>& rows, const Samples<T>& columns, bool whole_cells, const Visit& visit) {
  if (rows.length == 0 || columns.length == 0) return;
  if (rows.end - rows.first < rows.count || columns.end - columns.first < columns.count) visit(0, T(0));
  for (long long row = rows.first; row < rows.end; ++row) {
    const auto down = rows.taps(row);
    for (long long column = columns.first; column < columns.end; ++column) {
      if (whole_cells) {
        visit(row * columns.length + column, T(1));
        continue;
      }
      const auto across = columns.taps(column);
      for (int corner = 0; corner < 4; ++corner) {
        visit(down.cells[corner / 2] * columns.length + across.cells[corner % 2],
              down.weights[corner / 2] * across.weights[corner % 2]);
      }
    }
  }
}

}  // namespace kiln::roi
