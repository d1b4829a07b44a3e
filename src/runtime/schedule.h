#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "ir/graph.h"
#include "ir/region.h"

namespace kiln {

/// The memory of one value of a lowered graph, and of the Reshapes of it.
struct Slot {
  enum class Kind { Input, Output, Constant, Temporary };
  Kind kind;
  int position;  ///< Among the graph's inputs or outputs.
  Value value;
  int first_step;  ///< The step that writes it.
  int last_step;   ///< The last that reads or writes it.

  /// The most that it takes at these sizes.
  int64_t byte_count(const Bindings& sizes) const;
};

struct Step {
  Region region;
  std::vector<int> reads;   ///< A slot for each input of the Fused node.
  std::vector<int> writes;  ///< A slot for each of its results.
  /// For a back end that rearranges the schedule. The steps of a wave are neighbours and independent, and slots then
  /// count their lives in waves. A sequel is a later step that can be run along with this one, and its slots follow
  /// this one's own in `reads` and `writes`.
  int wave = 0;
  std::optional<int> sequel = std::nullopt;
};

/// A lowered graph as a flat list of steps. Slot i is the graph's input i.
struct Schedule {
  explicit Schedule(const Graph& lowered);

  std::vector<Slot> slots;
  std::vector<Step> steps;
  std::vector<int> outputs;  ///< A slot for each output of the graph.
};

/// The largest that the shape can be at these sizes: the shape itself unless it depends on data.
Integers largest_shape(const Shape& shape, const Bindings& sizes);

struct MemoryPlan {
  Integers offsets;  ///< For each slot; meaningful for temporaries.
  int64_t bytes = 0;
};

/// Places the temporaries in one arena, at multiples of 256 bytes, so that none that are alive together overlap.
MemoryPlan plan_memory(const Schedule& schedule, const Bindings& sizes);

}  // namespace kiln
