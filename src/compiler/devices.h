#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "runtime/backend.h"

namespace kiln {

/// `device` is "auto", "cpu", "cuda" or "cuda:N". Only "auto" settles for the CPU, and it logs why.
std::shared_ptr<Backend> open_backend(std::string_view device, const Log& log);

/// False for a GPU in the child of a process that had opened one, since CUDA does not survive a fork.
bool survived_fork(int device);
void check_survived_fork(int device);

/// "cpu" or "cuda:N"
std::string device_name(int device);

}  // namespace kiln
