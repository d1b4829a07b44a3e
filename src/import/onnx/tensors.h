#pragma once

#include <map>
#include <set>
#include <string>

#include "base/file.h"
#include "import/onnx/proto.h"
#include "ir/graph.h"

namespace kiln::onnx {

/// The element type for one of TensorProto's DataType numbers. Fails if there is none.
DType dtype_of(int64_t element_type);

/// Fails if the file only stands in for its contents, as in a clone made without Git LFS.
void refuse_lfs_pointer(const MappedFile& file, std::string_view subject);

/// Reads a model's tensors, from the model itself and from the files beside it.
class TensorStore {
 public:
  TensorStore(std::string model_path, MappedFile model)
      : model_path_(std::move(model_path)), model_(std::move(model)) {}

  Tensor read(const TensorProto& proto);
  /// A weight, under this name unless another has it.
  Value add_weight(Graph& graph, std::string_view name, Tensor elements);

 private:
  const MappedFile& external_file(std::string_view location);

  std::string model_path_;
  MappedFile model_;
  std::map<std::string_view, MappedFile> external_files_;
  std::set<std::string> weight_names_;
};

/// `wanted`, with a number after it if it is taken. Takes the result.
std::string take_name(const std::string& wanted, std::set<std::string>& taken);

}  // namespace kiln::onnx
