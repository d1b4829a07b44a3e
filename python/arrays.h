// Python's arrays to the C API's, and back.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <memory>
#include <optional>
#include <tensorkiln/tensorkiln.hpp>
#include <vector>

#include "interpreter.h"

namespace kiln::python {

/// Python's `tensorkiln.Tensor`.
struct OutputTensor {
  Tensor tensor;
  void* stream;  ///< Of the run that made it.
};

using Sizes = std::vector<int64_t>;

/// Names come from the model, and may not be UTF-8.
inline nb::object decode(std::string_view text) {
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
}

/// Calls a function of `tensorkiln._arrays`, which has the conversions that need not be fast.
template <typename... Values>
nb::object helper(const char* name, Values&&... values) {
  return call(nb::module_::import_("tensorkiln._arrays").attr(name), std::forward<Values>(values)...);
}

/// Reads an integer or a framework's stream object. Gives nothing for None.
std::optional<void*> to_stream(nb::handle stream);

/// The arrays of one run, which it keeps alive. Made and destroyed under the GIL; read without it.
class Arguments {
 public:
  /// With no stream, it takes the current stream of the first GPU array's library. Lists take their types from `ports`.
  Arguments(std::span<const Port> ports, nb::handle inputs, nb::handle outputs, std::optional<void*> stream);

  const std::vector<Array>& inputs() const { return inputs_; }
  const std::vector<Array>& outputs() const { return outputs_; }
  void* stream() const { return stream_.value_or(nullptr); }
  /// Whether some input had to be copied to be dense.
  bool has_copies() const { return has_copies_; }
  bool has_gpu_copies() const { return has_gpu_copies_; }
  /// Whether some array's memory is only lent, so that its owner may move it, as PyTorch's `resize_` does.
  bool has_loans() const { return has_loans_; }

 private:
  struct ReleaseBuffer {
    void operator()(Py_buffer* buffer) const;
  };

  /// What the C API's array points into.
  struct Source {
    nb::object name;
    nb::object object;
    nb::ndarray<nb::ro> imported;
    std::unique_ptr<Py_buffer, ReleaseBuffer> buffer;  ///< While it is held, its exporter cannot resize or close it.
    std::vector<int64_t> shape;
  };

  void add_all(nb::handle arrays, bool writable);
  Array add(nb::handle name, nb::handle object, bool writable);
  /// Gives nothing unless the object is an array that can be used as it is.
  std::optional<Array> view(Source& source, bool writable);
  static std::optional<Array> view_by_buffer(Source& source, bool writable);
  std::optional<Array> view_by_exchange_api(Source& source, nb::handle capsule);
  std::optional<Array> view_by_dlpack(Source& source, bool writable);

  std::span<const Port> ports_;
  std::vector<Source> sources_;
  std::vector<Array> inputs_;
  std::vector<Array> outputs_;
  std::optional<void*> stream_;
  bool has_copies_ = false;
  bool has_gpu_copies_ = false;
  bool has_loans_ = false;
};

/// A NumPy array if the tensor is on the host and NumPy has its type, and else an OutputTensor. Neither copies.
nb::object to_python(Tensor tensor, void* stream);
/// An object with `__dlpack__`, over the elements of a Python OutputTensor.
nb::object to_dlpack_source(nb::handle output);
/// A copy on the host, in which bfloat16 appears as uint16.
nb::object download(const OutputTensor& output);

}  // namespace kiln::python
