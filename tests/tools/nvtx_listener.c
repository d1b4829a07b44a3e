/* Stands in for a profiler: NVTX loads it through NVTX_INJECTION64_PATH, and it prints the ranges that it hears of. */
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
#include <string.h>

static nvtxDomainHandle_t create_domain(const char* name) { return (nvtxDomainHandle_t)strdup(name); }

static int push(nvtxDomainHandle_t domain, const nvtxEventAttributes_t* event) {
  if (domain == NULL || event->messageType != NVTX_MESSAGE_TYPE_ASCII) return 0;
  return printf("%s push %s\n", (const char*)domain, event->message.ascii);
}

static int pop(nvtxDomainHandle_t domain) { return domain == NULL ? 0 : printf("%s pop\n", (const char*)domain); }

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t find_table) {
  const NvtxExportTableCallbacks* callbacks = find_table(NVTX_ETID_CALLBACKS);
  NvtxFunctionTable functions = NULL;
  unsigned count = 0;
  callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &functions, &count);
  *functions[NVTX_CBID_CORE2_DomainCreateA] = (NvtxFunctionPointer)create_domain;
  *functions[NVTX_CBID_CORE2_DomainRangePushEx] = (NvtxFunctionPointer)push;
  *functions[NVTX_CBID_CORE2_DomainRangePop] = (NvtxFunctionPointer)pop;
  return 1;
}
