/* The C API of tensorkiln. All functions but a context's are thread-safe. An object must not be freed while in use.
 *
 * A function that can fail returns a status, and leaves its message for kiln_last_error. A struct that the caller fills
 * takes its defaults from zeros. Strings are UTF-8, but that a path is any bytes. Pointers given out by an object last
 * as long as it does. */
#ifndef TENSORKILN_TENSORKILN_H
#define TENSORKILN_TENSORKILN_H

#include <stddef.h>
#include <stdint.h>

#define KILN_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

typedef enum kiln_status {
  KILN_OK,
  KILN_FAILED,
  KILN_OUT_OF_MEMORY, /* On a device, at the memory limit or at an allocator of the caller's. All objects still work. */
  KILN_OVERFLOW,      /* An enqueued run met a value too large for its precision, so its outputs are wrong. */
  KILN_CANCELLED      /* At the caller's wish. All objects still work. */
} kiln_status;

/* The message of this thread's latest failure, valid until its next. */
KILN_API const char* kiln_last_error(void);
KILN_API const char* kiln_version(void);

/* Lines of "name: value" about a device and its libraries, valid until this thread asks again. Fails, saying why, if
 * the device cannot be used. */
KILN_API kiln_status kiln_describe_device(const char* device, const char** description);

/* ---- Arrays ---- */

typedef enum kiln_dtype {
  KILN_BOOL, /* One byte, 0 or 1. */
  KILN_INT8,
  KILN_INT16,
  KILN_INT32,
  KILN_INT64,
  KILN_UINT8,
  KILN_UINT16,
  KILN_UINT32,
  KILN_UINT64,
  KILN_FLOAT16,
  KILN_BFLOAT16,
  KILN_FLOAT32,
  KILN_FLOAT64
} kiln_dtype;

/* NumPy's name, such as "float32", and the bytes in one element. NULL and 0 for a value that is not a type. */
KILN_API const char* kiln_dtype_name(kiln_dtype dtype);
KILN_API size_t kiln_dtype_size(kiln_dtype dtype);

/* Where memory lives: KILN_HOST, or KILN_CUDA + n for CUDA device n. */
enum { KILN_HOST = 0, KILN_CUDA = 1 };

/* A view of dense row-major memory, aligned to the size of an element. */
typedef struct kiln_array {
  const char* name; /* Of an input or output. NULL means the one at this array's position in its list. */
  void* data;
  kiln_dtype dtype;
  size_t rank;
  const int64_t* shape;
  int32_t location;
} kiln_array;

/* An array that the caller owns. It may outlive its engine. */
typedef struct kiln_tensor kiln_tensor;

KILN_API kiln_array kiln_tensor_array(const kiln_tensor* tensor);
/* Copies all the elements to host memory, and waits. */
KILN_API kiln_status kiln_tensor_download(const kiln_tensor* tensor, void* destination);
/* GPU memory is reused in the order of the stream that produced it. Call this if work on `stream` may still be using
 * the tensor when it is freed: if that is another stream, freeing it will wait for the device. */
KILN_API void kiln_tensor_use_on_stream(kiln_tensor* tensor, void* stream);
KILN_API void kiln_tensor_free(kiln_tensor* tensor);

/* ---- Building ---- */

typedef struct kiln_engine kiln_engine;

typedef enum kiln_severity { KILN_DEBUG, KILN_PROGRESS, KILN_INFO, KILN_WARNING } kiln_severity;
/* Called from any thread, for as long as the engine lives. */
typedef void (*kiln_log)(void* user, kiln_severity severity, const char* message);

typedef struct kiln_shape_range {
  const char* name; /* Of an input. */
  size_t rank;
  const int64_t* minimum;
  const int64_t* optimum;
  const int64_t* maximum;
} kiln_shape_range;

/* The shapes expected of some inputs. It is a hint: an engine runs every valid shape. */
typedef struct kiln_profile {
  const kiln_shape_range* ranges;
  size_t range_count;
} kiln_profile;

/* What a model leaves unsaid of an input's shape. Each size is a number; a name, which ties it to the other sizes of
 * that name; or NULL, for what the model says. */
typedef struct kiln_input_shape {
  const char* name;
  size_t rank;
  const char* const* sizes;
} kiln_input_shape;

/* Typical inputs, each with its name. They are read during the build alone. `data` may be NULL to give only a shape. */
typedef struct kiln_sample {
  const kiln_array* inputs;
  size_t input_count;
} kiln_sample;

/* Memory on the engine's device, for its working memory and, on a GPU, its weights. Called from any thread. */
typedef struct kiln_allocator {
  /* Gives memory that is aligned to 256 bytes and that no pending work uses, or NULL. `bytes` is positive. */
  void* (*allocate)(void* user, size_t bytes);
  /* The engine's work on the memory has ended. */
  void (*free)(void* user, void* memory);
  void* user;
} kiln_allocator;

/* During a build, a verification or a model's loop, the calling thread asks `is_cancelled`, if that is not NULL, up to
 * 50 times a second. */
typedef struct kiln_cancellation {
  int32_t (*is_cancelled)(void* user);
  void* user;
} kiln_cancellation;

typedef struct kiln_options {
  const char* device;           /* "auto" (the default), "cpu", "cuda" or "cuda:N". */
  const char* precision;        /* fp32, tf32, fp16, bf16, int8, fp8 or auto. By default a file's own, else fp32. */
  const kiln_profile* profiles; /* Their optima are tuned for. By default an engine file's own. */
  size_t profile_count;
  int32_t threads;       /* For the CPU. By default every core that the process may use. */
  const char* cache_dir; /* By default "tensorkiln" in the user's cache folder. "" for no disk cache. */
  kiln_log log;
  void* log_user;
  const kiln_sample* samples; /* They add profiles, by `strategy`. */
  size_t sample_count;
  /* "Range", "Optimal", "Range+Optimal" or "ImplicitBatchModeCompatible". By default Range, tuned for the median. */
  const char* strategy;
  int32_t strict; /* Whether to refuse shapes that are outside every profile. */
  /* Whether outputs are unwanted at the tokens that attention masks, so that an encoder may skip them. */
  int32_t ignore_padding;
  int64_t memory_limit; /* In bytes, on the working memory of all the engine's runs together. By default none. */
  kiln_allocator allocator;
  const kiln_input_shape* shapes;
  size_t shape_count;
  const char* signature; /* Of a SavedModel. By default the one that serves. */
  const char* tags;      /* Of a SavedModel, separated by commas. By default "serve". */
  /* Nodes that stay in fp32: a name, a pattern with *, or "op:Conv". One that matches nothing needs a leading "?". */
  const char* const* keep_fp32;
  size_t keep_fp32_count;
  double tolerance;              /* For "auto": the relative L2 error allowed on `samples`. By default 0.01. */
  const char* calibration;       /* For int8: "minmax" (the default), "entropy", "percentile" or "percentile:99.9". */
  const char* calibration_table; /* A file that is written after calibrating, or read if there are no samples. */
  /* Streams further samples to calibrate on. It fills in one, which stays valid until its next call, and returns 1; or
   * returns 0 at the end, or -1 to fail the build. */
  int32_t (*next_sample)(void* user, kiln_sample* sample);
  void* next_sample_user;
  kiln_cancellation cancellation; /* Of this build. It is not kept. */
  int32_t ignore_stored_code;     /* Whether to make kernels afresh, and run none that an engine file holds. */
} kiln_options;

/* Builds an engine from an ONNX, Paddle or TensorFlow model or an engine file. `options` may be NULL. */
KILN_API kiln_status kiln_compile(const char* path, const kiln_options* options, kiln_engine** engine);
/* The same, for an engine file only. The file stays mapped: replace it by renaming, never by writing into it. */
KILN_API kiln_status kiln_load(const char* path, const kiln_options* options, kiln_engine** engine);
KILN_API kiln_status kiln_engine_save(const kiln_engine* engine, const char* path);
/* Replaces weights by name with host arrays, or all of them with those of another model or engine file that has the
 * same inputs and outputs. Nothing is tuned again. Runs in progress, and graphs already captured, keep the old weights.
 */
KILN_API kiln_status kiln_engine_refit(kiln_engine* engine, const kiln_array* weights, size_t count);
KILN_API kiln_status kiln_engine_refit_from(kiln_engine* engine, const char* path);
KILN_API void kiln_engine_free(kiln_engine* engine);

/* ---- Looking inside ---- */

typedef struct kiln_port {
  const char* name;
  kiln_dtype dtype;
  size_t rank;
  const int64_t* shape;     /* -1 where the size is dynamic. */
  const char* const* sizes; /* Each size as text: "3", "batch" or "floor(height + 1, 2)". */
  const int64_t* optimum;   /* The shape that was tuned for. */
  int32_t rank_is_unknown;  /* Until an engine that waits for an input's rank or values has run. `rank` is then 0. */
} kiln_port;

typedef struct kiln_step {
  const char* summary;   /* What it computes, such as "conv add maximum". */
  const char* method;    /* What runs it, such as "cublaslt". */
  const char* result;    /* The type of its first result. */
  const char* origin;    /* The name of one of the model's nodes that it stands for. */
  const char* device;    /* The engine's, or "host" for control flow and for a custom operator that leaves the GPU. */
  const char* precision; /* Of its arithmetic, such as "fp16". Else the type that it works on, such as "i64". */
} kiln_step;

typedef struct kiln_engine_info {
  const char* device; /* "cpu" or "cuda:N". */
  const char* precision;
  const kiln_port* inputs;
  size_t input_count;
  const kiln_port* outputs;
  size_t output_count;
  const kiln_step* steps;
  size_t step_count;
  const char* precision_report; /* What "auto" measured, and which nodes it kept wide. Else empty. */
} kiln_engine_info;

/* Where the graph depends on an input's rank or values, this is of the first that was built. */
KILN_API const kiln_engine_info* kiln_engine_describe(const kiln_engine* engine);
/* The weights that can be replaced by name, valid until this thread asks again. */
KILN_API kiln_status kiln_engine_weights(const kiln_engine* engine, const kiln_port** weights, size_t* count);
/* The graph as text, before or after it was fused into steps. Valid until this thread asks again. */
KILN_API kiln_status kiln_engine_graph(const kiln_engine* engine, int lowered, const char** text);

/* ---- Running ---- */

typedef struct kiln_request {
  /* Every input. On the host, integers of another type are converted if they fit, and narrower floats are widened. */
  const kiln_array* inputs;
  size_t input_count;
  /* Memory for any of the outputs: of their shape (the largest, where it depends on data), or flat and large enough. */
  const kiln_array* outputs;
  size_t output_count;
  /* The CUstream to run on. NULL is the legacy default stream, or a private one if every array is on the host. */
  void* stream;
  kiln_cancellation cancellation;
} kiln_request;

/* Runs, and waits for the results. `results` has room for a tensor for each of the engine's outputs, in their order,
 * which the caller frees. Those with no memory in the request are allocated: on the GPU if an input is there, else on
 * the host. `results` may be NULL if they are not wanted. */
KILN_API kiln_status kiln_engine_run(const kiln_engine* engine, const kiln_request* request, kiln_tensor** results);

typedef struct kiln_step_cost {
  double milliseconds;
  int64_t bytes;      /* Read and written, counting each element once. */
  int64_t operations; /* In products, convolutions and attention. A multiply-add is two. */
} kiln_step_cost;

/* Runs, then times each step. `costs` has room for the engine's steps. */
KILN_API kiln_status kiln_engine_profile(const kiln_engine* engine, const kiln_request* request, kiln_step_cost* costs);
/* The same as JSON, with the device's limits, what went into each step, and memory over the run. `model` is NULL, or
 * the path that was compiled, whose nodes are then accounted for. Valid until this thread asks again. */
KILN_API kiln_status kiln_engine_report(const kiln_engine* engine, const kiln_request* request, const char* model,
                                        const char** json);
/* The most working memory that one run takes, in bytes. It reads only the inputs' shapes, and values that are shapes.
 */
KILN_API kiln_status kiln_engine_memory(const kiln_engine* engine, const kiln_request* request, int64_t* bytes);
/* Compares a run on host inputs with the reference interpreter. A `tolerance` of 0 stands for that of the precision.
 * The report has each output's error and, unless it passed, the first node that diverges. It is valid until this thread
 * asks again. */
KILN_API kiln_status kiln_engine_verify(const kiln_engine* engine, const kiln_request* request, double tolerance,
                                        int32_t* passed, const char** report);
/* Copies a host array to the engine's device. */
KILN_API kiln_status kiln_engine_upload(const kiln_engine* engine, const kiln_array* array, kiln_tensor** tensor);

/* ---- Execution contexts ---- */

/* Working memory and bindings for one run at a time. It shares its engine's weights, and keeps them alive. One thread
 * at a time may use it. Its runs take turns, whatever their streams, and freeing it waits for them. */
typedef struct kiln_context kiln_context;

KILN_API kiln_status kiln_context_create(const kiln_engine* engine, kiln_context** context);
KILN_API void kiln_context_free(kiln_context* context);

/* An input whose shape was never set has that of its array. */
KILN_API kiln_status kiln_context_set_input_shape(kiln_context* context, const char* name, size_t rank,
                                                  const int64_t* shape);
/* Binds memory to the input or output that `array` names, until it is bound again. By the time of a run, the array must
 * have that value's shape, or be flat and large enough. */
KILN_API kiln_status kiln_context_bind_input(kiln_context* context, const kiln_array* array);
KILN_API kiln_status kiln_context_bind_output(kiln_context* context, const kiln_array* array);

/* Gives memory for the array that `wanted` describes, or NULL if there is none. */
typedef void* (*kiln_output_allocator)(void* user, const kiln_array* wanted);
/* In each run, `allocate` is called for every output that is not bound, with its exact shape. */
KILN_API kiln_status kiln_context_set_output_allocator(kiln_context* context, kiln_output_allocator allocate,
                                                       void* user);

/* For the context's runs that have no cancellation in their request. */
KILN_API kiln_status kiln_context_set_cancellation(kiln_context* context, kiln_cancellation cancellation);

/* An output's shape at the inputs' shapes, valid until the next call. A size that depends on data is -1, but from a run
 * until an input is next set or bound. */
KILN_API kiln_status kiln_context_output_shape(kiln_context* context, const char* name, size_t* rank,
                                               const int64_t** shape);
/* The elements that a bound output needs room for: the most, where that depends on data, or -1 if there is no bound. */
KILN_API kiln_status kiln_context_output_room(kiln_context* context, const char* name, int64_t* elements);

/* Puts a run on `stream` and returns. It waits on the CPU, where an output is on the host, and where the host must see
 * what the model computes, as for a shape that depends on data. Inputs on the host are read before it returns.
 *
 * If the stream is being captured, the run joins the caller's CUDA graph, which is valid while the context lives. Its
 * replays must not overlap the context's other runs. */
KILN_API kiln_status kiln_context_enqueue(kiln_context* context, void* stream);
/* The same for a request, as kiln_engine_run takes it, in place of the bindings. */
KILN_API kiln_status kiln_context_submit(kiln_context* context, const kiln_request* request, kiln_tensor** results);
/* Waits for the context's runs. A run that meets a bad index or an overflow makes this fail, or else a later enqueue.
 */
KILN_API kiln_status kiln_context_wait(kiln_context* context);

#ifdef __cplusplus
}
#endif

#endif
