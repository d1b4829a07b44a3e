// Write a part of a program as a program that Paddle can run. The part's operations are copied from the whole's file,
// so nothing is lost that we do not understand. Its ports are named as their variables are.
#pragma once

#include "import/paddle/model.h"

namespace kiln::paddle {

/// Gives the bytes of a program's file. It is valid as long as the model.
using Writer = std::function<std::string(const Program& part)>;

Writer legacy_writer(const Model& whole);
Writer pir_writer(const Model& whole);

}  // namespace kiln::paddle
