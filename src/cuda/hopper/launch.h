// What a launch of the Hopper product kernel needs: its configuration as source, its grid and its tensor map.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <string>

#include "cuda/kernels/hopper_config.h"

namespace kiln::hopper {

/// A channels-last input. A matrix has only a batch: its rows.
struct Input {
  int batch = 0;
  Axes size;
  Axes padding_before{0, 0, 0}, padding_after{0, 0, 0};
  int64_t pitch = 0;  ///< Elements from one position to the next.
};

Extents extents_of(const Product& product, const Input& input);

/// An initializer for a constexpr Config.
std::string source_of(const Config& config);

int grid_size(const Config& config, const Extents& extents, int multiprocessors);

/// Whether a tensor map can describe the input.
bool can_fetch(const Config& config, const Input& input);

/// `height` is the Parameters' `tile_height`, and `address` is a multiple of 16.
CUtensorMap tensor_map_of(const Config& config, const Input& input, int height, void* address);

}  // namespace kiln::hopper
