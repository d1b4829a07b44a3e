// From a graph to the plans that cuDNN's heuristics suggest for it. Plans take milliseconds each, so they are built
// only as far as they are asked for.
#include <algorithm>
#include <deque>

#include "base/error.h"
#include "cuda/libraries/cudnn_descriptor.h"
#include "cuda/libraries/memo.h"

namespace kiln::cuda {
namespace {

/// Engines that unfold the input would otherwise take gigabytes.
constexpr int64_t kUsualWorkspaceBytes = int64_t{128} << 20;

/// Neither a handle nor a plan may be used by two threads at once, so this mutex guards them all.
struct Handle {
  Handle() { check(KILN_CUDNN(cudnnCreate)(&raw)); }

  static Handle& shared() {
    return *Memo<Handle>::shared().get("", [] { return std::make_shared<Handle>(); });
  }

  std::mutex mutex;
  cudnnHandle_t raw = nullptr;
};

// Newer versions can do without a handle in graphs and plans, but then need the device's properties.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
constexpr Descriptor::Name kGraphHandle = CUDNN_ATTR_OPERATIONGRAPH_HANDLE;
constexpr Descriptor::Name kPlanHandle = CUDNN_ATTR_EXECUTION_PLAN_HANDLE;
#pragma GCC diagnostic pop

template <typename Note>
std::vector<Note> notes_of(const Descriptor& engine, Descriptor::Name name, cudnnBackendAttributeType_t type,
                           Note most) {
  std::vector<Note> notes(static_cast<size_t>(most));
  notes.resize(engine.get(name, type, most, notes.data()));
  return notes;
}

bool is_allowed(const Descriptor& configuration, const CudnnEngines& allowed) {
  const Descriptor engine =
      configuration.get_descriptors(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
  const auto numerics =
      notes_of(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  const auto behaviors =
      notes_of(engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, CUDNN_BEHAVIOR_NOTE_TYPE_COUNT);
  const auto is = [&](cudnnBackendNumericalNote_t note) { return std::ranges::contains(numerics, note); };
  const bool compiles = std::ranges::contains(behaviors, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION);
  return !is(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC) && !is(CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS) &&
         !is(CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION) && !is(CUDNN_NUMERICAL_NOTE_FFT) &&
         (allowed.tensor_cores || !is(CUDNN_NUMERICAL_NOTE_TENSOR_CORE)) &&
         (allowed.winograd || !is(CUDNN_NUMERICAL_NOTE_WINOGRAD)) && (allowed.compiled_at_run_time || !compiles);
}

/// Room for padded or widened copies of all the tensors, as engines make of awkward ones.
int64_t most_workspace_bytes(const CudnnGraph& graph) {
  int64_t bytes = kUsualWorkspaceBytes;
  for (const CudnnGraph::Variable& variable : graph.variables()) {
    if (variable.port) bytes += element_count(variable.tensor.shape) * int64_t{sizeof(double)};
  }
  return bytes;
}

struct Plan {
  Descriptor descriptor;
  int64_t workspace_bytes;
};

class Plans {
 public:
  Plans(CudnnGraph graph, const CudnnEngines& engines) : graph_(std::move(graph)), engines_(engines) {
    const std::lock_guard lock(handle_.mutex);
    const std::optional<std::vector<Descriptor>> operations = describe_operations(graph_);
    if (!operations) return;
    described_.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, *operations);
    described_.set(kGraphHandle, CUDNN_TYPE_HANDLE, 1, &handle_.raw);
    if (described_.finalize()) modes_ = {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK};
  }

  /// Null if there is none at all. It lasts as long as this object.
  const Plan* find(int suggestion) {
    const std::lock_guard lock(handle_.mutex);
    while (std::ssize(plans_) <= suggestion) {
      if (!untried_.empty()) {
        const Descriptor configuration = std::move(untried_.front());
        untried_.pop_front();
        try_plan(configuration);
      } else if (!modes_.empty()) {
        ask_heuristics(modes_.front());
        modes_.pop_front();
      } else {
        return plans_.empty() ? nullptr : &plans_.front();
      }
    }
    return &plans_[suggestion];
  }

  void execute(const Plan& plan, const Addresses& addresses, CUstream stream) const {
    Integers ids;
    std::vector<const void*> pointers;
    for (int64_t id = 0; id < std::ssize(graph_.variables()); ++id) {
      const auto& [tensor, port, value] = graph_.variables()[id];
      if (!port && !value) continue;
      ids.push_back(id + 1);
      pointers.push_back(port ? static_cast<const void*>(addresses[*port]) : &*value);
    }
    Descriptor arguments(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    arguments.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids);
    arguments.set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, std::ssize(pointers), pointers.data());
    arguments.set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1, &addresses[kWorkspace]);
    check(KILN_CUDNN(cudnnBackendFinalize)(arguments.raw()));

    const std::lock_guard lock(handle_.mutex);
    check(KILN_CUDNN(cudnnSetStream)(handle_.raw, stream));
    const cudnnStatus_t status = KILN_CUDNN(cudnnBackendExecute)(handle_.raw, plan.descriptor.raw(), arguments.raw());
    // The handle outlives the stream.
    KILN_CUDNN(cudnnSetStream)(handle_.raw, nullptr);
    check(status);
  }

 private:
  void ask_heuristics(cudnnBackendHeurMode_t mode) {
    Descriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    heuristics.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, std::vector{described_});
    heuristics.set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, 1, &mode);
    if (!heuristics.finalize()) return;
    const int64_t count = heuristics.get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, nullptr);
    std::ranges::move(
        heuristics.get_descriptors(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, count),
        std::back_inserter(untried_));
  }

  void try_plan(const Descriptor& configuration) {
    if (!is_allowed(configuration, engines_)) return;
    Plan plan{Descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR), 0};
    plan.descriptor.set(kPlanHandle, CUDNN_TYPE_HANDLE, 1, &handle_.raw);
    plan.descriptor.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, std::vector{configuration});
    // A suggestion is no promise, and may fail in any way.
    if (KILN_CUDNN(cudnnBackendFinalize)(plan.descriptor.raw()) != CUDNN_STATUS_SUCCESS) return;
    plan.descriptor.get(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &plan.workspace_bytes);
    if (plan.workspace_bytes <= most_workspace_bytes(graph_)) plans_.push_back(std::move(plan));
  }

  Handle& handle_ = Handle::shared();
  CudnnGraph graph_;
  CudnnEngines engines_;
  Descriptor described_{CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR};
  std::deque<cudnnBackendHeurMode_t> modes_;
  std::deque<Descriptor> untried_;
  std::deque<Plan> plans_;
};

std::string key_of(const CudnnGraph& graph, const CudnnEngines& engines) {
  std::string key = format("{} {} {}", engines.tensor_cores, engines.winograd, engines.compiled_at_run_time);
  for (const auto& [tensor, port, value] : graph.variables()) {
    key += format(";{} {} {} {} {} {}", static_cast<int>(tensor.type), join(tensor.shape), join(tensor.strides),
                  tensor.offset_bytes % kAlignment, static_cast<int>(port.value_or(kPortCount)), value.value_or(0));
  }
  const auto append = [&]<typename T>(const T& setting) {
    if constexpr (std::is_same_v<T, Integers>) {
      key += bracketed(setting);
    } else {
      key += format(" {}", static_cast<double>(setting));
    }
  };
  for (const CudnnGraph::Operation& operation : graph.operations()) {
    key += format(";{}", static_cast<int>(operation.kind));
    for (const auto& [name, id] : operation.tensors) append(id);
    for (const auto& [name, scale] : operation.scales) append(scale);
    for (const auto& [name, setting] : operation.settings) std::visit(append, setting);
  }
  return key;
}

}  // namespace

std::optional<Call> plan_cudnn(const CudnnGraph& graph, const CudnnEngines& engines, int suggestion) {
  const std::shared_ptr<Plans> plans = Memo<Plans>::shared().get(
      key_of(graph, engines), [&] { return own(new Plans(graph, engines), std::default_delete<Plans>()); });
  const Plan* plan = plans->find(suggestion);
  if (plan == nullptr) return std::nullopt;
  return Call{plan->workspace_bytes, [plans, plan](Launcher& launcher, const Addresses& addresses) {
                plans->execute(*plan, addresses, launcher.stream());
              }};
}

}  // namespace kiln::cuda
