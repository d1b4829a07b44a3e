#pragma once

#include "base/error.h"

namespace kiln {

/// The caller stopped a loop. It leaves every object usable.
class Cancelled : public Failure {
 public:
  using Failure::Failure;
};

}  // namespace kiln
