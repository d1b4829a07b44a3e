#include "message.h"

#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

namespace kiln::fuzz {

std::optional<Message> parse_message(std::string_view bytes) try {
  Message message;
  for (protozero::pbf_reader reader(bytes.data(), bytes.size()); reader.next();) {
    Field& field = message.emplace_back(Field{reader.tag(), static_cast<Field::Type>(reader.wire_type())});
    switch (field.type) {
      case Field::Type::Varint: field.value = reader.get_uint64(); break;
      case Field::Type::Fixed64: field.value = reader.get_fixed64(); break;
      case Field::Type::Fixed32: field.value = reader.get_fixed32(); break;
      case Field::Type::Sized: field.bytes = reader.get_bytes(); break;
    }
  }
  return message;
} catch (const protozero::exception&) {
  return std::nullopt;
}

std::string serialize(const Message& message) {
  std::string bytes;
  protozero::pbf_writer writer(bytes);
  for (const Field& field : message) {
    switch (field.type) {
      case Field::Type::Varint: writer.add_uint64(field.number, field.value); break;
      case Field::Type::Fixed64: writer.add_fixed64(field.number, field.value); break;
      case Field::Type::Fixed32: writer.add_fixed32(field.number, static_cast<uint32_t>(field.value)); break;
      case Field::Type::Sized: writer.add_bytes(field.number, field.bytes); break;
    }
  }
  return bytes;
}

}  // namespace kiln::fuzz
