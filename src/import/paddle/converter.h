#pragma once

#include <memory>

#include "import/blockers.h"
#include "import/paddle/tensors.h"

namespace kiln::paddle {

/// Axes of inputs, by variable.
using Axes = std::set<std::pair<std::string, size_t>>;

struct Conversion {
  std::unique_ptr<Graph> graph;  ///< Of use only if there is no blocker.
  Blockers blockers;
  std::map<size_t, std::string> refusals;  ///< Why an operation failed, by its position in the program.
};

/// The axes in `freed` are dynamic whatever the program declares.
Conversion convert_program(const Program& program, const Parameters& parameters, const InputHints& hints = {},
                           const Axes& freed = {});

}  // namespace kiln::paddle
