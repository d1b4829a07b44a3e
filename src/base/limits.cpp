#include "base/limits.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace kiln {
namespace {

constexpr int64_t kFreeSteps = 500'000;
constexpr int64_t kStepsPerNode = 200;
constexpr int64_t kMostSteps = 50'000'000;

thread_local Allowance* current = nullptr;

}  // namespace

Allowance::Allowance() : outer_(std::exchange(current, this)) {}

Allowance::~Allowance() { current = outer_; }

void Allowance::count_node() {
  if (current != nullptr && ++current->nodes_ > kMostNodes) fail("it has more than {} nodes", kMostNodes);
}

void Allowance::spend(int64_t steps) {
  if (current == nullptr) return;
  const int64_t most = std::min(kFreeSteps + kStepsPerNode * current->nodes_, kMostSteps);
  current->spent_ += std::min(steps, kMostSteps);
  if (current->spent_ > most) {
    fail("the model grows too large as its functions, loops and lists are written out: the limit is {} steps", most);
  }
}

}  // namespace kiln
