// Sequences at the edge of a model, whose tensors each become an input or an output of their own.
#include <stdlib.h>

#include "session.h"

static void append(cli_session *list, rp_tensor tensor) {
  rp_tensor *longer = cli_zeroed(list->input_count + 1, sizeof *longer);
  for (size_t i = 0; i < list->input_count; i++) longer[i] = list->inputs[i];
  longer[list->input_count++] = tensor;
  free(list->inputs);
  list->inputs = longer;
}

static cli_exit read_members(const char *path, const rp_tensor *declared, cli_session *list) {
  if (!path)
    return cli_refuse("input '%s' is a sequence, whose length must be known: give it as a .pb "
                      "file that holds a SequenceProto",
                      declared->name);
  rp_tensor *members;
  size_t count;
  CLI_CALL(rp_sequence_load(path, &members, &count));
  cli_exit result = CLI_DONE;
  for (size_t k = 0; !result && k < count; k++) {
    append(list, *declared);
    result = cli_tensor_copy(&members[k], &list->inputs[list->input_count - 1]);
  }
  rp_tensor_destroy(members);
  return result;
}

static cli_exit spread(cli_session *session, cli_session *list) {
  for (size_t i = 0; i < session->input_count; i++) {
    if (cli_is_sequence(session, i)) {
      CLI_TRY(read_members(session->sequence_files[i], &session->inputs[i], list));
    } else {
      append(list, session->inputs[i]);
      session->inputs[i].data = NULL;
    }
  }
  rp_tensor *known = cli_zeroed(list->input_count, sizeof *known);
  size_t count = 0;
  for (size_t i = 0; i < list->input_count; i++)
    if (cli_shape_is_exact(&list->inputs[i])) known[count++] = list->inputs[i];
  rp_status status = rp_model_spread(session->model, known, count);
  free(known);
  return cli_status(status);
}

bool cli_is_sequence(const cli_session *session, size_t input) {
  const rp_tensor *declared = rp_model_input(session->model, input);
  return rp_model_sequence_of(session->model, declared) == declared->name;
}

cli_exit cli_session_spread(cli_session *session) {
  cli_session list = {0};
  cli_exit result = spread(session, &list);
  for (size_t i = 0; i < session->input_count; i++) free(session->sequence_files[i]);
  cli_tensors_free(session->inputs, session->input_count);
  session->inputs = list.inputs;
  session->input_count = list.input_count;
  for (size_t i = 0; !result && i < list.input_count; i++)
    list.inputs[i].name = rp_model_input(session->model, i)->name;
  free((void *)session->sequence_files);
  session->sequence_files = NULL;
  return result;
}
