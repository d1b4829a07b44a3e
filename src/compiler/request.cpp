#include "compiler/request.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace kiln {

Tensor Argument::read(Backend& backend, void* stream) const {
  if (data == nullptr && byte_count() > 0) fail("input \"{}\" holds sizes, so its values are needed too", name);
  if (device == kHost) return borrow();
  if (device != backend.device()) fail("input \"{}\" is not on the engine's device. Move it", name);
  if (backend.is_capturing(stream))
    fail("input \"{}\" holds sizes or axes, which the host must read. Under a capture, keep it on the host", name);
  Tensor elements(dtype, {shape.begin(), shape.end()});
  backend.enqueue_copy({elements.data(), kHost}, {data, device}, byte_count(), stream);
  backend.wait(stream);
  return elements;
}

void Argument::check_room(const Port& port, std::string_view role, std::span<const int64_t> wanted) const {
  const bool is_flat = shape.size() == 1;
  if (dtype == port.type.dtype && (is_flat ? shape[0] >= element_count(wanted) : std::ranges::equal(shape, wanted)))
    return;
  const std::string_view advice = dtype != port.type.dtype ? ""
                                  : element_count(shape) < element_count(wanted)
                                      ? ", so it is too small"
                                      : ". To use only the start of it, pass it flat";
  fail("the array for {} \"{}\" is {}{}, but these inputs need {}{}{}", role, port.name, dtype, bracketed(shape),
       port.type.dtype, bracketed(wanted), advice);
}

void arrange(std::span<const Argument> arguments, std::span<const Port> ports, std::string_view role,
             std::vector<const Argument*>& arranged) {
  arranged.assign(ports.size(), nullptr);
  for (size_t given = 0; given < arguments.size(); ++given) {
    const Argument& argument = arguments[given];
    const size_t position = argument.name == nullptr ? given : find_port(ports, argument.name, given, role);
    if (position >= ports.size()) fail("{} {}s were given, but the model has {}", arguments.size(), role, ports.size());
    if (std::exchange(arranged[position], &argument) != nullptr)
      fail("{} \"{}\" is given twice", role, ports[position].name);
  }
}

}  // namespace kiln
