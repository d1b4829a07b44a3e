// Changing random bytes mostly breaks a length or a bracket, and the reader stops there. This changes one field of a
// message or one token of a text, and keeps the rest whole, so that the change reaches the operators and the passes.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <map>
#include <random>

#include "message.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

namespace kiln::fuzz {
namespace {

std::mt19937 random;

size_t below(size_t count) { return random() % count; }
bool one_in(size_t count) { return below(count) == 0; }

template <typename List>
auto& any_of(List& list) {
  return list[below(std::size(list))];
}

/// Near the old one, small, or at an edge. Those in between would only make a valid model slow.
int64_t integer_after(int64_t old) {
  static constexpr int64_t kEdges[] = {INT32_MAX, 1LL << 31, 1LL << 32, 1LL << 40, 1LL << 47, 1LL << 62, INT64_MAX};
  if (one_in(4)) return static_cast<int64_t>(static_cast<uint64_t>(old) + (one_in(2) ? 1 : -1));
  if (!one_in(3)) return one_in(3) ? 0 : static_cast<int64_t>(below(12)) - 3;
  return one_in(3) ? -any_of(kEdges) - (one_in(2) ? 1 : 0) : any_of(kEdges);
}

double any_real() {
  static constexpr double kReals[] = {0, -1, 0.5, 1, 3, 1e-30, 1e10, -1e10, 1e30, INFINITY, -INFINITY, NAN};
  return any_of(kReals);
}

/// A sample of what has been seen in each kind of place, across all inputs.
template <typename Place, typename Item>
class Pool {
 public:
  void offer(const Place& place, const Item& item) {
    constexpr size_t kKept = 512;
    std::vector<Item>& items = items_[place];
    (items.size() < kKept ? items.emplace_back() : any_of(items)) = item;
  }

  /// Something was offered for the place.
  const Item& draw(const Place& place) { return any_of(items_.at(place)); }

 private:
  std::map<Place, std::vector<Item>> items_;
};

void mutate_bytes(std::string& bytes) {
  const size_t size = bytes.size();
  bytes.resize(size + 32);
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), size, bytes.size()));
}

template <typename T>
void overwrite(std::string& bytes, T value) {
  if (bytes.size() >= sizeof value)
    std::memcpy(&bytes[below(bytes.size() / sizeof value) * sizeof value], &value, sizeof value);
}

/// Up to the next comma, end of line or closing bracket that is not inside brackets of its own.
size_t end_of_item(std::string_view text, size_t end) {
  for (int depth = 0; end < text.size(); ++end) {
    depth += std::strchr("([{", text[end]) != nullptr ? 1 : std::strchr(")]}", text[end]) != nullptr ? -1 : 0;
    if (depth < 0 || (depth == 0 && (text[end] == ',' || text[end] == '\n'))) break;
  }
  return end;
}

/// JSON, a graph's text form, or a header.
void mutate_text(std::string& text) {
  constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-";
  static Pool<std::string, std::string> words;
  static Pool<std::string, std::string> items;
  const size_t inside = text.find_first_of(one_in(2) ? kLetters : "0123456789", below(text.size()));
  if (inside == text.npos) return mutate_bytes(text);
  const bool is_word = !one_in(3);
  const size_t start = (is_word ? text.find_last_not_of(kLetters, inside) : text.find_last_of(",([{\n", inside)) + 1;
  const size_t end =
      is_word ? std::min(text.find_first_not_of(kLetters, inside), text.size()) : end_of_item(text, start);
  const std::string old = text.substr(start, end - start);
  const std::string place = text.substr(start - std::min<size_t>(start, 2), std::min<size_t>(start, 2));
  auto& pool = is_word ? words : items;
  pool.offer(place, old);
  std::string next = pool.draw(place);
  if (is_word && old.find_first_not_of("-0123456789") == old.npos && !one_in(4)) {
    next = std::to_string(integer_after(std::strtoll(old.c_str(), nullptr, 10)));
  }
  const char separator = place.ends_with('\n') ? '\n' : ',';
  if (!is_word && one_in(3)) {
    text.erase(start > 0 && text[start - 1] == separator ? start - 1 : start,
               old.size() + (text[end] == separator || place.ends_with(separator) ? 1 : 0));
  } else {
    text.replace(start, old.size(), !is_word && one_in(2) ? old + separator + (one_in(2) ? old : next) : next);
  }
}

bool is_text(std::string_view bytes) {
  return !bytes.empty() && std::ranges::all_of(bytes, [](char letter) { return letter >= ' ' || letter == '\n'; });
}

bool is_name(const Field& field) { return field.bytes.size() < 40 && is_text(field.bytes); }

/// A changed name is mostly refused at once, and a changed number goes far. A large field holds more to change, but a
/// tensor's elements must not take all the attention.
double weight_of(const Field& field) {
  if (field.type != Field::Type::Sized) return 8;
  return is_name(field) ? 1 : std::pow(1 + static_cast<double>(field.bytes.size()), 0.7);
}

void mutate_leaf(std::string& bytes) {
  if (is_text(bytes) && !one_in(10)) return mutate_text(bytes);
  switch (below(5)) {
    case 0: return overwrite(bytes, integer_after(0));
    case 1: return overwrite(bytes, static_cast<int32_t>(integer_after(0)));
    case 2: return overwrite(bytes, static_cast<float>(any_real()));
    case 3: {  // One of a packed list of small numbers.
      const Message one{{1, Field::Type::Varint, static_cast<uint64_t>(integer_after(0))}};
      bytes.replace(below(bytes.size() + 1), 1, serialize(one).substr(1));
      return;
    }
    default: return mutate_bytes(bytes);
  }
}

/// The numbers of the last few fields on the way to a message, which roughly tell its type.
using Kind = uint32_t;

void mutate_field(Field& field, Kind kind);

void mutate_message(Message& message, Kind kind) {
  static Pool<Kind, Field> neighbours;
  static Pool<std::pair<Kind, uint32_t>, Field> alike;
  std::vector<double> weights;
  weights.reserve(message.size());
  for (const Field& field : message) weights.push_back(weight_of(field));
  const auto place = message.begin() + std::discrete_distribution(weights.begin(), weights.end())(random);
  const Field& old = *place;
  neighbours.offer(kind, old);
  alike.offer({kind, old.number}, old);
  switch (below(is_name(old) ? 6 : old.bytes.size() > 200 ? 100 : 24)) {
    case 0: message.erase(place); return;
    case 1: message.insert(place, one_in(2) ? old : neighbours.draw(kind)); return;
    case 2:
    case 3: *place = alike.draw({kind, old.number}); return;
    case 4: {
      const Field other = any_of(message);
      if (other.type == old.type) *place = {old.number, old.type, other.value, other.bytes};
      return;
    }
    default: return mutate_field(*place, (kind << 8 | (old.number & 0xff)) & 0xffffff);
  }
}

void mutate_field(Field& field, Kind kind) {
  switch (field.type) {
    case Field::Type::Varint: field.value = integer_after(static_cast<int64_t>(field.value)); return;
    case Field::Type::Fixed32: field.value = std::bit_cast<uint32_t>(static_cast<float>(any_real())); return;
    case Field::Type::Fixed64: field.value = std::bit_cast<uint64_t>(any_real()); return;
    case Field::Type::Sized: break;
  }
  std::optional<Message> message = parse_message(field.bytes);
  if (!message || message->empty() || one_in(200)) return mutate_leaf(field.bytes);
  mutate_message(*message, kind);
  field.bytes = serialize(*message);
}

}  // namespace
}  // namespace kiln::fuzz

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  using namespace kiln::fuzz;
  kiln::fuzz::random.seed(seed);
  Field whole{1, Field::Type::Sized, 0, {reinterpret_cast<const char*>(data), size}};
  do mutate_field(whole, 0);
  while (one_in(4));
  if (whole.bytes.empty() || whole.bytes.size() > most) return LLVMFuzzerMutate(data, size, most);
  std::ranges::copy(whole.bytes, data);
  return whole.bytes.size();
}
