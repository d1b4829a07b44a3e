// The options of low precision, and the command that checks its results.
#pragma once

#include "session.h"

namespace kiln::cli {

/// Adds the settings to a build's options, which then point into it.
class PrecisionOptions {
 public:
  PrecisionOptions(const Settings& settings, Options& options);
  PrecisionOptions(const PrecisionOptions&) = delete;
  PrecisionOptions& operator=(const PrecisionOptions&) = delete;

  /// Throws what reading a streamed sample threw, if anything.
  void check_stream() const;

 private:
  struct Loaded {
    std::vector<HostArray> arrays;
    std::vector<Array> views;
  };

  kiln_sample load_next(Loaded& into);
  static int32_t next_sample(void* user, kiln_sample* sample);

  std::vector<const char*> pins_;
  std::vector<std::vector<NamedFile>> files_;  ///< For each sample.
  size_t next_ = 0;
  std::vector<Loaded> held_;
  std::vector<kiln_sample> samples_;
  Loaded streamed_;
  std::exception_ptr failure_;
};

}  // namespace kiln::cli
