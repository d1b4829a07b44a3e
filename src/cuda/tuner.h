#pragma once

#include "cuda/problems.h"
#include "cuda/recording.h"

namespace kiln::cuda {

using SharedCandidate = std::shared_ptr<const Candidate>;

// The environment variable TENSORKILN_METHOD keeps only the candidates whose names start with it, where there are
// any; or, as "#2", only the candidate at that position, counted round and round.

/// The candidate that is expected to be fastest.
/// Of those that are nearly as fast, it is one that takes its weights as `held` does.
SharedCandidate expected_candidate(const Problem& problem, const Candidate& held);
/// The first candidate that accepts the problem's sizes; where all the libraries refuse, a plain loop.
SharedCandidate usable_candidate(const Problem& problem);

/// A loaded method for each step: the fastest at the optimum, as timed now or as the cache remembers. A step that is
/// idle at the optimum gets none.
std::vector<std::optional<Method>> tune(const Setting& setting, const Problems& problems, Loader& loader,
                                        const CompileSettings& settings);

}  // namespace kiln::cuda
