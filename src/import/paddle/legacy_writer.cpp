// The numbers are the field numbers of Paddle's framework.proto.
#include <protozero/pbf_writer.hpp>
#include <set>

#include "import/paddle/writers.h"
#include "import/protobuf.h"

namespace kiln::paddle {
namespace {

using namespace protobuf;
using protozero::pbf_writer;

void copy_field(pbf_writer& writer, uint32_t field, std::string_view bytes) {
  writer.add_bytes(field, bytes.data(), bytes.size());
}

/// `type` is "feed" or "fetch", which is also the name of the list that it reads or writes.
void add_ports(pbf_writer& block, const std::string& type, const std::vector<Port>& ports) {
  constexpr int32_t kFeedList = 9, kFetchList = 10;
  const bool feeds = type == "feed";
  {
    pbf_writer list(block, 3);
    list.add_string(1, type);
    pbf_writer(list, 2).add_enum(1, feeds ? kFeedList : kFetchList);
    list.add_bool(3, true);
  }
  for (size_t column = 0; column < ports.size(); ++column) {
    pbf_writer operation(block, 4);
    for (const bool is_operand : {true, false}) {
      pbf_writer slot(operation, is_operand ? 1 : 2);
      slot.add_string(1, is_operand ? "X" : "Out");
      slot.add_string(2, is_operand == feeds ? type : ports[column].variable);
    }
    operation.add_string(3, type);
    pbf_writer attribute(operation, 4);
    attribute.add_string(1, "col");
    attribute.add_enum(2, 0);
    attribute.add_uint64(3, column);
  }
}

/// Notes the blocks that an operation runs, and those that they run.
void note_blocks(std::string_view operation, const std::vector<std::string_view>& blocks, std::set<size_t>& used) {
  for (const std::string_view attribute : find_fields(operation, 4)) {
    const std::optional<int64_t> number = find_integer(attribute, 12);
    if (!number || !used.insert(*number).second) continue;
    for (const std::string_view inner : find_fields(blocks.at(*number), 4)) note_blocks(inner, blocks, used);
  }
}

std::string write(const Model& whole, const Program& part) {
  const std::vector<std::string_view> blocks = find_fields(whole.bytes, 1), all = find_fields(blocks.front(), 4);
  std::vector<std::string_view> chosen;
  std::set<size_t> used{0};
  for (const Operation& operation : part.operations) {
    for (const size_t source : operation.sources) note_blocks(chosen.emplace_back(all[source]), blocks, used);
  }
  std::string bytes;
  pbf_writer program(bytes);
  // Operations know blocks by number, so one that is not used stays, empty.
  for (size_t number = 0; number < blocks.size(); ++number) {
    pbf_writer block(program, 1);
    block.add_uint64(1, number);
    block.add_int64(2, find_integer(blocks[number], 2).value_or(-1));
    if (!used.contains(number)) continue;
    for (const std::string_view variable : find_fields(blocks[number], 3)) {
      const bool is_persistent = find_integer(variable, 3).value_or(0) != 0;
      if (!is_persistent || part.parameters.contains(std::string(find_field(variable, 1).value_or("")))) {
        copy_field(block, 3, variable);
      }
    }
    if (number == 0) add_ports(block, "feed", part.inputs);
    for (const std::string_view operation : number == 0 ? chosen : find_fields(blocks[number], 4)) {
      copy_field(block, 4, operation);
    }
    if (number == 0) add_ports(block, "fetch", part.outputs);
  }
  for (const uint32_t field : {4, 5}) {
    if (const std::optional<std::string_view> versions = find_field(whole.bytes, field)) {
      copy_field(program, field, *versions);
    }
  }
  return bytes;
}

}  // namespace

Writer legacy_writer(const Model& whole) {
  return [&whole](const Program& part) { return write(whole, part); };
}

}  // namespace kiln::paddle
