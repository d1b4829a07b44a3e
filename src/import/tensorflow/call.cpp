#include "import/tensorflow/call.h"

#include <algorithm>

#include "import/protobuf.h"

namespace kiln::tensorflow {

Value Call::input(size_t index) const {
  if (index >= inputs_.size()) fail("input {} is missing", index);
  return inputs_[index];
}

template <typename T>
T Call::settle(std::string_view name, std::optional<T> found, std::optional<T> fallback) const {
  if (found) return *std::move(found);
  if (node_.attributes.contains(name)) fail("the attribute \"{}\" holds the wrong kind of value", name);
  if (!fallback) fail("the attribute \"{}\" is missing", name);
  return *std::move(fallback);
}

int64_t Call::integer(std::string_view name, std::optional<int64_t> fallback) const {
  return settle(name, node_.number(name, kInteger), fallback);
}

bool Call::flag(std::string_view name, bool fallback) const {
  return settle<int64_t>(name, node_.number(name, kFlag), fallback) != 0;
}

double Call::real(std::string_view name, float fallback) const {
  std::optional<float> found;
  if (const auto attribute = node_.attributes.find(name); attribute != node_.attributes.end()) {
    protobuf::pbf_reader message(attribute->second.data(), attribute->second.size());
    if (message.next(kReal, protobuf::pbf_wire_type::fixed32)) found = message.get_float();
  }
  return settle<float>(name, found, fallback);
}

std::string_view Call::text(std::string_view name, std::optional<std::string_view> fallback) const {
  return settle(name, node_.field(name, kText), fallback);
}

Integers Call::integers(std::string_view name, std::optional<Integers> fallback) const {
  const std::optional<std::string_view> list = node_.field(name, kList);
  return settle(name, list ? std::optional(protobuf::find_integers(*list, kInteger)) : std::nullopt,
                std::move(fallback));
}

DType Call::dtype(std::string_view name, std::optional<DType> fallback) const {
  const std::optional<int64_t> type = node_.number(name, kType);
  return settle(name, type ? std::optional(dtype_of(*type)) : std::nullopt, fallback);
}

bool Call::has_channels_first() const {
  const std::string_view layout = text("data_format", "NHWC");
  if (layout == "NHWC" || layout == "NDHWC") return false;
  if (layout == "NCHW" || layout == "NCDHW") return true;
  fail("the data format \"{}\" is not supported", layout);
}

const Operator* find_operator(std::string_view op) {
  for (const Operators family :
       {elementwise_operators(), reduction_operators(), shape_operators(), indexing_operators(), image_operators(),
        quantization_operators(), selection_operators(), list_operators()}) {
    if (const auto found = std::ranges::find(family, op, &Operator::name); found != family.end()) return &*found;
  }
  return nullptr;
}

}  // namespace kiln::tensorflow
