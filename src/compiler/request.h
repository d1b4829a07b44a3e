#pragma once

#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "compiler/signature.h"
#include "runtime/backend.h"

namespace kiln {

/// A caller's dense array, for one input or output.
struct Argument {
  const char* name;  ///< Null for the port at the argument's own position.
  void* data;
  DType dtype;
  int device;
  std::span<const int64_t> shape;

  int64_t byte_count() const { return element_count(shape) * byte_size(dtype); }
  /// A tensor that does not own the memory.
  Tensor borrow() const { return {dtype, {shape.begin(), shape.end()}, {std::shared_ptr<void>(), data}, device}; }
  /// The elements of an input, on the host. If they are on the GPU, it waits for `stream`.
  Tensor read(Backend& backend, void* stream) const;
  /// Fails unless the array can hold a value of this type and shape: it has that shape, or is flat and large enough.
  void check_room(const Port& port, std::string_view role, std::span<const int64_t> wanted) const;
};

struct Request {
  std::span<const Argument> inputs;
  /// Memory for any of the outputs. The others are allocated: on the GPU if an input is there.
  std::span<const Argument> outputs;
  /// A CUstream. Null is the legacy default stream, or a private one where every array is on the host.
  void* stream = nullptr;
  std::function<bool()> is_cancelled;  ///< May be empty.
};

/// Puts each argument at its port's position, and null at the others. `role` is "input" or "output".
void arrange(std::span<const Argument> arguments, std::span<const Port> ports, std::string_view role,
             std::vector<const Argument*>& arranged);

}  // namespace kiln
