#include "cuda/ranges.h"

#include <nvtx3/nvToolsExt.h>

namespace kiln::cuda {
namespace {

/// Null if no profiler is attached.
nvtxDomainHandle_t domain() {
  static nvtxDomainRegistration* const handle = nvtxDomainCreateA("tensorkiln");
  return handle;
}

}  // namespace

ProfilerRange::ProfilerRange(const char* name) {
  const nvtxEventAttributes_t event{.version = NVTX_VERSION,
                                    .size = sizeof(nvtxEventAttributes_t),
                                    .messageType = NVTX_MESSAGE_TYPE_ASCII,
                                    .message = {.ascii = name}};
  nvtxDomainRangePushEx(domain(), &event);
}

ProfilerRange::ProfilerRange(const Step& step)
    : ProfilerRange(domain() == nullptr ? ""
                                        : (step.region.node().origin().name + ": " + step.region.summary()).c_str()) {}

ProfilerRange::~ProfilerRange() { nvtxDomainRangePop(domain()); }

}  // namespace kiln::cuda
