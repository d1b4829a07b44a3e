#pragma once

#include "import/paddle/program.h"

namespace kiln::paddle {

/// By variable.
using Parameters = std::map<std::string, Tensor>;

/// With its number in the legacy format, and its name in PIR.
struct ElementType {
  int64_t code;
  std::string_view name;
  DType dtype;
};

/// For a type that `find_dtype` gives.
const ElementType& element_type(DType dtype);
/// From a legacy type code, or from a PIR attribute's name for it.
std::optional<DType> find_dtype(const Setting& spelling);
/// Reads a TensorDesc message.
Declaration parse_tensor_description(std::string_view bytes);
/// The tensors of the `.pdiparams` file beside a program, by variable. Fails unless they are exactly those that the
/// program declares.
Parameters read_parameters(const std::string& path, const std::string& program_path, const Program& program);
void write_parameters(const std::string& path, const Program& program, const Parameters& tensors);

}  // namespace kiln::paddle
