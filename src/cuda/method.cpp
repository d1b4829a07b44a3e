#include "cuda/method.h"

#include <algorithm>

#include "base/error.h"
#include "base/parallel.h"
#include "cuda/jit.h"
#include "eval/interpreter.h"

namespace kiln::cuda {
namespace {

auto find_plain(const std::vector<Packing>& packings, int input) {
  return std::ranges::find_if(packings,
                              [&](const Packing& packing) { return packing.input == input && !packing.pack; });
}

std::vector<Packing> all_packings(const Candidate& candidate, const Step& step, const Schedule& schedule) {
  std::vector<Packing> packings = candidate.constants;
  for (const Kernel& kernel : candidate.kernels) {
    for (const auto& [kind, input, size] : kernel.parameters) {
      if (kind != Parameter::Kind::Input || schedule.slots[step.reads[input]].kind != Slot::Kind::Constant) continue;
      if (find_plain(packings, input) == packings.end()) packings.push_back({input});
    }
  }
  return packings;
}

}  // namespace

void* Method::plain_constant(int input) const {
  return constants.at(find_plain(packings, input) - packings.begin()).get();
}

std::shared_ptr<const Function> Loader::compile(const Kernel& kernel, Cache* cache) const {
  auto function = std::make_shared<Function>();
  function->cache_key = cubin_key(kernel.source, device_.architecture);
  std::optional<std::string> cubin = cache != nullptr ? cache->find(function->cache_key) : std::nullopt;
  function->cubin = cubin ? *std::move(cubin) : compile_to_cubin(kernel.source, device_.architecture);

  CUmodule module = nullptr;
  KILN_CUDA(cuModuleLoadData, &module, function->cubin.data());
  function->module = own(module, [](CUmodule owned) { KILN_CUDA_UNCHECKED(cuModuleUnload, owned); });
  KILN_CUDA(cuModuleGetFunction, &function->handle, module, kernel.entry.c_str());
  int static_bytes = 0;
  KILN_CUDA(cuFuncGetAttribute, &static_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function->handle);
  KILN_CUDA(cuFuncSetAttribute, function->handle, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
            device_.shared_bytes - static_bytes);
  return function;
}

void Loader::load(std::span<Method* const> methods, Cache* cache) {
  // What is missing, each with the places that want it.
  std::map<std::string_view, std::pair<const Kernel*, std::vector<std::shared_ptr<const Function>*>>> kernels;
  std::map<int, std::map<std::string, std::pair<const Packing*, std::vector<std::shared_ptr<void>*>>>> layouts_by_slot;
  for (Method* method : methods) {
    const Step& step = schedule_.steps[method->step];
    method->functions.resize(method->candidate->kernels.size());
    for (size_t index = 0; index < method->functions.size(); ++index) {
      const Kernel& kernel = method->candidate->kernels[index];
      method->functions[index] = functions_[kernel.source].lock();
      if (method->functions[index]) continue;
      kernels[kernel.source].first = &kernel;
      kernels[kernel.source].second.push_back(&method->functions[index]);
    }
    method->packings = all_packings(*method->candidate, step, schedule_);
    method->constants.resize(method->packings.size());
    for (size_t index = 0; index < method->packings.size(); ++index) {
      const Packing& packing = method->packings[index];
      const int slot = step.reads[packing.input];
      method->constants[index] = constants_[{slot, packing.layout}].memory.lock();
      if (method->constants[index]) continue;
      layouts_by_slot[slot][packing.layout].first = &packing;
      layouts_by_slot[slot][packing.layout].second.push_back(&method->constants[index]);
    }
  }

  std::vector<std::function<void()>> jobs;
  jobs.reserve(kernels.size() + layouts_by_slot.size());
  for (const auto& [source, wanted] : kernels) {
    jobs.emplace_back([&, &wanted = wanted] {
      const auto function = compile(*wanted.first, cache);
      functions_.at(wanted.first->source) = function;
      for (auto* place : wanted.second) *place = function;
    });
  }
  for (const auto& [slot, layouts] : layouts_by_slot) {
    jobs.emplace_back([&, slot = slot, &layouts = layouts] {
      const Tensor elements = evaluate_constant(schedule_.slots[slot].value);
      for (const auto& [layout, wanted] : layouts) {
        const Tensor packed = wanted.first->pack ? wanted.first->pack(elements) : elements;
        const std::shared_ptr<void> memory = allocate_(packed.byte_count());
        copy_memory(memory.get(), packed.data(), packed.byte_count());
        constants_.at({slot, layout}) = {memory, packed.byte_count()};
        for (auto* place : wanted.second) *place = memory;
      }
    });
  }
  run_jobs(std::ssize(jobs), [&](int64_t job) {
    const CurrentContext current(device_.context);
    jobs[job]();
  });
}

void Loader::compact(std::span<Method* const> methods) {
  constexpr int64_t kSlabBytes = int64_t{256} << 20, kAlignment = 256;
  std::map<void*, std::vector<std::shared_ptr<void>*>> places;
  for (Method* method : methods) {
    for (std::shared_ptr<void>& memory : method->constants) places[memory.get()].push_back(&memory);
  }
  std::vector<std::pair<Constant*, int64_t>> offsets;
  int64_t end = 0;
  const auto fill_slab = [&] {
    const std::shared_ptr<void> slab = allocate_(std::exchange(end, 0));
    for (const auto [constant, offset] : std::exchange(offsets, {})) {
      const std::shared_ptr<void> from = constant->memory.lock(), to(slab, static_cast<char*>(slab.get()) + offset);
      copy_memory(to.get(), from.get(), constant->bytes);
      for (std::shared_ptr<void>* place : places.at(from.get())) *place = to;
      constant->memory = to;
    }
  };
  for (auto& [key, constant] : constants_) {
    if (constant.memory.expired() || constant.bytes == 0 || constant.bytes > kSlabBytes) continue;
    offsets.emplace_back(&constant, end);
    end += round_up(constant.bytes, kAlignment);
    if (end >= kSlabBytes) fill_slab();
  }
  if (end > 0) fill_slab();
}

}  // namespace kiln::cuda
