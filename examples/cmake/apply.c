/* apply_c MODEL NUMBER...
 * Feeds the numbers as the vector "x" to an ONNX model or an engine file, and prints its first output. */
#include <stdio.h>
#include <stdlib.h>
#include <tensorkiln/tensorkiln.h>

static void check(int succeeded, const char* otherwise) {
  if (succeeded) return;
  fprintf(stderr, "%s\n", otherwise != NULL ? otherwise : kiln_last_error());
  exit(1);
}

int main(int count, char** arguments) {
  check(count > 2, "usage: apply_c MODEL NUMBER...");
  const int64_t length = count - 2;
  float x[length];
  for (int64_t index = 0; index < length; ++index) x[index] = strtof(arguments[index + 2], NULL);

  kiln_engine* engine = NULL;
  check(kiln_compile(arguments[1], NULL, &engine) == KILN_OK, NULL);
  const size_t output_count = kiln_engine_describe(engine)->output_count;
  kiln_tensor* outputs[output_count];
  const kiln_array input = {.name = "x", .data = x, .dtype = KILN_FLOAT32, .rank = 1, .shape = &length};
  const kiln_request request = {.inputs = &input, .input_count = 1};
  check(kiln_engine_run(engine, &request, outputs) == KILN_OK, NULL);

  const kiln_array y = kiln_tensor_array(outputs[0]);
  check(y.dtype == KILN_FLOAT32 && y.rank == 1, "the first output is not a vector of floats");
  for (int64_t index = 0; index < y.shape[0]; ++index) printf("%g\n", ((const float*)y.data)[index]);

  for (size_t index = 0; index < output_count; ++index) kiln_tensor_free(outputs[index]);
  kiln_engine_free(engine);
  return 0;
}
