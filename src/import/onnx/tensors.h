#pragma once

#include <map>
#include <set>
#include <string>

#include "base/file.h"
#include "import/onnx/proto.h"
#include "import/weights.h"

namespace kiln::onnx {

/// The element type for one of TensorProto's DataType numbers. Fails if there is none.
DType dtype_of(int64_t element_type);

/// Whether it holds integers of 2 or 4 bits, several to a byte.
bool is_packed(const TensorProto& proto);

/// Reads a model's tensors, from the model itself and from the files beside it.
class TensorStore {
 public:
  TensorStore(std::string model_path, MappedFile model)
      : model_path_(std::move(model_path)), model_(std::move(model)) {}

  Tensor read(const TensorProto& proto);
  /// As i8, whether they are signed or not.
  Tensor read_packed(const TensorProto& proto);
  Weights& weights() { return weights_; }

 private:
  const MappedFile& external_file(std::string_view location);

  std::string model_path_;
  MappedFile model_;
  std::map<std::string_view, MappedFile> external_files_;
  Weights weights_;
};

}  // namespace kiln::onnx
