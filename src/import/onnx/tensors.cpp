#include "import/onnx/tensors.h"

#include <charconv>
#include <cstring>

#include "base/error.h"
#include "import/companion.h"

namespace kiln::onnx {
namespace {

struct ElementType {
  std::string_view name;
  std::optional<DType> dtype;
  int packed_bits = 0;
};

/// By number.
constexpr ElementType kElementTypes[] = {{"undefined"},
                                         {"float", DType::F32},
                                         {"uint8", DType::U8},
                                         {"int8", DType::I8},
                                         {"uint16", DType::U16},
                                         {"int16", DType::I16},
                                         {"int32", DType::I32},
                                         {"int64", DType::I64},
                                         {"string"},
                                         {"bool", DType::Bool},
                                         {"float16", DType::F16},
                                         {"double", DType::F64},
                                         {"uint32", DType::U32},
                                         {"uint64", DType::U64},
                                         {"complex64"},
                                         {"complex128"},
                                         {"bfloat16", DType::BF16},
                                         {"float8e4m3fn", DType::F8},
                                         {"float8e4m3fnuz"},
                                         {"float8e5m2"},
                                         {"float8e5m2fnuz"},
                                         {"uint4", {}, 4},
                                         {"int4", {}, 4},
                                         {"float4e2m1"},
                                         {"float8e8m0"},
                                         {"uint2", {}, 2},
                                         {"int2", {}, 2}};

std::optional<uint64_t> external_number(const TensorProto& proto, std::string_view key) {
  const auto entry = proto.external.find(key);
  if (entry == proto.external.end()) return std::nullopt;
  const std::string_view digits = entry->second;
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
  if (error != std::errc() || end != digits.end()) fail("the {} of its external data is \"{}\"", key, digits);
  return number;
}

}  // namespace

DType dtype_of(int64_t element_type) {
  if (element_type < 0 || element_type >= std::ssize(kElementTypes))
    fail("the element type {} is unknown", element_type);
  const auto& [name, dtype, packed_bits] = kElementTypes[element_type];
  if (!dtype) fail("the element type {} is not supported", name);
  return *dtype;
}

Tensor TensorStore::read(const TensorProto& proto) {
  const DType dtype = dtype_of(proto.element_type);
  if (proto.is_external) {
    if (!proto.external.contains("location")) fail("its external data has no location");
    const std::string_view location = proto.external.at("location");
    const MappedFile& file = external_file(location);
    const uint64_t offset = external_number(proto, "offset").value_or(0);
    const uint64_t length = external_number(proto, "length").value_or(element_count(proto.shape) * byte_size(dtype));
    if (offset > file.contents().size() || length > file.contents().size() - offset) {
      fail("the external data \"{}\" is truncated, or belongs to another model. Copy it again", location);
    }
    return tensor_from_bytes(dtype, proto.shape, file.contents().substr(offset, length), &file);
  }
  if (!proto.floats.empty() && is_float(dtype)) return tensor_from_bytes(dtype, proto.shape, proto.floats, nullptr);
  if (proto.integers.empty()) return tensor_from_bytes(dtype, proto.shape, proto.raw, &model_);
  if (element_count(proto.shape) != std::ssize(proto.integers)) {
    fail("its {} values do not fill the shape {}", proto.integers.size(), bracketed(proto.shape));
  }
  const DType stored = is_narrow_float(dtype) ? DType::U16 : dtype == DType::F8 ? DType::U8 : dtype;
  return {dtype, proto.shape, Tensor::from_integers(stored, proto.shape, proto.integers).storage()};
}

bool is_packed(const TensorProto& proto) {
  const int64_t type = proto.element_type;
  return type >= 0 && type < std::ssize(kElementTypes) && kElementTypes[type].packed_bits > 0;
}

Tensor TensorStore::read_packed(const TensorProto& proto) {
  constexpr int64_t kUint8 = 2;
  const ElementType& type = kElementTypes[proto.element_type];
  const int bits = type.packed_bits, sign = type.name.starts_with('u') ? 0 : 1 << (bits - 1);
  const int64_t count = element_count(proto.shape);
  TensorProto as_bytes = proto;
  as_bytes.element_type = kUint8;
  as_bytes.shape = {ceil_divide(count * bits, 8)};
  const Tensor bytes = read(as_bytes);
  Tensor numbers(DType::I8, proto.shape);
  for (int64_t index = 0; index < count; ++index) {
    const int code = (bytes.data<uint8_t>()[index * bits / 8] >> (index * bits % 8)) & ((1 << bits) - 1);
    numbers.data<int8_t>()[index] = static_cast<int8_t>((code ^ sign) - sign);
  }
  return numbers;
}

const MappedFile& TensorStore::external_file(std::string_view location) {
  if (const auto open = external_files_.find(location); open != external_files_.end()) return open->second;
  MappedFile file = open_companion(model_path_, location, format("the external data \"{}\"", location));
  return external_files_.emplace(location, std::move(file)).first->second;
}

}  // namespace kiln::onnx
