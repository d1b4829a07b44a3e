// tensorkiln.Context
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <array>
#include <map>
#include <utility>

#include "engine.h"

namespace kiln::python {
namespace {

using namespace nb::literals;

class PythonContext {
 public:
  explicit PythonContext(nb::handle_t<PythonEngine> owner)
      : owner_(nb::borrow(owner)), engine_(nb::cast<const PythonEngine&>(owner)), context_(engine_.engine.context()) {
    context_.set_cancellation(interruption());
  }

  nb::object engine() const { return owner_; }

  void set_input_shape(const std::string& name, nb::handle shape) {
    const auto sizes = nb::cast<Sizes>(call(nb::module_::import_("tensorkiln._options").attr("to_sizes"), shape));
    const Turn turn(*this);
    context_.set_input_shape(name.c_str(), sizes);
  }

  void bind(nb::handle inputs, nb::handle outputs) {
    const Turn turn(*this);
    for (const bool is_output : {false, true}) {
      const nb::handle arrays = is_output ? outputs : inputs;
      if (arrays.is_none()) continue;
      for (const auto [name, object] : nb::borrow<nb::dict>(helper("as_dict", arrays)))
        bind_one(name, object, is_output);
    }
  }

  void set_output_allocator(const nb::object& allocate) {
    const Turn turn(*this);
    allocate_ = allocate;
    context_.set_output_allocator(allocate.is_none() ? Context::OutputAllocator()
                                                     : [this](const Array& wanted) { return provide(wanted); });
  }

  nb::tuple output_shape(const std::string& name) {
    const Turn turn(*this);
    return nb::tuple(nb::cast(unlocked([&] { return context_.output_shape(name.c_str()); })));
  }

  std::optional<int64_t> output_room(const std::string& name) {
    const Turn turn(*this);
    const int64_t elements = unlocked([&] { return context_.output_room(name.c_str()); });
    return elements < 0 ? std::nullopt : std::optional(elements);
  }

  nb::dict enqueue(nb::handle stream) {
    const Turn turn(*this);
    renew_loans();
    void* const chosen = stream.is_none() ? current_stream() : to_stream(stream).value_or(nullptr);
    allocated_.clear();
    unlocked([&] { context_.enqueue(chosen); });
    nb::dict results;
    for (size_t index = 0; index < engine_.output_names.size(); ++index) {
      const char* name = engine_.engine.outputs()[index].name;
      const Bound& bound = (outputs_.contains(name) ? outputs_ : allocated_).at(name);
      results[engine_.output_names[index]] = filled_part(bound.object, bound.array, context_.output_shape(name));
    }
    return results;
  }

  nb::dict submit(nb::handle inputs, nb::handle stream, nb::handle outputs) {
    const Turn turn(*this);
    const Arguments arguments(engine_.engine.inputs(), inputs, outputs, to_stream(stream));
    std::vector<Tensor> results =
        unlocked([&] { return context_.submit(arguments.inputs(), arguments.outputs(), arguments.stream()); });
    // Copies are freed on return, in the order of their library's stream, which may not be this one.
    if (arguments.has_gpu_copies() && !stream.is_none()) unlocked([&] { context_.wait(); });
    return engine_.to_results(std::move(results), arguments, outputs);
  }

  void wait() {
    const Turn turn(*this);
    unlocked([&] { context_.wait(); });
  }

  /// Shows the collector the allocator, which is often a method of the object that owns the context.
  static int traverse(PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    if (nb::inst_ready(self)) Py_VISIT(nb::inst_ptr<PythonContext>(self)->allocate_.ptr());
    return 0;
  }

 private:
  /// Calls release the GIL, so it cannot keep a second thread out.
  class Turn {
   public:
    explicit Turn(PythonContext& context) : busy_(context.busy_) {
      if (std::exchange(busy_, true)) throw Error("the context is in use by another call. Give each thread its own");
    }
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn() { busy_ = false; }

   private:
    bool& busy_;
  };

  struct Bound {
    nb::object object;
    Arguments holder;
    Array array;
  };

  /// A bound array is read at every run, so a copy of it would go stale.
  static Bound view(nb::handle name, nb::handle object, bool is_output) {
    nb::dict one;
    one[name] = object;
    Arguments holder({}, is_output ? nb::dict() : one, is_output ? one : nb::dict(), std::nullopt);
    if (holder.has_copies()) {
      throw Error("input \"" + nb::cast<std::string>(name) +
                  "\": only an array that is contiguous and aligned can be bound");
    }
    const Array array = (is_output ? holder.outputs() : holder.inputs()).front();
    return {nb::borrow(object), std::move(holder), array};
  }

  void bind_one(nb::handle name, nb::handle object, bool is_output) {
    Bound bound = view(name, object, is_output);
    is_output ? context_.bind_output(bound.array) : context_.bind_input(bound.array);
    (is_output ? outputs_ : inputs_).insert_or_assign(bound.array.name, std::move(bound));
  }

  /// DLPack vouches for lent memory only until Python code next runs.
  void renew_loans() {
    for (const bool is_output : {false, true}) {
      for (const auto& [name, bound] : is_output ? outputs_ : inputs_) {
        if (bound.holder.has_loans()) bind_one(decode(name), bound.object, is_output);
      }
    }
  }

  /// That of the first GPU array's library.
  void* current_stream() const {
    for (const auto* bindings : {&inputs_, &outputs_}) {
      for (const auto& [name, bound] : *bindings) {
        if (bound.array.location != KILN_HOST) return view(decode(name), bound.object, false).holder.stream();
      }
    }
    return nullptr;
  }

  void* provide(const Array& wanted) {
    const Locked locked;
    try {
      const nb::object name = decode(wanted.name);
      const nb::tuple shape(nb::cast(Sizes(wanted.shape, wanted.shape + wanted.rank)));
      Bound bound = view(name, call(allocate_, name, kiln_dtype_name(wanted.dtype), shape), true);
      const Array& given = bound.array;
      if (given.dtype != wanted.dtype || given.location != wanted.location ||
          element_count(given) < element_count(wanted)) {
        throw Error(std::string("the allocator's array for output \"") + wanted.name +
                    "\" is too small, of another type, or not on the engine's device");
      }
      return allocated_.insert_or_assign(wanted.name, std::move(bound)).first->second.array.data;
    } catch (...) {
      defer_exception();
      return nullptr;
    }
  }

  nb::object owner_;
  const PythonEngine& engine_;
  std::map<std::string, Bound> inputs_;
  std::map<std::string, Bound> outputs_;
  std::map<std::string, Bound> allocated_;  ///< In the last run.
  nb::object allocate_;
  bool busy_ = false;
  Context context_;  // Last, so that its runs have ended before the arrays are let go.
};

}  // namespace

void bind_context(nb::module_& module) {
  static const std::array<PyType_Slot, 2> slots{{{Py_tp_traverse, reinterpret_cast<void*>(PythonContext::traverse)}}};
  nb::class_<PythonContext>(module, "Context", nb::type_slots(slots.data()),
                            "Working memory and bindings for one run at a time, from `Engine.context`. For one thread.")
      .def(nb::init<nb::handle_t<PythonEngine>>())
      .def_prop_ro("engine", &PythonContext::engine)
      .def("set_input_shape", &PythonContext::set_input_shape, "name"_a, "shape"_a.none(),
           "An input whose shape was never set has that of its array.")
      .def("bind", &PythonContext::bind, "inputs"_a = nb::none(), "outputs"_a = nb::none(),
           "Binds arrays by name, until they are bound again. Each has its value's shape, or is flat and large enough.")
      .def("set_output_allocator", &PythonContext::set_output_allocator, "allocate"_a.none(),
           "`allocate(name, dtype, shape)` gives an array on the engine's device for each output that is not bound.")
      .def("output_shape", &PythonContext::output_shape, "name"_a,
           "At the inputs' shapes. A size that depends on data is -1 until a run has found it.")
      .def("output_room", &PythonContext::output_room, "name"_a,
           "The elements that a bound output needs room for, or None if they have no bound.")
      .def("enqueue", &PythonContext::enqueue, "stream"_a = nb::none(),
           "Puts a run on the stream, or into its capture, and returns the arrays that will hold the outputs.")
      .def("submit", &PythonContext::submit, "inputs"_a.none(), nb::kw_only(), "stream"_a = nb::none(),
           "outputs"_a = nb::none(), "`Engine.run` without the wait. It leaves the bindings alone.")
      .def("wait", &PythonContext::wait, "Waits for the context's runs, and raises the error of any that failed.");
}

}  // namespace kiln::python
