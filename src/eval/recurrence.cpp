#include "ir/recurrence.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "eval/control.h"

namespace kiln {
namespace {

using Vector = std::vector<double>;

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

/// One sequence in one direction.
struct Walk {
  Cell cell;
  int64_t units;
  const float* weights;
  const float* bias;
  Vector hidden;
  Vector memory;

  double recall(int64_t gate, int64_t unit, const Vector& state) const {
    return std::inner_product(state.begin(), state.end(), weights + (gate * units + unit) * units, 0.0);
  }

  void step(const float* x) {
    const Vector before = hidden;
    const auto sum = [&](int64_t gate, int64_t unit) { return x[gate * units + unit] + recall(gate, unit, before); };
    Vector reset = before;
    for (int64_t unit = 0; cell == Cell::GruResetFirst && unit < units; ++unit) reset[unit] *= logistic(sum(1, unit));
    for (int64_t unit = 0; unit < units; ++unit) {
      const double first = sum(0, unit);
      if (cell == Cell::Lstm) {
        memory[unit] = logistic(sum(2, unit)) * memory[unit] + logistic(first) * std::tanh(sum(3, unit));
        hidden[unit] = logistic(sum(1, unit)) * std::tanh(memory[unit]);
      } else if (cell >= Cell::Gru) {
        double recalled = recall(2, unit, reset);
        if (cell == Cell::Gru) recalled = (recalled + bias[unit]) * logistic(sum(1, unit));
        hidden[unit] = std::lerp(std::tanh(x[2 * units + unit] + recalled), before[unit], logistic(first));
      } else {
        hidden[unit] = cell == Cell::Tanh ? std::tanh(first) : std::max(first, 0.0);
      }
    }
  }
};

}  // namespace

Tensor evaluate_recurrence(const Node& node, std::span<const Tensor> inputs) {
  const Recurrence recurrence = Recurrence::from(node.attributes());
  const Integers& shape = inputs[0].shape();
  const int64_t steps = shape[0], directions = shape[2], walks = shape[1] * directions, width = shape[3];
  const int64_t units = width / recurrence.gates();
  Tensor result(DType::F32, {steps + recurrence.states(), shape[1], directions, units});
  std::fill_n(result.data<float>(), result.count(), 0.0F);
  for (int64_t number = 0; number < walks; ++number) {
    const int64_t direction = number % directions;
    const auto row = [&](const Tensor& x, int64_t time) {
      return x.data<float>() + (time * walks + number) * x.shape()[3];
    };
    const auto initial = [&](int64_t state) { return Vector(row(inputs[3], state), row(inputs[3], state) + units); };
    Walk walk{recurrence.cell,
              units,
              inputs[1].data<float>() + direction * width * units,
              inputs[2].data<float>() + direction * units,
              initial(0),
              initial(recurrence.states() - 1)};
    const int64_t length = std::clamp<int64_t>(inputs[4].integer(number / directions), 0, steps);
    for (int64_t step = 0; step < length; ++step) {
      const int64_t time = recurrence.backwards[direction] != 0 ? length - 1 - step : step;
      walk.step(row(inputs[0], time));
      std::ranges::copy(walk.hidden, row(result, time));
    }
    std::ranges::copy(walk.hidden, row(result, steps));
    if (recurrence.states() == 2) std::ranges::copy(walk.memory, row(result, steps + 1));
  }
  return result;
}

}  // namespace kiln
