#pragma once

#include "import/tensorflow/proto.h"

namespace kiln::tensorflow {

/// Where a constant settles a branch of TensorFlow 1, as a training flag does, makes its Switches and Merges
/// identities. The outputs then no longer need the side that is not taken. The nodes in `fed` are not constant.
void settle_switches(Model& model, const Names& outputs, const Names& fed);

}  // namespace kiln::tensorflow
