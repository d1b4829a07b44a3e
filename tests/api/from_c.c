/* Uses the C API on the model DENSE of tests/python/models.py. Arguments: the model, a device, a path to save to. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tensorkiln/tensorkiln.h>

#define EXPECT(condition)                                                      \
  if (!(condition)) {                                                          \
    fprintf(stderr, "line %d; last error: %s\n", __LINE__, kiln_last_error()); \
    exit(1);                                                                   \
  }
#define EXPECT_FAILURE(call, message) EXPECT((call) == KILN_FAILED && strstr(kiln_last_error(), message) != NULL)

static void count_messages(void* count, kiln_severity severity, const char* message) {
  *(int*)count += severity == KILN_INFO && strstr(message, "built") != NULL;
}

static void* give_room(void* room, const kiln_array* wanted) { return wanted->location == KILN_HOST ? room : NULL; }

/* The allocator has only host memory, so an engine on the GPU runs out. */
static void use_a_context(const kiln_engine* engine, int is_on_cpu) {
  float x[8] = {1, 2, 1};
  float y[8] = {0};
  float doubled[8] = {0};
  const int64_t room = 8;
  const int64_t shape[] = {1, 3};
  const kiln_array arrays[] = {{"x", x, KILN_FLOAT32, 1, &room, KILN_HOST},
                               {"y", y, KILN_FLOAT32, 1, &room, KILN_HOST}};
  kiln_context* context = NULL;
  size_t rank = 0;
  const int64_t* found = NULL;
  EXPECT(kiln_context_create(engine, &context) == KILN_OK);
  EXPECT(kiln_context_set_input_shape(context, "x", 2, shape) == KILN_OK);
  EXPECT(kiln_context_output_shape(context, "y", &rank, &found) == KILN_OK && rank == 2 && found[1] == 2);
  EXPECT_FAILURE(kiln_context_enqueue(context, NULL), "input \"x\" is not bound");
  EXPECT(kiln_context_bind_input(context, &arrays[0]) == KILN_OK);
  EXPECT(kiln_context_bind_output(context, &arrays[1]) == KILN_OK);
  EXPECT(kiln_context_set_output_allocator(context, give_room, doubled) == KILN_OK);
  EXPECT(kiln_context_enqueue(context, NULL) == (is_on_cpu ? KILN_OK : KILN_OUT_OF_MEMORY));
  EXPECT(kiln_context_wait(context) == KILN_OK && (!is_on_cpu || (y[1] == 12 && doubled[1] == 4)));
  kiln_context_free(context);
}

int main(int count, char** arguments) {
  EXPECT(count == 4);
  int messages = 0;
  const kiln_options options = {.device = arguments[2], .log = count_messages, .log_user = &messages};
  kiln_engine* engine = NULL;
  EXPECT_FAILURE(kiln_compile(NULL, NULL, &engine), "`path` is NULL");
  EXPECT_FAILURE(kiln_load(arguments[1], &options, &engine), "not an engine file");
  EXPECT(kiln_compile(arguments[1], &options, &engine) == KILN_OK && messages == 1);
  EXPECT(kiln_engine_save(engine, arguments[3]) == KILN_OK);
  kiln_engine_free(engine);
  EXPECT(kiln_load(arguments[3], &options, &engine) == KILN_OK);

  const kiln_engine_info* info = kiln_engine_describe(engine);
  EXPECT(info->input_count == 1 && info->output_count == 2);
  EXPECT(info->inputs[0].shape[0] == -1 && strcmp(info->inputs[0].sizes[0], "batch") == 0);

  float x[] = {1, 2, 1};
  float doubled[3] = {0};
  const int64_t shape[] = {1, 3};
  kiln_array input = {NULL, x, KILN_FLOAT32, 2, shape, KILN_HOST};
  const kiln_array output = {"doubled", doubled, KILN_FLOAT32, 2, shape, KILN_HOST};
  const kiln_request request = {&input, 1, &output, 1, NULL};
  kiln_tensor* results[2];
  EXPECT(kiln_engine_run(engine, &request, results) == KILN_OK);
  EXPECT(doubled[1] == 4 && kiln_tensor_array(results[1]).data == doubled);

  input.data = NULL;
  EXPECT_FAILURE(kiln_engine_run(engine, &request, NULL), "the address of input \"x\" is null");
  input.dtype = (kiln_dtype)15;
  EXPECT_FAILURE(kiln_engine_run(engine, &request, NULL), "not a kiln_dtype");
  EXPECT_FAILURE(kiln_engine_run(engine, NULL, NULL), "`request` is NULL");

  use_a_context(engine, strcmp(info->device, "cpu") == 0);
  kiln_engine_free(engine);
  const kiln_array y = kiln_tensor_array(results[0]);
  EXPECT(y.rank == 2 && y.shape[1] == 2 && y.location == KILN_HOST);
  printf("%g %g\n", ((const float*)y.data)[0], ((const float*)y.data)[1]);
  kiln_tensor_free(results[0]);
  kiln_tensor_free(results[1]);
  return 0;
}
