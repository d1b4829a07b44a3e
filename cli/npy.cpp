#include "npy.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <format>
#include <fstream>

namespace kiln::cli {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

/// Such as "f4".
std::string type_code(kiln_dtype dtype) {
  return std::format("{}{}", dtype == KILN_BFLOAT16 ? 'V' : *kiln_dtype_name(dtype), kiln_dtype_size(dtype));
}

/// The header is a Python dict. This gives what lies between `open` and `close` after the key.
std::string_view field(std::string_view header, std::string_view key, char open, char close) {
  const size_t start = header.find(open, header.find(':', header.find(key)));
  const size_t end = start == header.npos ? start : header.find(close, start + 1);
  if (end == header.npos) throw Error(std::format("its header has no {}", key));
  return header.substr(start + 1, end - start - 1);
}

kiln_dtype parse_dtype(std::string_view description) {
  for (int index = KILN_BOOL; index <= KILN_FLOAT64; ++index) {
    const auto dtype = static_cast<kiln_dtype>(index);
    if (dtype != KILN_BFLOAT16 && description.size() == 3 && description.substr(1) == type_code(dtype)) return dtype;
  }
  throw Error(std::format("its elements, '{}', are not booleans, integers or floats", description));
}

/// "2, 3" or "2,". Python 2 wrote "2L".
std::vector<int64_t> parse_shape(std::string_view text) {
  constexpr size_t kHighestRank = 64;
  std::vector<int64_t> shape;
  const auto skip = [&](std::string_view letters) {
    text.remove_prefix(std::min(text.find_first_not_of(letters), text.size()));
  };
  for (skip(" "); !text.empty(); skip("L, ")) {
    const auto [end, error] = std::from_chars(text.begin(), text.end(), shape.emplace_back());
    if (error != std::errc() || shape.back() < 0 || shape.size() > kHighestRank) throw Error("its shape is not valid");
    text = {end, text.end()};
  }
  return shape;
}

std::string read_header(std::istream& file, uintmax_t file_bytes) {
  std::string start(kMagic.size() + 2, '\0');
  file.read(start.data(), std::ssize(start));
  if (!start.starts_with(kMagic)) throw Error("it is not a .npy file. Write one with numpy.save");
  uint32_t length = 0;
  file.read(reinterpret_cast<char*>(&length), start[kMagic.size()] == 1 ? 2 : 4);
  std::string header(std::min<uintmax_t>(length, file_bytes), '\0');
  if (!file.read(header.data(), std::ssize(header))) throw Error("it is cut short");
  return header;
}

/// In a float, a half's exponent and mantissa stand for 2^-112 times its magnitude.
double widen_half(uint64_t bits) {
  const float scaled = std::bit_cast<float>(static_cast<uint32_t>(bits & 0x7fff) << 13) * 0x1p112F;
  const float magnitude = scaled < 65536 ? scaled : scaled == 65536 ? INFINITY : NAN;
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

/// From the order in which the first axis varies fastest.
std::vector<char> to_row_major(const HostArray& array) {
  const size_t width = kiln_dtype_size(array.dtype);
  std::vector<char> bytes(array.bytes.size());
  for (size_t from = 0; from < bytes.size() / width; ++from) {
    size_t to = 0;
    size_t rest = from;
    for (const size_t size : array.shape) {
      to = to * size + rest % size;
      rest /= size;
    }
    std::copy_n(&array.bytes[from * width], width, &bytes[to * width]);
  }
  return bytes;
}

}  // namespace

std::variant<int64_t, uint64_t, double> HostArray::element(size_t index) const {
  const size_t width = kiln_dtype_size(dtype);
  uint64_t bits = 0;
  std::memcpy(&bits, &bytes[index * width], width);
  switch (dtype) {
    case KILN_FLOAT16: return widen_half(bits);
    case KILN_BFLOAT16: return std::bit_cast<float>(static_cast<uint32_t>(bits << 16));
    case KILN_FLOAT32: return std::bit_cast<float>(static_cast<uint32_t>(bits));
    case KILN_FLOAT64: return std::bit_cast<double>(bits);
    default: break;
  }
  if (dtype > KILN_INT64) return bits;
  return static_cast<int64_t>(bits << (64 - 8 * width)) >> (64 - 8 * width);
}

HostArray read_npy(const std::string& path) try {
  std::error_code error;
  const uintmax_t file_bytes = std::filesystem::file_size(path, error);
  std::ifstream file(path, std::ios::binary);
  if (error || !file) throw Error(error ? error.message() : std::strerror(errno));
  const std::string header = read_header(file, file_bytes);
  const std::string_view description = field(header, "descr", '\'', '\'');
  HostArray array{{}, parse_dtype(description)};

  const size_t width = kiln_dtype_size(array.dtype);
  array.shape = parse_shape(field(header, "shape", '(', ')'));
  uintmax_t bytes = width;
  for (const int64_t size : array.shape) {
    if (__builtin_mul_overflow(bytes, size, &bytes)) throw Error("its shape is too large");
  }
  if (bytes != file_bytes - file.tellg()) throw Error("its length does not match its shape");
  array.bytes.resize(bytes);
  if (!file.read(array.bytes.data(), std::ssize(array.bytes))) throw Error("it is cut short");

  if (description.starts_with('>')) {
    for (char* element = array.bytes.data(); element < array.bytes.data() + bytes; element += width)
      std::reverse(element, element + width);
  }
  if (array.dtype == KILN_BOOL) std::ranges::replace_if(array.bytes, [](char byte) { return byte != 0; }, 1);
  if (field(header, "fortran_order", ':', 'e').ends_with("Tru")) array.bytes = to_row_major(array);
  return array;
} catch (const Error& error) {
  throw Error(std::format("cannot read {}: {}", path, error.what()));
}

void write_npy(const std::string& path, const Array& array) {
  const size_t count = element_count(array);
  if (array.dtype == KILN_BFLOAT16) {
    std::vector<uint32_t> words(count);
    std::ranges::transform(std::span(static_cast<const uint16_t*>(array.data), count), words.begin(),
                           [](uint32_t bits) { return bits << 16; });
    return write_npy(path, kiln::array(array.name, words.data(), KILN_FLOAT32, {array.shape, array.rank}));
  }
  std::string header =
      std::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({:n}{})}}", type_code(array.dtype),
                  std::span(array.shape, array.rank), array.rank == 1 ? "," : "");
  // With the magic, version, length and newline, it fills a multiple of 64 bytes.
  header.append(-(header.size() + kMagic.size() + 5) % 64, ' ').push_back('\n');
  std::ofstream file(path, std::ios::binary);
  file << kMagic << '\1' << '\0' << static_cast<char>(header.size()) << static_cast<char>(header.size() >> 8) << header;
  file.write(static_cast<const char*>(array.data), static_cast<std::streamsize>(count * kiln_dtype_size(array.dtype)));
  if (!file.flush()) throw Error(std::format("cannot write {}: {}", path, std::strerror(errno)));
}

}  // namespace kiln::cli
