// Reads protobuf messages with no schema. Damaged bytes throw a protozero::exception.
#pragma once

#include <optional>
#include <protozero/pbf_reader.hpp>
#include <string_view>

#include "base/tensor.h"

namespace kiln::protobuf {

using protozero::pbf_reader;
using protozero::pbf_wire_type;

// The cases of a switch on `tag_and_type()`.
constexpr uint32_t varint(uint32_t field) { return protozero::tag_and_type(field, pbf_wire_type::varint); }
constexpr uint32_t fixed32(uint32_t field) { return protozero::tag_and_type(field, pbf_wire_type::fixed32); }
constexpr uint32_t fixed64(uint32_t field) { return protozero::tag_and_type(field, pbf_wire_type::fixed64); }
/// Text, bytes, a message or packed numbers.
constexpr uint32_t sized(uint32_t field) { return protozero::tag_and_type(field, pbf_wire_type::length_delimited); }

inline std::string_view text(pbf_reader& message) {
  const protozero::data_view view = message.get_view();
  return {view.data(), view.size()};
}

/// A repeated field may come packed or one number at a time.
void append_integers(pbf_reader& message, Integers& list);
/// The last occurrence of a field that holds text, bytes or a message.
std::optional<std::string_view> find_field(std::string_view bytes, uint32_t field);
std::optional<int64_t> find_integer(std::string_view bytes, uint32_t field);
/// Every occurrence.
std::vector<std::string_view> find_fields(std::string_view bytes, uint32_t field);
Integers find_integers(std::string_view bytes, uint32_t field);

}  // namespace kiln::protobuf
