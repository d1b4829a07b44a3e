#pragma once

#include <string>
#include <vector>

#include "cuda/hopper/cost.h"

namespace kiln::hopper {

/// Every configuration that suits the workload, with the best of its pipelines, the one expected to be fastest first.
/// Each is right for any extents.
std::vector<Config> list_tilings(const Workload& workload);

/// Such as "halo:2x8x8x64:teams2:whole", where the last word is the share of a multiprocessor that a block takes.
/// Within one list, no name starts with another.
std::string name_of(const Config& config);

}  // namespace kiln::hopper
