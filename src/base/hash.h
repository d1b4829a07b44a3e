#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace kiln {

uint64_t checksum(std::span<const std::byte> bytes);
/// 128 bits in hexadecimal: a key for caches.
std::string fingerprint(std::string_view text);

}  // namespace kiln
