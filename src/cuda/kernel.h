#pragma once

#include <array>
#include <string>
#include <vector>

#include "ir/size.h"

namespace kiln::cuda {

/// One eight-byte field of a generated kernel's `Arguments`, and where its value comes from.
struct Parameter {
  enum class Kind {
    Input,        ///< The address of the step's input `index`.
    Output,       ///< The address of the step's output `index`.
    Constant,     ///< The address of the candidate's constant `index`.
    Workspace,    ///< The address of the step's scratch memory.
    Status,       ///< The address of the status word.
    Step,         ///< The step's number, counted from 1, to write to the status word.
    DeviceSizes,  ///< The address of the sizes that depend on data.
    Size,         ///< The value of `size`.
    Divisor,      ///< A multiplier and a shift that divide by `size`.
    Beside,       ///< Whether the kernel may run beside those before it. See wait_for_producers().
    Settled,      ///< Whether the kernels that set the sizes on the device have ended when this one starts.
  };
  Kind kind;
  int index = 0;
  Size size = 0;

  bool operator==(const Parameter&) const = default;
};

/// Source for NVRTC. It may include the files of cuda/kernels by name, and defines
///   extern "C" __global__ void ENTRY(const __grid_constant__ Arguments arguments, ...)
/// which calls wait_for_producers() before it touches anything but weights.
struct Kernel {
  std::string entry;
  std::string source;
  std::vector<Parameter> parameters;
};

struct Geometry {
  std::array<int64_t, 3> grid{1, 1, 1};  ///< An empty grid launches nothing.
  int threads = 1;
  int shared_bytes = 0;
  int cluster = 1;  ///< Blocks in a cluster, along x.
};

/// What kernels are generated for. It needs no GPU.
struct Architecture {
  int capability = 90;  ///< 90 for compute capability 9.0.
  int multiprocessors = 132;
};

}  // namespace kiln::cuda
