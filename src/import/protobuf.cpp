#include "import/protobuf.h"

namespace kiln::protobuf {

void append_integers(pbf_reader& message, Integers& list) {
  if (message.wire_type() == pbf_wire_type::varint) return list.push_back(message.get_int64());
  for (const int64_t number : message.get_packed_int64()) list.push_back(number);
}

std::vector<std::string_view> find_fields(std::string_view bytes, uint32_t field) {
  std::vector<std::string_view> found;
  for (pbf_reader message(bytes.data(), bytes.size()); message.next(field, pbf_wire_type::length_delimited);) {
    found.push_back(text(message));
  }
  return found;
}

Integers find_integers(std::string_view bytes, uint32_t field) {
  Integers found;
  for (pbf_reader message(bytes.data(), bytes.size()); message.next(field);) {
    if (message.tag_and_type() == varint(field) || message.tag_and_type() == sized(field)) {
      append_integers(message, found);
    } else {
      message.skip();
    }
  }
  return found;
}

std::optional<std::string_view> find_field(std::string_view bytes, uint32_t field) {
  const std::vector<std::string_view> found = find_fields(bytes, field);
  return found.empty() ? std::nullopt : std::optional(found.back());
}

std::optional<int64_t> find_integer(std::string_view bytes, uint32_t field) {
  const Integers found = find_integers(bytes, field);
  return found.empty() ? std::nullopt : std::optional(found.back());
}

}  // namespace kiln::protobuf
