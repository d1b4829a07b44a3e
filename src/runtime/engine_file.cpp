#include "runtime/engine_file.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <deque>
#include <filesystem>

#include "base/error.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/parallel.h"
#include "ir/canonical_check.h"
#include "ir/text.h"
#include "runtime/weight_copies.h"

namespace kiln {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x89KILN\r\n\x1a";
constexpr uint64_t kVersion = 1;
constexpr size_t kAlignment = 64;
/// Sections may share their contents, but each is read into a copy of its own, unless it is a weight.
constexpr uint64_t kMostRepeats = 256;

/// No file holds `Dropped`: it is what becomes of a damaged cache entry.
enum class Kind : uint32_t { Dropped = 0, Graph = 1, Weight = 2, Option = 3, Profile = 4, Cache = 5, Assumption = 6 };

/// Follows the magic, and is followed by the directory.
struct Header {
  uint64_t version;
  uint64_t directory_bytes;
  uint64_t directory_checksum;
};

/// In the directory, each entry is followed by its name.
struct Entry {
  Kind kind;
  uint32_t alternative;  ///< Counted from 1.
  uint64_t offset;
  uint64_t bytes;
  uint64_t checksum;
  uint64_t name_bytes;
};

struct Section {
  Kind kind;
  std::string_view name;
  std::string_view contents;
  uint64_t checksum = 0;
  uint32_t alternative = 0;
};

uint64_t checksum_of(std::string_view text) { return checksum(std::as_bytes(std::span(text))); }

template <typename T>
void put(std::string& text, const T& value) {
  text.append(reinterpret_cast<const char*>(&value), sizeof value);
}

std::string_view take_bytes(std::string_view& rest, uint64_t count) {
  if (count > rest.size()) fail("it is cut short");
  return std::exchange(rest, rest.substr(count)).substr(0, count);
}

template <typename T>
T take(std::string_view& rest) {
  T value;
  std::memcpy(&value, take_bytes(rest, sizeof value).data(), sizeof value);
  return value;
}

std::string encode(const Profile& profile) {
  std::string text;
  for (const auto& [name, range] : profile) {
    put<uint64_t>(text, name.size());
    text += name;
    put<uint64_t>(text, range.optimum.size());
    for (size_t axis = 0; axis < range.optimum.size(); ++axis) {
      put(text, std::array{range.minimum.at(axis), range.optimum[axis], range.maximum.at(axis)});
    }
  }
  return text;
}

Profile decode_profile(std::string_view rest) {
  Profile profile;
  while (!rest.empty()) {
    ShapeRange& range = profile[std::string(take_bytes(rest, take<uint64_t>(rest)))];
    for (auto rank = take<uint64_t>(rest); rank > 0; --rank) {
      for (Integers* shape : {&range.minimum, &range.optimum, &range.maximum}) shape->push_back(take<int64_t>(rest));
    }
  }
  return profile;
}

std::string encode(const Assumption& assumption) {
  std::string text;
  put<uint64_t>(text, assumption.shape.size());
  for (const int64_t size : assumption.shape) put(text, size);
  put<uint64_t>(text, assumption.values ? 1 : 0);
  for (const int64_t value : assumption.values.value_or(Integers())) put(text, value);
  return text;
}

Assumption decode_assumption(std::string_view rest) {
  Assumption assumption;
  for (auto rank = take<uint64_t>(rest); rank > 0; --rank) assumption.shape.push_back(take<int64_t>(rest));
  if (take<uint64_t>(rest) == 0) return assumption;
  for (Integers& values = assumption.values.emplace(); !rest.empty();) values.push_back(take<int64_t>(rest));
  return assumption;
}

/// They point into the file and `encoded`.
std::vector<Section> sections_of(const EngineFile& file, std::deque<std::string>& encoded) {
  std::vector<Section> sections{{Kind::Graph, "graph", file.graph_text},
                                {Kind::Option, "precision", encoded.emplace_back(to_string(file.precision))}};
  for (const auto& [name, value] : file.options) sections.push_back({Kind::Option, name, value});
  for (const Profile& profile : file.profiles)
    sections.push_back({Kind::Profile, "profile", encoded.emplace_back(encode(profile))});
  for (const auto& [name, assumption] : file.assumptions)
    sections.push_back({Kind::Assumption, name, encoded.emplace_back(encode(assumption))});
  for (const auto& [name, weight] : file.weights)
    sections.push_back({Kind::Weight, name, {static_cast<const char*>(weight.data.get()), weight.bytes}});
  for (const auto& [key, value] : file.cache) sections.push_back({Kind::Cache, key, value});
  return sections;
}

/// The sections whose checksums hold. Only the cache may fail that. All that lies between them must be zeros.
std::vector<Section> read_sections(std::string_view file, const Header& header) {
  std::string_view rest = file.substr(kMagic.size() + sizeof header);
  std::string_view directory = take_bytes(rest, header.directory_bytes);
  if (checksum_of(directory) != header.directory_checksum) fail("its directory fails its checksum");
  std::vector<Section> sections;
  std::vector<std::string_view> stored;                       // Each once, in the file's order.
  std::map<std::pair<uint64_t, uint64_t>, size_t> positions;  // Among those, by offset and length.
  std::vector<size_t> sources;
  uint64_t copied = 0;
  while (!directory.empty()) {
    const auto entry = take<Entry>(directory);
    const auto [position, is_new] = positions.emplace(std::pair(entry.offset, entry.bytes), stored.size());
    if (is_new) {
      const uint64_t end = file.size() - rest.size();
      if (entry.offset != end + -end % kAlignment) fail("a section is out of place");
      if (take_bytes(rest, entry.offset - end).find_first_not_of('\0') != rest.npos) fail("its padding is not blank");
      stored.push_back(take_bytes(rest, entry.bytes));
    }
    copied += entry.kind == Kind::Weight ? 0 : entry.bytes;
    if (copied / kMostRepeats > file.size()) fail("its sections repeat too often");
    sections.push_back({entry.kind, take_bytes(directory, entry.name_bytes), stored[position->second], entry.checksum,
                        entry.alternative});
    sources.push_back(position->second);
  }
  if (!rest.empty()) fail("there is more after its last section");
  std::vector<uint64_t> sums(stored.size());
  run_jobs(std::ssize(stored), [&](int64_t index) { sums[index] = checksum_of(stored[index]); });
  for (size_t index = 0; index < sections.size(); ++index) {
    Section& section = sections[index];
    if (sums[sources[index]] == section.checksum) continue;
    if (section.kind != Kind::Cache) fail("its section \"{}\" fails its checksum", section.name);
    section.kind = Kind::Dropped;
  }
  return sections;
}

void collect_weights(const Graph& graph, std::map<std::string, EngineFile::Weight>& weights) {
  for (const Node* node : graph.nodes()) {
    if (node->body()) collect_weights(*node->body(), weights);
    for (const auto& subgraph : node->subgraphs()) collect_weights(*subgraph, weights);
    if (node->op() != Op::Weight) continue;
    const Tensor& value = node->attributes().tensor();
    weights[node->attributes().text("name")] = {value.storage(), value.bytes().size()};
  }
}

}  // namespace

EngineFile EngineFile::from_graph(const Graph& canonical) {
  EngineFile file{to_text(canonical)};
  collect_weights(canonical, file.weights);
  keep_copies(file.weights);
  return file;
}

EngineFile EngineFile::read(const std::string& path) {
  const MappedFile mapped(path);
  std::string_view rest = mapped.contents();
  if (!rest.starts_with(kMagic) || rest.size() < kMagic.size() + sizeof(Header)) {
    fail("{} is not an engine file. To make one, compile a model and save the engine", path);
  }
  rest.remove_prefix(kMagic.size());
  const auto header = take<Header>(rest);
  if (header.version > kVersion) {
    fail("{} has format {}, which is newer than this release's format {}. Upgrade tensorkiln", path, header.version,
         kVersion);
  }
  try {
    if (header.version == 0) fail("there is no format 0");
    EngineFile whole;
    for (const auto& [kind, name, contents, sum, alternative] : read_sections(mapped.contents(), header)) {
      if (alternative == whole.alternatives.size() + 1) whole.alternatives.emplace_back();
      if (alternative > whole.alternatives.size()) fail("its sections are out of order");
      EngineFile& file = alternative == 0 ? whole : whole.alternatives[alternative - 1];
      if (kind == Kind::Assumption) file.assumptions.emplace(name, decode_assumption(contents));
      if (kind == Kind::Graph) file.graph_text = contents;
      if (kind == Kind::Weight) file.weights[std::string(name)] = {mapped.share(contents.data()), contents.size()};
      if (kind == Kind::Option && name == "precision") file.precision = parse_precision(contents);
      if (kind == Kind::Option && name != "precision") file.options.emplace(name, contents);
      if (kind == Kind::Profile) file.profiles.push_back(decode_profile(contents));
      if (kind == Kind::Cache) file.cache.emplace(name, contents);
    }
    if (whole.graph_text.empty()) fail("it has no graph");
    return whole;
  } catch (const Failure& failure) {
    fail("the engine file {} is damaged: {}. Copy or build it again", path, failure.what());
  }
}

void EngineFile::write(const std::string& path) const {
  std::deque<std::string> encoded;
  std::vector<Section> sections = sections_of(*this, encoded);
  for (uint32_t number = 1; number <= alternatives.size(); ++number) {
    for (const Section& section : sections_of(alternatives[number - 1], encoded))
      sections.emplace_back(section).alternative = number;
  }

  uint64_t offset = kMagic.size() + sizeof(Header);
  for (const Section& section : sections) offset += sizeof(Entry) + section.name.size();
  static constexpr std::array<char, kAlignment> kPadding{};
  std::string directory;
  std::vector<std::string_view> pieces;
  std::map<uint64_t, std::pair<uint64_t, std::string_view>> written;  // By checksum. Alternatives share most weights.
  for (const auto& [kind, name, contents, unset, alternative] : sections) {
    Entry entry{kind, alternative, 0, contents.size(), checksum_of(contents), name.size()};
    if (const auto same = written.find(entry.checksum); same != written.end() && same->second.second == contents) {
      entry.offset = same->second.first;
    } else {
      entry.offset = offset += pieces.emplace_back(kPadding.data(), -offset % kAlignment).size();
      written[entry.checksum] = {offset, contents};
      offset += pieces.emplace_back(contents).size();
    }
    put(directory, entry);
    directory += name;
  }
  std::string header(kMagic);
  put(header, Header{kVersion, directory.size(), checksum_of(directory)});
  pieces.insert(pieces.begin(), {header, directory});
  write_file(path, pieces);
}

std::unique_ptr<Graph> EngineFile::graph() const {
  const auto weight = [&](const std::string& name, DType dtype, const Integers& shape) {
    const auto found = weights.find(name);
    if (found == weights.end() || found->second.bytes != element_count(shape) * byte_size(dtype)) {
      fail("the weight \"{}\" is missing or has the wrong size", name);
    }
    Tensor elements(dtype, shape, found->second.data);
    if (dtype == DType::Bool &&
        std::ranges::any_of(elements.bytes(), [](std::byte bit) { return bit > std::byte{1}; })) {
      fail("the weight \"{}\" holds more than 0 and 1", name);
    }
    return elements;
  };
  std::unique_ptr<Graph> graph = parse_graph(graph_text, {weight});
  check_canonical(*graph);
  return graph;
}

bool is_engine_file(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored) && MappedFile(path).contents().starts_with(kMagic);
}

}  // namespace kiln
