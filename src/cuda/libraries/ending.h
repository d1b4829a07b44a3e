#pragma once

#include <optional>

#include "cuda/candidate.h"

namespace kiln::cuda {

enum class Activation { None, Relu, TanhGelu };

/// The epilogues that libraries have: activation(result + bias + residual), stored as `dtype`.
struct Ending {
  DType dtype;
  /// The step's input that is a constant with an element for each index of the result's last axis.
  std::optional<int> bias = std::nullopt;
  /// The step's input that has the result's layout, and `dtype`.
  std::optional<int> residual = std::nullopt;
  Activation activation = Activation::None;

  bool is_bare() const { return !bias && !residual && activation == Activation::None; }
};

/// What a library's plan depends on: not which inputs are read.
std::string to_string(const Ending& ending);

/// The region's whole epilogue, if it is an Ending. A part is of no use: the kernel that does the rest is bound by
/// memory, and does that part for free.
std::optional<Ending> match_ending(const Problem& problem);

}  // namespace kiln::cuda
