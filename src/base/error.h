#pragma once

#include <stdexcept>

#include "base/format.h"

namespace kiln {

/// Every failure inside the library. Its message says where, what and what to do.
class Failure : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <typename... Arguments>
[[noreturn]] void fail(Pattern<Arguments...> pattern, const Arguments&... arguments) {
  throw Failure(format(pattern, arguments...));
}

}  // namespace kiln
