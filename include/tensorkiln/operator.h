/* Custom operators. A library of them needs this header alone, and does not link to tensorkiln. */
#ifndef TENSORKILN_OPERATOR_H
#define TENSORKILN_OPERATOR_H

#include <tensorkiln/tensorkiln.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { KILN_MOST_AXES = 16 };

typedef struct kiln_type {
  kiln_dtype dtype;
  size_t rank;
  int64_t shape[KILN_MOST_AXES];
} kiln_type;

/* One node at one set of shapes. Its pointers last until the function that is given it returns. */
typedef struct kiln_call {
  /* Those that the node leaves out are skipped. A model's 16-bit floats come as float32. */
  const kiln_array* inputs;
  size_t input_count;
  const kiln_array* outputs;
  size_t output_count;
  /* Named, and on the host. Integers are int64 and reals float64, of rank 0 or 1. A tensor has its own type. A string
   * is its bytes as uint8, followed by a zero that its shape does not count, and a list of strings has a zero between
   * each two. */
  const kiln_array* attributes;
  size_t attribute_count;
  void* stream; /* A CUstream, for the CUDA entry point. */
} kiln_call;

/* Each function may be called from many threads at once. It returns NULL, or a message that says why it failed. */
typedef struct kiln_operator {
  /* The node's domain and type, such as "com.example.Swish". It takes the place of a standard operator of that name. */
  const char* name;
  /* Fills in `output_count` types. The inputs have no data, and `outputs` is NULL. It is called before each call of an
   * entry point, and with made-up shapes while an engine is built, which it may refuse. Types and ranks must not vary.
   */
  const char* (*infer)(void* user, const kiln_call* call, kiln_type* outputs);
  /* One of these two may be NULL. On a GPU with no `cuda`, the arrays are copied to the host and back. */
  const char* (*cpu)(void* user, const kiln_call* call);
  /* Puts its work on the stream, which belongs to the primary context of the arrays' device, and need not wait. */
  const char* (*cuda)(void* user, const kiln_call* call);
  void* user;
} kiln_operator;

/* For the engines that this process builds or loads from now on. The struct is copied, and `user` must outlast them. */
KILN_API kiln_status kiln_register_operator(const kiln_operator* definition);
/* Registers the operators of a shared library, which stays loaded. */
KILN_API kiln_status kiln_load_operators(const char* path);

/* What such a library defines: a list that ends with an operator whose name is NULL. */
KILN_API const kiln_operator* kiln_operators(void);

#ifdef __cplusplus
}
#endif

#endif
