/* Cuts any framework's graph into the largest parts that engines can run without making a cycle. */
#ifndef TENSORKILN_SEGMENTER_H
#define TENSORKILN_SEGMENTER_H

#include <tensorkiln/tensorkiln.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Weights and constants are best left out: each segment that reads one can have its own copy. */
typedef struct kiln_node {
  const char* op;
  const size_t* inputs; /* The position of every node that must run first, by a data edge or a control edge. */
  size_t input_count;
  const char* place;   /* Nodes share a segment only if this is equal: a device, or a branch. May be NULL. */
  const char* refusal; /* Why no engine can run it. NULL if one can. */
  int32_t is_stateful;
  int32_t is_free; /* It computes nothing, so it does not count towards a segment's size. */
} kiln_node;

typedef struct kiln_segment_options {
  size_t minimum_size;  /* By default 3. */
  size_t most_segments; /* Only so many of the largest are kept. By default all. */
  const char* const* denied_ops;
  size_t denied_op_count;
} kiln_segment_options;

typedef struct kiln_placement {
  size_t node;
  int64_t segment;    /* From 0, in the order of running, or -1 if the node is in none. */
  const char* reason; /* Why it is in none, or else empty. */
} kiln_placement;

/* Gives a placement for each node, in an order that can run and with each segment's together. They are valid until
 * this thread asks again. `options` may be NULL. Fails if the graph has a cycle. */
KILN_API kiln_status kiln_segment(const kiln_node* nodes, size_t node_count, const kiln_segment_options* options,
                                  const kiln_placement** placements);

#ifdef __cplusplus
}
#endif

#endif
