// The few functions of TensorFlow's C API that the op calls. They are looked up in the process that loads it, so one
// binary, built with no TensorFlow, serves every version.
#pragma once

#include <dlfcn.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <string>

namespace kiln::tensorflow_op {

struct Construction;
struct KernelBuilder;
struct KernelContext;
struct OpBuilder;
struct ShapeContext;
struct Status;
struct TfTensor;

struct Text {
  const char* data;
  size_t size;
};

/// Python loads TensorFlow with RTLD_LOCAL, which hides it from the default search. A server has it linked in.
template <typename Signature>
Signature* find(const char* name) {
  static void* const framework = dlopen("libtensorflow_framework.so.2", RTLD_NOW | RTLD_NOLOAD);
  void* const symbol = dlsym(framework != nullptr ? framework : RTLD_DEFAULT, name);
  if (symbol == nullptr) throw std::runtime_error(std::string(name) + " is not in this process. Load TensorFlow first");
  return reinterpret_cast<Signature*>(symbol);
}

#define KILN_FIND(name, ...) decltype(find<__VA_ARGS__>("")) name = find<__VA_ARGS__>("TF_" #name)

/// TensorFlow's enumerations are ints here.
struct Api {
  KILN_FIND(NewStatus, Status*());
  KILN_FIND(DeleteStatus, void(Status*));
  KILN_FIND(SetStatus, void(Status*, int, const char*));
  KILN_FIND(GetCode, int(const Status*));
  KILN_FIND(Message, const char*(const Status*));

  KILN_FIND(NewOpDefinitionBuilder, OpBuilder*(const char*));
  KILN_FIND(OpDefinitionBuilderAddAttr, void(OpBuilder*, const char*));
  KILN_FIND(OpDefinitionBuilderAddInput, void(OpBuilder*, const char*));
  KILN_FIND(OpDefinitionBuilderAddOutput, void(OpBuilder*, const char*));
  KILN_FIND(OpDefinitionBuilderSetIsStateful, void(OpBuilder*, bool));
  KILN_FIND(OpDefinitionBuilderSetShapeInferenceFunction, void(OpBuilder*, void (*)(ShapeContext*, Status*)));
  KILN_FIND(ShapeInferenceContextSetUnknownShape, void(ShapeContext*, Status*));
  KILN_FIND(RegisterOpDefinition, void(OpBuilder*, Status*));

  KILN_FIND(NewKernelBuilder, KernelBuilder*(const char*, const char*, void* (*)(Construction*),
                                             void (*)(void*, KernelContext*), void (*)(void*)));
  KILN_FIND(RegisterKernelBuilder, void(const char*, KernelBuilder*, Status*));
  KILN_FIND(OpKernelConstruction_GetName, Text(Construction*));
  KILN_FIND(OpKernelConstruction_GetAttrSize, void(Construction*, const char*, int32_t*, int32_t*, Status*));
  KILN_FIND(OpKernelConstruction_GetAttrString, void(Construction*, const char*, char*, size_t, Status*));
  KILN_FIND(OpKernelConstruction_GetAttrInt32, void(Construction*, const char*, int32_t*, Status*));
  KILN_FIND(OpKernelConstruction_GetAttrBool, void(Construction*, const char*, unsigned char*, Status*));
  KILN_FIND(OpKernelConstruction_Failure, void(Construction*, Status*));

  KILN_FIND(NumInputs, int(KernelContext*));
  KILN_FIND(NumOutputs, int(KernelContext*));
  KILN_FIND(GetInput, void(KernelContext*, int, TfTensor**, Status*));
  KILN_FIND(ExpectedOutputDataType, int(KernelContext*, int));
  KILN_FIND(AllocateOutput, TfTensor*(KernelContext*, int, int, const int64_t*, int, size_t, Status*));
  KILN_FIND(SetOutput, void(KernelContext*, int, const TfTensor*, Status*));
  KILN_FIND(OpKernelContext_Failure, void(KernelContext*, Status*));

  KILN_FIND(NewTensor, TfTensor*(int, const int64_t*, int, void*, size_t, void (*)(void*, size_t, void*), void*));
  KILN_FIND(DeleteTensor, void(TfTensor*));
  KILN_FIND(TensorType, int(const TfTensor*));
  KILN_FIND(NumDims, int(const TfTensor*));
  KILN_FIND(Dim, int64_t(const TfTensor*, int));
  KILN_FIND(TensorData, void*(const TfTensor*));
};

#undef KILN_FIND

/// Reads a TF_TString, since older versions export its accessors only to Python. Its first two bits give its form.
inline std::string read_string(const void* element) {
  enum Form : uint8_t { Small, Large, Offset, View };
  const char* const bytes = static_cast<const char*>(element);
  const auto at = [&]<typename T>(size_t offset, T value) {
    std::memcpy(static_cast<void*>(&value), bytes + offset, sizeof value);
    return value;
  };
  switch (bytes[0] & 3) {
    case Small: return {bytes + 1, size_t{at(0, uint8_t{})} >> 2};
    case Large: return {at(16, bytes), at(0, size_t{}) >> 2};
    case Offset: return {bytes + at(4, uint32_t{}), at(0, uint32_t{}) >> 2};
    default: return {at(8, bytes), at(0, size_t{}) >> 2};
  }
}

}  // namespace kiln::tensorflow_op
