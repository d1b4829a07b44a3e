// The families of generated kernels.
#pragma once

#include "cuda/candidate.h"

namespace kiln::cuda {

/// Loop regions, and anchors computed directly with their epilogues.
Candidates loop_candidates(const Problem& problem);
Candidates row_candidates(const Problem& problem);
Candidates recurrence_candidates(const Problem& problem);
/// CumSum, NonZero, Reinterpret and a Scatter that replaces.
Candidates sequence_candidates(const Problem& problem);
/// Sort, Suppress, RoiPool and a Scatter that combines.
Candidates selection_candidates(const Problem& problem);

/// Whether attention_candidates() takes this Attention node.
bool has_attention_kernel(const Node& attention, const Architecture& architecture, DType storage);
Candidates attention_candidates(const Problem& problem);

/// The rest of an anchored region after a library has computed `partial`, which is the anchor's result or a value of
/// its epilogue, and left it at the start of the workspace as dense `dtype`. It has one kernel, which it launches as
/// number 0.
Candidate finishing_candidate(const Problem& problem, Value partial, DType dtype);

/// A candidate of one kernel, with `threads` in a block and a grid of at least `thread_count` threads.
Candidate single_kernel(const Problem& problem, std::string name, Kernel kernel, int threads, const Size& thread_count,
                        int shared_bytes = 0);

/// Its arguments are the source, the destination and the number of bytes.
const Kernel& copy_kernel();
inline constexpr int kSequenceThreads = 256;

}  // namespace kiln::cuda
