/* Replaces parts of a TensorFlow graph with TensorkilnEngine nodes. It needs no TensorFlow. To run the result, load
 * libtensorkiln_tensorflow.so into TensorFlow first. */
#ifndef TENSORKILN_TENSORFLOW_H
#define TENSORKILN_TENSORFLOW_H

#include <tensorkiln/segmenter.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct kiln_graph_def {
  /* A serialized GraphDef. An engine can start at any tensor whose node has the attributes `_output_shapes` and
   * `_output_types` (a list of types), and without them only where the graph shows the rank and the type. */
  const void* bytes;
  size_t size;
  const char* const* outputs; /* Tensors. By default the nodes that nothing reads. */
  size_t output_count;
  const char* const* inputs; /* Nodes besides the placeholders that will be fed. */
  size_t input_count;
  const kiln_array* variables; /* Values, on the host, for placeholders that stand for variables or constants. */
  size_t variable_count;
} kiln_graph_def;

typedef struct kiln_conversion_options {
  const char* folder; /* For the engine files. Required. */
  kiln_segment_options segments;
  int32_t omit_fallback; /* Whether to drop the nodes that would run in place of an engine that fails. */
  kiln_options engines;  /* Its device, precision, threads, profiles, samples, strategy and log are used. */
} kiln_conversion_options;

typedef struct kiln_converted_engine {
  const char* name; /* Of its node. The constant NAME/path holds the next member. */
  const char* path;
  const char* const* inputs; /* Tensors of the original graph. */
  size_t input_count;
} kiln_converted_engine;

typedef struct kiln_converted_node {
  const char* name;
  const char* op;
  int64_t engine;     /* Its position, or -1 if the node stays in TensorFlow. */
  const char* reason; /* Why it stays, or else empty. */
} kiln_converted_node;

typedef struct kiln_conversion {
  const void* bytes; /* The new GraphDef. Its inputs and outputs have their old names. */
  size_t size;
  const kiln_converted_engine* engines;
  size_t engine_count;
  const kiln_converted_node* nodes; /* Those of the original graph that do work on each run. */
  size_t node_count;
} kiln_conversion;

KILN_API kiln_status kiln_convert_graph_def(const kiln_graph_def* graph, const kiln_conversion_options* options,
                                            kiln_conversion** conversion);
KILN_API void kiln_conversion_free(kiln_conversion* conversion);

#ifdef __cplusplus
}
#endif

#endif
