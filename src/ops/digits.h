// Small unsigned numbers that share words, along the last axis. The first is always the least significant.
#pragma once

#include "ops/builder.h"

namespace kiln {

/// Replaces each number by its `count` digits.
Value to_digits(Value numbers, int64_t radix, int64_t count);
/// Makes a number of every `count` digits, after zeros have filled the last. Its type must hold them.
Value from_digits(Value digits, int64_t radix, int64_t count, DType dtype);

/// Every `count` codes are the digits of one number, which takes as few bits as it can. The numbers lie end to end.
struct Coding {
  int64_t radix;
  int64_t count = 1;
};

/// From u8 codes to words of this type, of which the last is filled with zeros.
Value pack_codes(Value codes, const Coding& coding, DType word);
/// The words must be just those that `length` codes take.
Value unpack_codes(Value words, const Coding& coding, const Size& length);

}  // namespace kiln
