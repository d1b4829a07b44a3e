#include "api/descriptions.h"

#include <algorithm>

#include "compiler/devices.h"
#include "compiler/precision_plan.h"
#include "compiler/report.h"
#include "ir/control.h"
#include "ir/region.h"
#include "runtime/schedule.h"
#include "stages/program.h"

namespace kiln {

template <typename T>
T* Description::keep(std::vector<T> list) {
  const auto kept = std::make_shared<std::vector<T>>(std::move(list));
  lists_.push_back(kept);
  return kept->data();
}

Description::Description(const Engine& engine) {
  const std::shared_ptr<const Variant> variant = engine.main();
  std::vector<kiln_step> steps;
  for (const auto& [node, method] : variant ? variant->steps() : std::vector<StepDescription>()) {
    const Node* anchor = is_control(node) ? nullptr : Region(*node).anchor();
    const bool is_on_host = is_control(node) && method != kCustomOnDevice;
    steps.push_back({keep(is_control(node) ? to_string(node->op()) : Region(*node).summary()), keep(method),
                     keep(to_string(node->output().type())), keep((anchor != nullptr ? anchor : node)->origin().name),
                     keep(is_on_host ? "host" : device_name(engine.backend()->device())),
                     keep(precision_of(*node, engine.precision()))});
  }
  const std::vector<Port>& inputs = variant ? variant->signature().inputs() : engine.inputs();
  const std::vector<Port>& outputs = variant ? variant->signature().outputs() : engine.outputs();
  const Bindings* optimum = variant ? &variant->optimum() : nullptr;
  const std::span input_ports(add(inputs, optimum), inputs.size());
  const std::span output_ports(add(outputs, optimum), outputs.size());
  for (kiln_port& port : input_ports) port.rank_is_unknown = !variant && engine.needs_rank(port.name) ? 1 : 0;
  for (kiln_port& port : output_ports) port.rank_is_unknown = variant ? 0 : 1;
  info_ = {keep(device_name(engine.backend()->device())),
           keep(to_string(engine.precision())),
           input_ports.data(),
           inputs.size(),
           output_ports.data(),
           outputs.size(),
           keep(steps),
           steps.size(),
           keep(variant ? PrecisionPlan::of(variant->file()).report : "")};
}

kiln_port* Description::add(const std::vector<Port>& ports, const Bindings* optimum) {
  std::vector<kiln_port> described;
  for (const auto& [name, type] : ports) {
    Integers shape;
    Integers tuned;
    std::vector<const char*> sizes;
    for (const Size& size : type.shape) {
      shape.push_back(size.is_constant() ? size.constant() : -1);
      tuned.push_back(std::max<int64_t>(optimum != nullptr ? size.range(*optimum).high : shape.back(), 0));
      if (tuned.back() >= Size::kLargest) tuned.back() = 0;  // Only a run can tell.
      sizes.push_back(keep(to_string(size)));
    }
    described.push_back(
        {keep(name), static_cast<kiln_dtype>(type.dtype), shape.size(), keep(shape), keep(sizes), keep(tuned)});
  }
  return keep(described);
}

void Descriptions::refresh() {
  const std::lock_guard lock(mutex_);
  const bool has_variant = engine_.main() != nullptr;
  Description fresh(engine_);
  const auto known = std::ranges::find(all_, fresh);
  latest_ = known != all_.end() && !awaits_variant_ ? &*known : &all_.emplace_back(std::move(fresh));
  awaits_variant_ = !has_variant;
}

}  // namespace kiln
