/* Cuts a Paddle model into the parts that engines can run, and the parts that stay with Paddle. */
#ifndef TENSORKILN_PADDLE_H
#define TENSORKILN_PADDLE_H

#include <tensorkiln/segmenter.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Writes each part into `folder` as a model of the same format. A denied op is a type, or the name of a result.
 * The description is JSON, valid until this thread asks again:
 *
 *   inputs, outputs   the model's, each with its name, variable, dtype and shape
 *   left_out          the op, name and reason of each operation that stays with Paddle
 *   parts             in running order, each with its file, is_engine, and the variables of its inputs and outputs
 *
 * If one engine can run the whole model, the last two are empty and nothing is written. */
KILN_API kiln_status kiln_split_paddle(const char* path, const char* folder, const kiln_segment_options* options,
                                       const char** description);

#ifdef __cplusplus
}
#endif

#endif
