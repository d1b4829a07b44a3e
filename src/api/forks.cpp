#include "api/forks.h"

#include <pthread.h>

#include <atomic>

namespace kiln {
namespace {

std::atomic<int> calls_in_progress = 0;
bool is_forked_during_call = false;

[[maybe_unused]] const int kRegistered =
    pthread_atfork(nullptr, nullptr, [] { is_forked_during_call |= calls_in_progress > 0; });

}  // namespace

CallInProgress::CallInProgress() { ++calls_in_progress; }

CallInProgress::~CallInProgress() { --calls_in_progress; }

bool was_forked_during_call() { return is_forked_during_call; }

}  // namespace kiln
