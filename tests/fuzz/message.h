// Protobuf's wire format with no schema. Most models are messages, and so is a bundle of the files of one model.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kiln::fuzz {

struct Field {
  enum class Type : uint8_t { Varint = 0, Fixed64 = 1, Sized = 2, Fixed32 = 5 };

  uint32_t number;
  Type type;
  uint64_t value = 0;
  std::string bytes;
};

using Message = std::vector<Field>;

/// Nothing, unless the bytes are a whole message.
std::optional<Message> parse_message(std::string_view bytes);
std::string serialize(const Message& message);

}  // namespace kiln::fuzz
