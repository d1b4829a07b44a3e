// Which operations and results a program needs. Training leaves many that it does not, and some would be refused.
#pragma once

#include <set>

#include "import/paddle/program.h"

namespace kiln::paddle {

using Variables = std::set<std::string>;

struct Step {
  const Operation* operation;
  /// Those that it assigns and that are read later. For a loop, that may be in its next iteration.
  Names needed;
  std::vector<std::vector<Step>> blocks;
};

/// The steps of a block that give the variables in `live`. Leaves there those that must be set before it.
std::vector<Step> needed_steps(const Block& block, Variables& live);

/// Every variable that is an operand, or a result, of the operation or of any within it.
Variables read_by(const Operation& operation);
Variables assigned_by(const Operation& operation);

bool is_branch(const Operation& operation);
bool is_loop(const Operation& operation);

}  // namespace kiln::paddle
