// The C API's custom operators.
#include <dlfcn.h>
#include <tensorkiln/operator.h>

#include <algorithm>
#include <filesystem>

#include "api/handles.h"
#include "ir/custom.h"

namespace kiln {
namespace {

kiln_array to_array(const Tensor& x, const char* name = nullptr) {
  return {
      name, x.data(), static_cast<kiln_dtype>(x.dtype()), x.shape().size(), x.shape().data(), KILN_CUDA + x.device()};
}

/// Calls a function of the user's with the call as C sees it.
template <typename Function>
void call_out(const CustomCall& call, const Function& function) {
  std::vector<kiln_array> inputs, outputs, attributes;
  for (const Tensor& input : call.inputs) inputs.push_back(to_array(input));
  for (const Tensor& output : call.outputs) outputs.push_back(to_array(output));
  for (const auto& [name, value] : call.attributes) attributes.push_back(to_array(value, name.c_str()));
  const kiln_call given{inputs.data(),     inputs.size(),     outputs.data(), call.output_count,
                        attributes.data(), attributes.size(), call.stream};
  if (const char* message = function(&given)) fail("{}", message);
}

Tensor to_hollow(const kiln_type& type) {
  if (kiln_dtype_name(type.dtype) == nullptr || type.rank > KILN_MOST_AXES)
    fail("its shape function left an output with no valid type or rank");
  const Integers shape(type.shape, type.shape + type.rank);
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; }))
    fail("its shape function gives {}, which has a negative size", bracketed(shape));
  return {static_cast<DType>(type.dtype), shape, nullptr};
}

void add_operator(const kiln_operator& given) {
  CustomOperator definition;
  const auto entry_point = [&](decltype(given.cpu) function) -> decltype(definition.cpu) {
    if (function == nullptr) return {};
    return [function, user = given.user](const CustomCall& call) {
      call_out(call, [&](const kiln_call* each) { return function(user, each); });
    };
  };
  definition.cpu = entry_point(given.cpu);
  definition.cuda = entry_point(given.cuda);
  definition.infer = [infer = required(given.infer, "infer"), user = given.user](const CustomCall& call) {
    std::vector<kiln_type> types(call.output_count, {.rank = KILN_MOST_AXES + 1});
    call_out(call, [&](const kiln_call* each) { return infer(user, each, types.data()); });
    std::vector<Tensor> results;
    results.reserve(types.size());
    for (const kiln_type& type : types) results.push_back(to_hollow(type));
    return results;
  };
  register_custom(required(given.name, "name"), std::move(definition));
}

}  // namespace
}  // namespace kiln

kiln_status kiln_register_operator(const kiln_operator* definition) {
  return kiln::guarded([&] { kiln::add_operator(*kiln::required(definition, "definition")); });
}

kiln_status kiln_load_operators(const char* path) {
  return kiln::guarded([&] {
    // A bare name would be looked for on the system's paths.
    void* library = dlopen(std::filesystem::absolute(kiln::required(path, "path")).c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr)
      kiln::fail("the operators cannot be loaded: {}", dlerror());  // NOLINT(concurrency-mt-unsafe)
    const auto list = reinterpret_cast<decltype(&kiln_operators)>(dlsym(library, "kiln_operators"));
    if (list == nullptr) {
      dlclose(library);
      kiln::fail("{} does not define kiln_operators. See tensorkiln/operator.h", path);
    }
    for (const kiln_operator* each = list(); each != nullptr && each->name != nullptr; ++each)
      kiln::add_operator(*each);
  });
}
