#pragma once

#include "import/paddle/tensors.h"

namespace kiln::paddle {

struct Model {
  std::string_view bytes;  ///< Of the program's file.
  Program program;
  Parameters parameters;
};

/// Reads the model that a file, a prefix or a folder stands for. Any failure, of `use` too, names the program's file.
void with_model(const std::string& path, const std::function<void(const Model&)>& use);

}  // namespace kiln::paddle
