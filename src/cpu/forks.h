#pragma once

namespace kiln::cpu {

/// Whether this library was loaded only after a fork from a user of OpenMP, such as PyTorch. OpenMP would then wait for
/// ever for the threads that the fork did not copy.
bool may_have_lost_openmp_threads();

}  // namespace kiln::cpu
