// A candidate is one way to run one step. Listing candidates is a pure function of the problem, and needs no GPU. The
// program compiles their kernels, uploads their constants, times them and keeps the winners.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cuda/kernel.h"
#include "ir/region.h"
#include "ir/target.h"
#include "runtime/precision.h"

struct CUstream_st;

namespace kiln::cuda {

/// A step, and the sizes to choose candidates for. The region outlives the candidates; the problem does not.
struct Problem {
  const Region& region;
  Architecture architecture;
  Precision precision;
  Bindings sizes;
  /// The symbols that depend on data, in the order of their values on the device. Empty unless this step uses one.
  std::vector<std::string> device_symbols;
  /// A later step that a candidate may run too. Its inputs and outputs are numbered after the region's own.
  const Region* sequel = nullptr;

  /// How many products go into each element of the anchor's result.
  int64_t depth() const;
  /// Whether F32 operands are multiplied as TF32. A shallow product is bound by memory, so there TF32 would only lose
  /// accuracy.
  bool uses_tf32() const { return precision == Precision::TF32 && depth() >= 64; }
  /// The type in memory of one of the anchor's operands.
  DType stored_type(size_t operand) const { return region.outer(region.operand(operand).base).dtype(); }
};

/// Whether a dense tensor of every shape in the region has fewer than 2^31 elements at these sizes, with some to spare.
bool fits_32_bits(const Region& region, const Bindings& sizes);

inline constexpr int kSignals = 4096;

/// Puts a candidate's work on a stream that is being captured.
class Launcher {
 public:
  virtual ~Launcher() = default;

  virtual CUstream_st* stream() const = 0;
  /// Addresses that hold for every replay, for libraries and tensor maps, aligned to 256 bytes. A caller's buffer is
  /// copied to or from a staging area. A constant input must be among the candidate's `constants`, unpacked.
  virtual void* input(int index) = 0;
  virtual void* output(int index) = 0;
  virtual void* constant(int index) const = 0;  ///< By position among the candidate's `constants`.
  virtual void* workspace() const = 0;
  /// kSignals words for blocks to signal each other through. They are zero, and a kernel must leave them so.
  virtual uint32_t* signals() const = 0;
  /// The next `prefetch_bytes` that a later step asks for, if any.
  virtual std::span<const char> upcoming_weights() const = 0;
  /// For a step that can visit its rows in either order: whether to start at the end, which is where the step before it
  /// finished and what the L2 cache still holds. Steps that do not ask are taken to go forwards.
  virtual bool choose_backwards() = 0;
  /// Launches one of the candidate's `kernels`, as a dependent launch where the device has it. `extra` holds the
  /// parameters that follow `Arguments`.
  virtual void launch(int kernel, const Geometry& geometry, std::span<const std::span<const std::byte>> extra) = 0;

  template <typename... Extra>
  void launch_with(int kernel, const Geometry& geometry, const Extra&... extra) {
    const std::array<std::span<const std::byte>, sizeof...(Extra)> bytes{std::as_bytes(std::span(&extra, 1))...};
    launch(kernel, geometry, bytes);
  }
};

/// A candidate, made ready for one set of sizes.
struct Invocation {
  int64_t workspace_bytes = 0;
  std::function<void(Launcher&)> record;
  /// How much of the candidate's first constant an earlier step should bring into the L2 cache. A multiple of 16.
  int64_t prefetch_bytes = 0;
};

/// A constant input of the step, in the form that a candidate wants on the device.
struct Packing {
  int input;
  /// Packings of one constant with the same layout share their memory. Empty, with no `pack`, for the constant as it
  /// is.
  std::string layout = {};
  std::function<Tensor(const Tensor&)> pack = {};
};

struct Candidate {
  /// Such as "cublaslt:2". Distinct among a step's candidates, and stable, since the cache keeps it.
  std::string name;
  std::vector<Kernel> kernels;
  /// Constants that `kernels` name in their parameters need not be listed.
  std::vector<Packing> constants;
  /// Gives nothing for sizes that the candidate cannot run. It is not called where the step's outputs are empty. It is
  /// called from many threads, with the device's context current, and what it gives may outlive the call.
  std::function<std::optional<Invocation>(const Bindings&)> bind;
  /// Whether it is one kernel, with no workspace, that heeds Parameter::Kind::Beside.
  bool overlaps = false;
  bool runs_sequel = false;
};

/// What the lowering passes need to know of this back end.
Target target_for(const Architecture& architecture, Precision precision);

using Candidates = std::vector<Candidate>;

/// Every family's candidates, the one expected to be fastest first. One of them accepts the problem's sizes. The first
/// does not run the sequel.
Candidates list_candidates(const Problem& problem);

}  // namespace kiln::cuda
