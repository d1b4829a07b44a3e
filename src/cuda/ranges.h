#pragma once

#include "runtime/schedule.h"

namespace kiln::cuda {

/// Names a scope in NVIDIA's profilers, in the NVTX domain "tensorkiln". With no profiler it costs a branch.
///
/// Nsight Systems gives the nodes of a CUDA graph the range in which they were captured, at every launch.
class ProfilerRange {
 public:
  explicit ProfilerRange(const char* name);
  /// "encoder/layer.0/query: matmul add"
  explicit ProfilerRange(const Step& step);
  ProfilerRange(const ProfilerRange&) = delete;
  ProfilerRange& operator=(const ProfilerRange&) = delete;
  ~ProfilerRange();
};

}  // namespace kiln::cuda
