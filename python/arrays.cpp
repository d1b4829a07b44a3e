#include "arrays.h"

#include <nanobind/stl/string.h>

#include <algorithm>
#include <array>

namespace kiln::python {
namespace {

using Code = nb::dlpack::dtype_code;
using DlTensor = nb::dlpack::dltensor;

/// DLPack's DLPackExchangeAPI, of major version 1: a producer's C functions, which skip Python and all synchronisation.
struct ExchangeApi {
  uint32_t major_version;
  uint32_t minor_version;
  const void* previous_api;
  const void* managed_tensor_allocator;
  const void* managed_tensor_from_py_object_no_sync;
  const void* managed_tensor_to_py_object_no_sync;
  int (*dltensor_from_py_object_no_sync)(void* object, DlTensor* tensor);  // May be null.
  int (*current_work_stream)(int device_type, int32_t device_id, void** stream);
};

/// In the order of kiln_dtype.
constexpr std::array kCodes{Code::Bool, Code::Int,  Code::Int,   Code::Int,    Code::Int,   Code::UInt, Code::UInt,
                            Code::UInt, Code::UInt, Code::Float, Code::Bfloat, Code::Float, Code::Float};

nb::dlpack::dtype to_dlpack(kiln_dtype dtype) {
  return {static_cast<uint8_t>(kCodes[dtype]), static_cast<uint8_t>(8 * kiln_dtype_size(dtype)), 1};
}

std::optional<kiln_dtype> from_dlpack(nb::dlpack::dtype dtype) {
  for (size_t index = 0; index < kCodes.size(); ++index) {
    const auto candidate = static_cast<kiln_dtype>(index);
    if (static_cast<uint8_t>(kCodes[index]) == dtype.code && to_dlpack(candidate) == dtype) return candidate;
  }
  return std::nullopt;
}

bool is_gpu(int device_type) {
  return device_type == nb::device::cuda::value || device_type == nb::device::cuda_managed::value;
}

bool is_dense(const DlTensor& tensor) {
  if (tensor.strides == nullptr || std::count(tensor.shape, tensor.shape + tensor.ndim, 0) > 0) return true;
  int64_t stride = 1;
  for (int axis = tensor.ndim - 1; axis >= 0; stride *= tensor.shape[axis--]) {
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != stride) return false;
  }
  return true;
}

/// The shape is copied, because the producer's lasts only while the GIL is held.
std::optional<Array> to_array(const DlTensor& tensor, std::vector<int64_t>& shape) {
  const int device_type = tensor.device.device_type;
  if (!is_gpu(device_type) && device_type != nb::device::cpu::value && device_type != nb::device::cuda_host::value) {
    throw Error("it is on neither the host nor an NVIDIA GPU");
  }
  const std::optional<kiln_dtype> dtype = from_dlpack(tensor.dtype);
  if (!dtype) throw Error("its element type is not a boolean, an integer or a float of 16 to 64 bits");
  const char* data = static_cast<const char*>(tensor.data) + tensor.byte_offset;
  if (!is_dense(tensor) || reinterpret_cast<uintptr_t>(data) % (tensor.dtype.bits / 8) != 0) return std::nullopt;
  shape.assign(tensor.shape, tensor.shape + tensor.ndim);
  return array(nullptr, data, *dtype, shape, is_gpu(device_type) ? KILN_CUDA + tensor.device.device_id : KILN_HOST);
}

/// Of a format of the `struct` module that is one number in this machine's byte order.
std::optional<Code> code_of(std::string_view format) {
  if (format.find_first_of("@=<") == 0) format.remove_prefix(1);
  const auto is_among = [&](std::string_view letters) { return format.size() == 1 && letters.contains(format); };
  if (is_among("efd")) return Code::Float;
  if (is_among("bhilq")) return Code::Int;
  if (is_among("BHILQ")) return Code::UInt;
  return is_among("?") ? std::optional(Code::Bool) : std::nullopt;
}

template <typename Framework>
nb::object export_array(const Array& array, nb::handle owner) {
  const int device_type = array.location == KILN_HOST ? nb::device::cpu::value : nb::device::cuda::value;
  return nb::ndarray<Framework>(array.data, array.rank, reinterpret_cast<const size_t*>(array.shape), owner, nullptr,
                                to_dlpack(array.dtype), device_type, std::max(array.location - KILN_CUDA, 0))
      .cast(nb::rv_policy::reference);
}

}  // namespace

std::optional<void*> to_stream(nb::handle stream) {
  if (stream.is_none()) return std::nullopt;
  intptr_t handle = 0;
  if (!nb::try_cast(stream, handle, false)) handle = nb::cast<intptr_t>(helper("stream_handle", stream));
  // CUDA and DLPack call the legacy default stream 1, as well as 0.
  return reinterpret_cast<void*>(handle == 1 ? 0 : handle);
}

Arguments::Arguments(std::span<const Port> ports, nb::handle inputs, nb::handle outputs, std::optional<void*> stream)
    : ports_(ports), stream_(stream) {
  if (reinterpret_cast<intptr_t>(this->stream()) < 0) throw Error("`stream` is negative, so it is not a CUDA stream");
  sources_.reserve(ports.size());
  inputs_.reserve(ports.size());
  add_all(inputs, false);
  if (!outputs.is_none()) add_all(outputs, true);
}

void Arguments::add_all(nb::handle arrays, bool writable) {
  const auto dictionary =
      nb::borrow<nb::dict>(PyDict_Check(arrays.ptr()) ? nb::borrow(arrays) : helper("as_dict", arrays));
  for (const auto [name, object] : dictionary) {
    const auto where = [&, name = name] {
      return std::string(writable ? "output \"" : "input \"") + nb::str(name).c_str() + "\": ";
    };
    try {
      (writable ? outputs_ : inputs_).push_back(add(name, object, writable));
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_Exception)) throw;
      throw Error(where() + nb::str(error.value()).c_str());
    } catch (const Error& error) {
      throw Error(where() + error.what());
    }
  }
}

Array Arguments::add(nb::handle name, nb::handle object, bool writable) {
  if (!nb::isinstance<nb::str>(name)) throw Error("its name must be a string");
  Source& source = sources_.emplace_back(Source{nb::borrow(name), nb::borrow(object)});
  const char* text = nb::cast<const char*>(name);
  std::optional<Array> array = view(source, writable);
  if (!array && writable) throw Error("it must be an array that is writable, contiguous and aligned");
  if (!array) {
    const auto port = std::ranges::find(ports_, std::string_view(text), &Port::name);
    const char* wanted = port == ports_.end() ? "" : kiln_dtype_name(port->dtype);
    const nb::object converted = helper("as_dense", object, wanted);
    source.object = converted[0];
    has_copies_ = true;
    array = view(source, writable);
    if (!array) throw Error("it must be contiguous and aligned. Pass a copy that is");
    has_gpu_copies_ = has_gpu_copies_ || array->location != KILN_HOST;
    if (nb::cast<bool>(converted[1])) array->dtype = KILN_BFLOAT16;
  }
  array->name = text;
  return *array;
}

std::optional<Array> Arguments::view(Source& source, bool writable) {
  static PyObject* const api_name = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
  const nb::handle object = source.object;
  if (PyObject_CheckBuffer(object.ptr()) != 0) {
    // Some libraries' GPU arrays have the slot too, and refuse.
    if (auto array = view_by_buffer(source, writable)) return array;
  }
  if (const nb::object api = nb::getattr(object.type(), api_name, nb::none()); !api.is_none()) {
    return view_by_exchange_api(source, api);
  }
  if (!nb::isinstance<OutputTensor>(object)) return view_by_dlpack(source, writable);
  auto& [tensor, stream] = nb::cast<OutputTensor&>(object);
  if (!stream_ && tensor.array().location != KILN_HOST) stream_ = stream;
  if (stream_ && stream_ != stream) tensor.use_on_stream(*stream_);
  return tensor.array();
}

void Arguments::ReleaseBuffer::operator()(Py_buffer* buffer) const {
  PyBuffer_Release(buffer);
  delete buffer;
}

/// The buffer protocol is several times quicker than NumPy's `__dlpack__`.
std::optional<Array> Arguments::view_by_buffer(Source& source, bool writable) {
  source.buffer.reset(new Py_buffer{});
  Py_buffer& buffer = *source.buffer;
  const int flags = PyBUF_C_CONTIGUOUS | PyBUF_FORMAT | (writable ? PyBUF_WRITABLE : 0);
  if (PyObject_GetBuffer(source.object.ptr(), &buffer, flags) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  const std::optional<Code> code = code_of(buffer.format == nullptr ? "B" : buffer.format);
  if (!code) return std::nullopt;
  const nb::dlpack::dtype dtype{static_cast<uint8_t>(*code), static_cast<uint8_t>(8 * buffer.itemsize), 1};
  return to_array({buffer.buf, {nb::device::cpu::value, 0}, buffer.ndim, dtype, buffer.shape}, source.shape);
}

std::optional<Array> Arguments::view_by_exchange_api(Source& source, nb::handle capsule) {
  const auto* api = static_cast<const ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  if (api == nullptr) throw nb::python_error();
  if (api->major_version != 1 || api->dltensor_from_py_object_no_sync == nullptr) return view_by_dlpack(source, false);
  DlTensor tensor;
  if (api->dltensor_from_py_object_no_sync(source.object.ptr(), &tensor) != 0) throw nb::python_error();
  if (is_gpu(tensor.device.device_type)) {
    void* current = nullptr;
    if (api->current_work_stream(tensor.device.device_type, tensor.device.device_id, &current) != 0)
      throw nb::python_error();
    if (!stream_) stream_ = current;
    if (stream_ != current)
      return view_by_dlpack(source, false);  // There the producer makes our stream wait for its own.
  }
  has_loans_ = true;
  return to_array(tensor, source.shape);
}

std::optional<Array> Arguments::view_by_dlpack(Source& source, bool writable) {
  const nb::handle object = source.object;
  if (!nb::hasattr(object, "__dlpack__")) return std::nullopt;
  const auto device_type = nb::cast<int>(nb::int_(call(object.attr("__dlpack_device__"))[0]));
  if (!is_gpu(device_type) && (writable || PyObject_CheckBuffer(object.ptr()) != 0)) return std::nullopt;
  if (is_gpu(device_type) && !stream_) stream_ = nullptr;
  const nb::object handle = nb::int_(std::max<uintptr_t>(reinterpret_cast<uintptr_t>(stream()), 1));
  const nb::object capsule = helper("to_capsule", object, is_gpu(device_type) ? handle : nb::none());
  if (!nb::try_cast(capsule, source.imported, false)) throw Error("its `__dlpack__` gave no tensor");
  const auto& held = source.imported;
  return to_array({const_cast<void*>(held.data()),
                   {held.device_type(), held.device_id()},
                   static_cast<int32_t>(held.ndim()),
                   held.dtype(),
                   const_cast<int64_t*>(held.shape_ptr()),
                   const_cast<int64_t*>(held.stride_ptr())},
                  source.shape);
}

nb::object to_python(Tensor tensor, void* stream) {
  const Array array = tensor.array();
  nb::object output = nb::cast(OutputTensor{std::move(tensor), stream});
  return array.location == KILN_HOST && array.dtype != KILN_BFLOAT16 ? export_array<nb::numpy>(array, output) : output;
}

nb::object to_dlpack_source(nb::handle output) {
  return export_array<nb::array_api>(nb::cast<const OutputTensor&>(output).tensor.array(), output);
}

nb::object download(const OutputTensor& output) {
  const Array array = output.tensor.array();
  nb::list shape;
  for (const int64_t size : output.tensor.shape()) shape.append(size);
  const char* dtype = kiln_dtype_name(array.dtype == KILN_BFLOAT16 ? KILN_UINT16 : array.dtype);
  nb::object copy = call(nb::module_::import_("numpy").attr("empty"), shape, dtype);
  void* destination = nb::cast<nb::ndarray<>>(copy).data();
  unlocked([&] { output.tensor.download(destination); });
  return copy;
}

}  // namespace kiln::python
