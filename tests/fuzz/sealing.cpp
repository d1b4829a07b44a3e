#include "sealing.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <array>
#include <bit>
#include <cstring>
#include <protozero/varint.hpp>

namespace kiln::fuzz {
namespace {

constexpr size_t kHeader = 32;
constexpr size_t kEntry = 40;

uint64_t number_at(const std::string& file, size_t offset) {
  uint64_t number = 0;
  std::memcpy(&number, &file[offset], sizeof number);
  return number;
}

template <typename T>
std::string bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

bool holds(const std::string& file, uint64_t offset, uint64_t length) {
  return offset <= file.size() && length <= file.size() - offset;
}

void seal_section(std::string& file, size_t place, uint64_t offset, uint64_t length) {
  if (holds(file, offset, length)) file.replace(place, 8, bytes_of(XXH3_64bits(&file[offset], length)));
}

/// The checksum covers a block and the byte after it, and follows them.
void seal_block(std::string& file, uint64_t offset, uint64_t length) {
  if (!holds(file, offset, length) || !holds(file, offset + length, 5)) return;
  uint32_t crc = ~0U;
  for (const unsigned char byte : file.substr(offset, length + 1)) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1) * 0x82f63b78;
  }
  file.replace(offset + length + 1, 4, bytes_of(std::rotr(~crc, 15) + 0xa282ead8));
}

}  // namespace

std::string sealed_engine(std::string file) {
  if (file.size() < kHeader || !holds(file, kHeader, number_at(file, 16))) return file;
  const uint64_t end = kHeader + number_at(file, 16);
  for (uint64_t entry = kHeader; entry + kEntry <= end; entry += kEntry + std::min(number_at(file, entry + 32), end)) {
    seal_section(file, entry + 24, number_at(file, entry + 8), number_at(file, entry + 16));
  }
  seal_section(file, 24, kHeader, end - kHeader);
  return file;
}

std::string engine_of(const Message& sections) {
  std::vector<Message> listed;
  uint64_t start = kHeader;
  for (const Field& section : sections) {
    const Message parts = parse_message(section.bytes).value_or(Message());
    if (parts.size() == 3) start += kEntry + listed.emplace_back(parts)[1].bytes.size();
  }
  std::string directory, contents;
  for (const Message& parts : listed) {
    const std::string &name = parts[1].bytes, &own = parts[2].bytes;
    contents.append(-(start + contents.size()) % 64, '\0');
    directory += bytes_of(std::array<uint64_t, 5>{parts[0].value, start + contents.size(), own.size(), 0, name.size()});
    directory += name;
    contents += own;
  }
  return sealed_engine("\x89KILN\r\n\x1a" + bytes_of(std::array<uint64_t, 3>{1, directory.size(), 0}) + directory +
                       contents);
}

std::string sealed_index(std::string file) {
  constexpr size_t kFooter = 48;
  if (file.size() < kFooter) return file;
  std::array<uint64_t, 4> handles{};  // The offset and length of the block after the entries, then of the last block.
  try {
    const char* next = &file[file.size() - kFooter];
    for (uint64_t& number : handles) number = protozero::decode_varint(&next, file.data() + file.size());
  } catch (const protozero::exception&) {
    return file;
  }
  seal_block(file, 0, handles[0] - 5);
  seal_block(file, handles[2], handles[3]);
  return file;
}

}  // namespace kiln::fuzz
