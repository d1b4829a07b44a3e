#pragma once

#include "runtime/schedule.h"

namespace kiln::cpu {

/// Gives the step's result the slot of a temporary that dies there, if the step reads each of its elements only to
/// make the same element of the result. What it writes is then in the cache already. Steps are to be taken in order.
/// `residual` is the body's input that the anchor's kernel reads in this way, or null.
void write_in_place(Schedule& schedule, int index, Value residual);

}  // namespace kiln::cpu
