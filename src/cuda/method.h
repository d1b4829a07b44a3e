#pragma once

#include <map>
#include <unordered_map>

#include "cuda/candidate.h"
#include "cuda/driver.h"
#include "runtime/backend.h"
#include "runtime/schedule.h"

namespace kiln::cuda {

/// A compiled kernel on the device.
struct Function {
  std::shared_ptr<CUmod_st> module;
  CUfunction handle;
  std::string cache_key;
  std::string cubin;
};

/// A candidate for one step, with its kernels compiled and its constants on the device.
struct Method {
  int step;
  std::shared_ptr<const Candidate> candidate;
  std::vector<std::shared_ptr<const Function>> functions = {};
  /// The candidate's constants, and then those that only its kernels name.
  std::vector<Packing> packings = {};
  std::vector<std::shared_ptr<void>> constants = {};

  /// The address of a constant input, unpacked.
  void* plain_constant(int input) const;
};

/// Compiles and uploads what methods need, on all cores. Each kernel and each layout of a constant exists once, for as
/// long as a method holds it. Not thread-safe.
class Loader {
 public:
  Loader(const Device& device, const Schedule& schedule, Allocator allocate)
      : device_(device), schedule_(schedule), allocate_(std::move(allocate)) {}

  /// Fills in methods that have their step and candidate. Cubins are looked up in `cache`, but not stored.
  void load(std::span<Method* const> methods, Cache* cache);
  std::shared_ptr<const Function> compile(const Kernel& kernel, Cache* cache) const;
  /// Moves the small constants of these methods, which are all that remain, into slabs: the driver rounds an allocation
  /// of over 1 MiB up to a multiple of 2 MiB.
  void compact(std::span<Method* const> methods);

 private:
  struct Constant {
    std::weak_ptr<void> memory;
    int64_t bytes = 0;
  };

  const Device& device_;
  const Schedule& schedule_;
  Allocator allocate_;
  std::unordered_map<std::string, std::weak_ptr<const Function>> functions_;
  std::map<std::pair<int, std::string>, Constant> constants_;  ///< By slot and layout.
};

}  // namespace kiln::cuda
