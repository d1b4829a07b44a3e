// Keras spells a recurrent layer as a loop over its cell. Found by what its body computes, it becomes one `recur`.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace kiln::tensorflow {

/// One iteration of a loop, built in a subgraph that is still open.
struct LoopDraft {
  Values initial;    ///< Of the graph around it.
  Values arguments;  ///< The subgraph's inputs for those.
  Values next;
  Value proceeds;  ///< The loop's condition, of the next values.
};

/// The last carried values, if the loop runs one RNN, GRU or LSTM cell over a whole sequence, with or without a mask.
std::optional<Values> as_recurrence(const LoopDraft& draft);

}  // namespace kiln::tensorflow
