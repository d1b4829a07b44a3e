#include "import/paddle/tensors.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <filesystem>
#include <protozero/pbf_writer.hpp>

#include "base/error.h"
#include "import/companion.h"
#include "import/protobuf.h"
#include "import/weights.h"

namespace kiln::paddle {
namespace {

constexpr ElementType kElementTypes[] = {
    {0, "bool", DType::Bool},   {1, "int16", DType::I16},      {2, "int32", DType::I32},   {3, "int64", DType::I64},
    {4, "float16", DType::F16}, {5, "float32", DType::F32},    {6, "float64", DType::F64}, {20, "uint8", DType::U8},
    {21, "int8", DType::I8},    {22, "bfloat16", DType::BF16},
};

/// The records of a `.pdiparams` file lie back to back, with no header and no names.
class Records {
 public:
  explicit Records(const MappedFile& file) : file_(file), rest_(file.contents()) {}

  bool is_at_end() const { return rest_.empty(); }

  Tensor next() {
    take_version();
    for (auto levels = number<uint64_t>(); levels > 0; --levels) take(number<uint64_t>());
    take_version();
    const Declaration description = parse_tensor_description(take(number<uint32_t>()));
    if (!description.dtype) fail("a tensor's element type is not supported");
    const uint64_t count = element_count(description.shape);
    if (count > rest_.size()) fail("it is truncated");
    return tensor_from_bytes(*description.dtype, description.shape, take(count * byte_size(*description.dtype)),
                             &file_);
  }

 private:
  std::string_view take(uint64_t length) {
    if (length > rest_.size()) fail("it is truncated");
    const std::string_view taken = rest_.substr(0, length);
    rest_.remove_prefix(length);
    return taken;
  }

  template <typename T>
  T number() {
    T value;
    std::memcpy(&value, take(sizeof(T)).data(), sizeof(T));
    return value;
  }

  void take_version() {
    if (number<uint32_t>() != 0) fail("it is damaged, or holds a training checkpoint");
  }

  const MappedFile& file_;
  std::string_view rest_;
};

}  // namespace

std::optional<DType> find_dtype(const Setting& spelling) {
  for (const auto& [code, name, dtype] : kElementTypes) {
    if (spelling == Setting(code) || spelling == Setting(std::string(name))) return dtype;
  }
  return std::nullopt;
}

const ElementType& element_type(DType dtype) { return *std::ranges::find(kElementTypes, dtype, &ElementType::dtype); }

void write_parameters(const std::string& path, const Program& program, const Parameters& tensors) {
  std::deque<std::string> headers;
  std::vector<std::string_view> pieces;
  for (const auto& [name, variable] : program.parameters) {
    const Tensor& tensor = tensors.at(variable);
    std::string description;
    protozero::pbf_writer writer(description);
    writer.add_int64(1, element_type(tensor.dtype()).code);
    for (const int64_t size : tensor.shape()) writer.add_int64(2, size);
    const std::array<uint32_t, 5> numbers{0, 0, 0, 0, static_cast<uint32_t>(description.size())};
    pieces.push_back(headers.emplace_back(reinterpret_cast<const char*>(numbers.data()), sizeof(numbers)) +=
                     description);
    pieces.emplace_back(static_cast<const char*>(tensor.data()), tensor.count() * byte_size(tensor.dtype()));
  }
  write_file(path, pieces);
}

Declaration parse_tensor_description(std::string_view bytes) try {
  return {find_dtype(protobuf::find_integer(bytes, 1).value_or(-1)), protobuf::find_integers(bytes, 2)};
} catch (const protozero::exception&) {
  fail("the description of a tensor is damaged");
}

Parameters read_parameters(const std::string& path, const std::string& program_path, const Program& program) {
  if (program.parameters.empty()) return {};
  const MappedFile file = open_companion(program_path, std::filesystem::path(path).filename(), path);
  try {
    Records records(file);
    Parameters tensors;
    for (const auto& [name, variable] : program.parameters) {
      const Tensor& tensor = tensors[variable] = records.next();
      const Declaration& declared = program.declarations.at(variable);
      if (tensor.dtype() != declared.dtype || tensor.shape() != declared.shape) {
        fail("it holds {}{} for \"{}\", which the model declares otherwise", tensor.dtype(), bracketed(tensor.shape()),
             name);
      }
    }
    if (!records.is_at_end()) fail("it holds more than the model's {} tensors", tensors.size());
    return tensors;
  } catch (const Failure& failure) {
    fail("{} does not fit the model: {}. Export or copy both again", path, failure.what());
  }
}

}  // namespace kiln::paddle
