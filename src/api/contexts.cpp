// The C API's execution contexts.
#include "api/handles.h"
#include "compiler/execution_context.h"

struct kiln_context : kiln::ExecutionContext {
  using ExecutionContext::ExecutionContext;
  int device() const { return engine().backend()->device(); }
};

using kiln::guarded;
using kiln::required;

kiln_status kiln_context_create(const kiln_engine* engine, kiln_context** context) {
  return guarded([&] {
    *required(context, "context") = nullptr;
    *context = new kiln_context(required(engine, "engine")->engine);
  });
}

void kiln_context_free(kiln_context* context) { kiln::release(context); }

kiln_status kiln_context_set_input_shape(kiln_context* context, const char* name, size_t rank, const int64_t* shape) {
  return guarded([&] {
    const auto sizes = kiln::required_list(shape, rank, "shape");
    required(context, "context")->set_input_shape(required(name, "name"), {sizes.begin(), sizes.end()});
  });
}

kiln_status kiln_context_bind_input(kiln_context* context, const kiln_array* array) {
  return guarded([&] { required(context, "context")->bind_input(kiln::to_argument(*required(array, "array"))); });
}

kiln_status kiln_context_bind_output(kiln_context* context, const kiln_array* array) {
  return guarded([&] { required(context, "context")->bind_output(kiln::to_argument(*required(array, "array"))); });
}

kiln_status kiln_context_set_output_allocator(kiln_context* context, kiln_output_allocator allocate, void* user) {
  return guarded([&] {
    if (allocate == nullptr) return required(context, "context")->set_output_allocator(nullptr);
    const int32_t location = KILN_CUDA + required(context, "context")->engine().backend()->device();
    context->set_output_allocator([=](const kiln::Port& port, const kiln::Integers& shape) {
      const kiln_array wanted{port.name.c_str(), nullptr,      static_cast<kiln_dtype>(port.type.dtype),
                              shape.size(),      shape.data(), location};
      return allocate(user, &wanted);
    });
  });
}

kiln_status kiln_context_output_shape(kiln_context* context, const char* name, size_t* rank, const int64_t** shape) {
  return guarded([&] {
    const kiln::Integers& found = required(context, "context")->output_shape(required(name, "name"));
    *required(rank, "rank") = found.size();
    *required(shape, "shape") = found.data();
  });
}

kiln_status kiln_context_output_room(kiln_context* context, const char* name, int64_t* elements) {
  return guarded([&] {
    const auto& room = required(context, "context")->output_room(required(name, "name"));
    *required(elements, "elements") = room ? kiln::element_count(*room) : -1;
  });
}

kiln_status kiln_context_set_cancellation(kiln_context* context, kiln_cancellation cancellation) {
  return guarded([&] { required(context, "context")->set_cancellation(kiln::to_question(cancellation)); });
}

kiln_status kiln_context_enqueue(kiln_context* context, void* stream) {
  return guarded([&] { required(context, "context")->enqueue(stream); });
}

kiln_status kiln_context_submit(kiln_context* context, const kiln_request* request, kiln_tensor** results) {
  return guarded([&] {
    std::vector<kiln::Argument> arguments;
    auto outputs = required(context, "context")->submit(kiln::to_request(*required(request, "request"), arguments));
    kiln::hand_out(std::move(outputs), context->engine(), request->stream, true, results);
  });
}

kiln_status kiln_context_wait(kiln_context* context) {
  return guarded([&] { required(context, "context")->wait(); });
}
