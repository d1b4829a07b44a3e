// What convolutions and pools need around the primitives. Images are channels-last, as in the graph.
#pragma once

#include "ops/builder.h"

namespace kiln {

/// [batch, channels, spatial...] to [batch, spatial..., channels], and back. The first also suits filters.
Value channels_last(Value x);
Value channels_first(Value x);
/// A transposed convolution's filter, from [in, out / groups, spatial...] to [out, spatial..., in / groups].
Value transposed_filter(Value filter, int64_t groups);

/// Which side gets the extra cell when padding does not split evenly.
enum class Surplus { After, Before };

/// Pads so that each spatial size becomes ceil(size / stride).
Window same_padding(Window window, Value x, const Integers& extent, Surplus surplus);
/// Crops a transposed convolution, already grown by `window.after`, to these spatial sizes.
Window crop_to(Window window, Value x, const Integers& extent, const Shape& result, Surplus surplus);
/// Pads further, so that a last window that only partly fits is kept, unless it would start in the padding.
Window keep_partial_windows(Window window, const Integers& extent);

/// Requires that the window fits at least once, as the frameworks do. Sizes that exporters derive from the result's
/// then divide natural numbers, and fold to the result's own.
void require_room(Value x, const Integers& extent, const Window& window);

/// [positions, taps]: the cell that each tap reads at each position of the window along one spatial axis.
Value tap_positions(Graph& graph, const Window& window, int axis, const Size& positions, const Size& taps);
/// For each result of a max pool, the number of the first cell that has it, counting an image's cells row by row.
Value max_pool_cells(Value x, Value pooled, const Integers& extent, const Window& window);

/// Adds overlapping patches [batch, channels * taps, positions] into an image [batch, channels, spatial...].
Value fold_patches(Value patches, const Shape& spatial, const Integers& extent, Window window);

/// The divisor counts the cells of `x`, and with `count_padding` those of the window's own padding too.
Value average_pool(Value x, const Integers& extent, const Window& window, bool partial_windows, bool count_padding);

}  // namespace kiln
