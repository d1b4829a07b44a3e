// A checksum stops a damaged file at the door, but whoever crafts one can work it out. These do, by the formats' own
// descriptions, so that the fuzzer reaches what lies behind.
#pragma once

#include "message.h"

namespace kiln::fuzz {

/// An engine file with its checksums made right, as far as its directory can be followed.
std::string sealed_engine(std::string file);
/// An engine file of these sections, each of which is a message of its kind, its name and its contents.
std::string engine_of(const Message& sections);
/// The index of a TensorFlow checkpoint that has one block of entries, with its checksums made right.
std::string sealed_index(std::string file);

}  // namespace kiln::fuzz
