#include "ir/recurrence.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace kiln {
namespace {

constexpr std::array<std::string_view, 5> kNames{"tanh", "relu", "gru", "gru_reset_first", "lstm"};

}  // namespace

Recurrence Recurrence::from(const Attributes& attributes) {
  const auto* name = std::ranges::find(kNames, attributes.text("cell"));
  if (name == kNames.end()) fail("there is no cell \"{}\"", attributes.text("cell"));
  const Integers& backwards = attributes.integers("backwards");
  if (backwards.empty() || backwards.size() > 2) fail("a recurrence has one or two directions");
  return {static_cast<Cell>(name - kNames.begin()), backwards};
}

std::vector<Phase> Recurrence::phases() const {
  switch (cell) {
    case Cell::Tanh: return {Phase::Tanh};
    case Cell::Relu: return {Phase::Relu};
    case Cell::Gru: return {Phase::Gru};
    case Cell::GruResetFirst: return {Phase::GruGates, Phase::GruCandidate};
    default: return {Phase::Lstm};
  }
}

Attributes Recurrence::to_attributes() const {
  return {{"cell", std::string(kNames.at(static_cast<size_t>(cell)))}, {"backwards", backwards}};
}

}  // namespace kiln
