// How one step runs. A Recipe is made once and holds for all sizes; each of its Stages turns into a Task when sizes are
// bound; a Task finds its memory in the Frame of each run.
#pragma once

#include <atomic>
#include <functional>
#include <string>
#include <vector>

#include "cpu/memory.h"
#include "eval/strided.h"
#include "ir/graph.h"

namespace kiln::cpu {

/// One block of memory that a step uses.
struct Place {
  enum class Kind {
    Input,      ///< Of the Fused node, at `position`.
    Output,     ///< Likewise.
    Temporary,  ///< Of `bytes`. It lasts for the step.
    Constant,   ///< Holds `elements`.
    Source,     ///< Holds the result of `source`, which depends on sizes alone.
  };
  Kind kind;
  int position = 0;
  Size bytes;
  Tensor elements;
  const Node* source = nullptr;
};

struct Frame {
  void* const* places;
  Workspace& workspace;           ///< For one task at a time.
  Bindings& found;                ///< The sizes that depend on data.
  std::atomic<bool>& overflowed;  ///< Set if a value does not fit the f16 that it is stored as.
};

/// Strided elements in a place, at one run's sizes. The offset and strides are in elements.
struct BoundArray {
  int place;
  DType dtype;
  int64_t offset;
  Integers shape;
  Integers strides;

  template <typename T = std::byte>
  T* data(const Frame& frame) const {
    return reinterpret_cast<T*>(advanced(frame.places[place], offset * byte_size(dtype)));
  }
  /// A dense array as a tensor that owns nothing.
  Tensor borrow(const Frame& frame) const {
    return {dtype, shape, std::shared_ptr<void>(std::shared_ptr<void>(), data(frame))};
  }
};

/// The same at any sizes.
struct Array {
  int place;
  DType dtype;
  Size offset;
  Shape shape;
  Shape strides;

  /// Broadcast to `wanted`, whose rank is no lower, on all but the last `kept` axes.
  Array repeated_over(const Shape& wanted, size_t kept = 0) const {
    Array array = *this;
    array.shape.insert(array.shape.begin(), wanted.size() - shape.size(), 1);
    array.strides.insert(array.strides.begin(), wanted.size() - shape.size(), 0);
    for (size_t axis = 0; axis + kept < wanted.size(); ++axis) {
      if (array.shape[axis] == 1) array.strides[axis] = 0;
      array.shape[axis] = wanted[axis];
    }
    return array;
  }

  BoundArray at(const Bindings& sizes) const {
    return {place, dtype, offset.evaluate(sizes), evaluate(shape, sizes), evaluate(strides, sizes)};
  }
};

using Task = std::function<void(const Frame&)>;

struct Stage {
  Size results;  ///< The stage is left out where this is zero.
  std::function<Task(const Bindings&)> bind;
};

struct Recipe {
  std::string method = "simd";
  bool calls_onednn = false;
  /// The input of the body, if any, whose elements the anchor's kernel reads only just before it writes its own.
  Value residual;
  std::vector<Place> places;
  std::vector<Stage> stages;
  /// The recipe serves only where each of these sizes is positive.
  Shape conditions;
};

}  // namespace kiln::cpu
