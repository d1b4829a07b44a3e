#pragma once

#include <map>
#include <string>
#include <string_view>

#include "base/file.h"
#include "base/tensor.h"

namespace kiln::tensorflow {

/// A SavedModel's tensor bundle: variables.index, a sorted table of keys, and variables.data-S-of-N, the elements.
class Checkpoint {
 public:
  explicit Checkpoint(std::string model_path);

  /// Verifies the checksum. The tensor may alias a mapping of its file, which it keeps alive.
  Tensor read(std::string_view key);

 private:
  const MappedFile& shard(int64_t number);

  std::string model_path_;
  MappedFile index_;
  std::map<std::string, std::string_view, std::less<>> entries_;
  std::map<int64_t, MappedFile> shards_;
};

}  // namespace kiln::tensorflow
