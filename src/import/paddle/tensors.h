#pragma once

#include "import/paddle/program.h"

namespace kiln::paddle {

/// From a legacy type code, or from a PIR attribute's name for it.
std::optional<DType> find_dtype(const Setting& spelling);
/// Reads a TensorDesc message.
Declaration parse_tensor_description(std::string_view bytes);
/// The tensors of a `.pdiparams` file, by variable. Fails unless they are exactly those that the program declares.
std::map<std::string, Tensor> read_parameters(const std::string& path, const Program& program);

}  // namespace kiln::paddle
