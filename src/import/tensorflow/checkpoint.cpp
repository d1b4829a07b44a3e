// The index is in LevelDB's table format. Its values are the messages of tensor_bundle.proto.
#include "import/tensorflow/checkpoint.h"

#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/limits.h"
#include "import/companion.h"
#include "import/protobuf.h"
#include "import/tensorflow/proto.h"
#include "import/weights.h"

namespace kiln::tensorflow {
namespace {

using namespace protobuf;
using Entries = std::map<std::string, std::string_view, std::less<>>;

template <typename T>
T load(const char* bytes) {
  T number;
  std::memcpy(&number, bytes, sizeof(T));
  return number;
}

/// Entry [n][b] is the CRC-32C remainder of the byte b followed by n zero bytes.
constexpr auto kRemainders = [] {
  std::array<std::array<uint32_t, 256>, 8> table{};
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t rest = byte;
    for (auto& row : table) {
      for (int bit = 0; bit < 8; ++bit) rest = rest >> 1 ^ (rest & 1) * 0x82f63b78;
      row[byte] = rest;
    }
  }
  return table;
}();

/// CRC-32C, rotated and offset as both formats store it.
uint32_t masked_crc(std::string_view bytes) {
  uint32_t crc = ~0U;
  for (; bytes.size() >= 8; bytes.remove_prefix(8)) {
    const uint64_t word = load<uint64_t>(bytes.data()) ^ crc;
    crc = 0;
#pragma GCC unroll 8
    for (int byte = 0; byte < 8; ++byte) crc ^= kRemainders[7 - byte][word >> 8 * byte & 0xff];
  }
  for (const char byte : bytes) crc = crc >> 8 ^ kRemainders[0][(crc ^ byte) & 0xff];
  return std::rotr(~crc, 15) + 0xa282ead8;
}

[[noreturn]] void fail_as_damaged(std::string_view part) {
  fail("the checkpoint's {} is truncated or damaged. Copy the model again", part);
}

/// Reads from the front of some bytes of the index.
struct Cursor {
  std::string_view rest;

  std::string_view take(uint64_t count) {
    if (count > rest.size()) fail_as_damaged("index");
    return std::exchange(rest, rest.substr(count)).substr(0, count);
  }

  uint64_t varint() {
    const char* next = rest.data();
    const uint64_t number = protozero::decode_varint(&next, rest.data() + rest.size());
    take(next - rest.data());
    return number;
  }
};

/// Adds the entries of the block whose offset and size `handle` holds.
void read_block(std::string_view file, Cursor handle, Entries& entries) {
  Cursor cursor{file};
  cursor.take(handle.varint());
  const std::string_view block = cursor.take(handle.varint()), compression = cursor.take(1);
  const uint32_t checksum = masked_crc({block.data(), block.size() + 1});
  if (block.size() < 4 || load<uint32_t>(cursor.take(4).data()) != checksum) fail_as_damaged("index");
  if (compression.front() != 0) fail("the checkpoint's index is compressed, which is not supported");
  // The block ends with an array of offsets, for searching, and their number.
  const uint64_t tail = 4 * (uint64_t{load<uint32_t>(block.end() - 4)} + 1);
  std::string key;
  for (Cursor items{Cursor{block}.take(block.size() - tail)}; !items.rest.empty();) {
    const uint64_t shared = items.varint(), added = items.varint(), value_size = items.varint();
    Allowance::spend(1 + static_cast<int64_t>(key.size() / 256));  // A key that shares its start is still copied.
    key = key.substr(0, shared).append(items.take(added));
    entries[key] = items.take(value_size);
  }
}

Entries read_table(std::string_view file) {
  constexpr size_t kFooter = 48;
  if (file.size() < kFooter || load<uint64_t>(file.end() - 8) != 0xdb4775248b80fb57) fail_as_damaged("index");
  Cursor footer{file.substr(file.size() - kFooter)};
  footer.varint();  // The handle of an empty block comes first.
  footer.varint();
  Entries blocks, entries;
  read_block(file, footer, blocks);
  for (const auto& [last_key, handle] : blocks) read_block(file, {handle}, entries);
  return entries;
}

uint32_t stored_checksum(std::string_view entry) {
  pbf_reader message(entry.data(), entry.size());
  return message.next(6, pbf_wire_type::fixed32) ? message.get_fixed32() : 0;
}

MappedFile open_part(const std::string& model_path, std::string_view extension) {
  const std::string location = format("variables/variables.{}", extension);
  return open_companion(model_path, location, location);
}

}  // namespace

Checkpoint::Checkpoint(std::string model_path)
    : model_path_(std::move(model_path)),
      index_(open_part(model_path_, "index")),
      entries_(read_table(index_.contents())) {
  if (find_integer(entries_[""], 2).value_or(0) != 0) fail("the checkpoint is big-endian, which is not supported");
}

const MappedFile& Checkpoint::shard(int64_t number) {
  if (const auto open = shards_.find(number); open != shards_.end()) return open->second;
  const std::string extension = format("data-{:05}-of-{:05}", number, find_integer(entries_[""], 1).value_or(0));
  return shards_.emplace(number, open_part(model_path_, extension)).first->second;
}

Tensor Checkpoint::read(std::string_view key) {
  const auto found = entries_.find(key);
  if (found == entries_.end()) fail("the checkpoint lacks a variable, so it belongs to another model");
  const std::string_view entry = found->second;
  if (find_field(entry, 7)) fail("partitioned variables are not supported. Freeze the graph");
  const auto number = [&](uint32_t field) { return find_integer(entry, field).value_or(0); };
  const MappedFile& file = shard(number(3));
  const std::string_view bytes = file.contents().substr(std::min<size_t>(number(4), file.contents().size()), number(5));
  if (masked_crc(bytes) != stored_checksum(entry)) fail_as_damaged("data");
  return tensor_from_bytes(dtype_of(number(1)), parse_fixed_shape(find_field(entry, 2).value_or("")), bytes, &file);
}

}  // namespace kiln::tensorflow
