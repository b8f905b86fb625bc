// Latency on the host's clock and on the device's, and throughput.
#include "measure.h"

#include <stdlib.h>

static rp_status run_plan(void *plan) { return rp_plan_run(plan); }

static rp_status empty_plan(void *plan) { return rp_plan_reset_state(plan); }
static rp_status empty_context(void *context) { return rp_context_reset_state(context); }

// After one run, an output that is a state has grown by as much as each run adds.
static void note_growth(cli_series *series, const rp_tensor *whole, const rp_tensor *output) {
  size_t added = cli_tensor_elements(output), fill = added ? cli_tensor_elements(whole) / added : 0;
  if (fill && (!series->fill || fill < series->fill)) series->fill = fill;
}

cli_series cli_series_for(const cli_session *session) {
  cli_series series = {.empty = empty_plan};
  const rp_tensor_info *ports = rp_plan_program(session->plan)->tensors + session->input_count;
  for (size_t i = 0; i < session->output_count; i++)
    if (ports[i].growing_axis >= 0) note_growth(&series, &ports[i].tensor, &session->outputs[i]);
  return series;
}

static cli_exit time_plan(const cli_session *session, cli_figures *figures) {
  if (session->options->sealed) {
    CLI_TRY(cli_time_sealed(session, &figures->host));
    figures->throughput = 1e6 / figures->host.mean;
    return CLI_DONE;
  }
  cli_series series = cli_series_for(session);
  CLI_TRY(cli_series_prepare(&series, session->options, run_plan, session->plan));
  CLI_TRY(cli_time_host(series, run_plan, session->plan, &figures->host));
  if (cli_session_on_cpu(session)) { // The host is the device, and a queue gains nothing.
    figures->device = figures->host;
    figures->throughput = 1e6 / figures->host.mean;
    return CLI_DONE;
  }
  CLI_TRY(cli_time_device(series, session->plan, &figures->device));
  return cli_time_throughput(series, session->plan, &figures->throughput);
}

static rp_status run_context(void *context) { return rp_context_run(context); }

// A context is timed from the host alone, once it has the best kernels that it will get.
static cli_exit time_context(const cli_session *session, cli_figures *figures) {
  cli_series series = {.empty = empty_context};
  for (size_t i = 0; i < session->input_count; i++) {
    int next = rp_context_state(session->context, i);
    rp_tensor whole;
    bool grows = false;
    if (next >= 0)
      CLI_CALL(rp_context_output_bound(session->context, (size_t)next, &whole, &grows));
    if (grows) note_growth(&series, &whole, &session->outputs[next]);
  }
  CLI_CALL(rp_context_wait_pending(session->context));
  CLI_TRY(cli_series_prepare(&series, session->options, run_context, session->context));
  CLI_TRY(cli_time_host(series, run_context, session->context, &figures->host));
  figures->throughput = 1e6 / figures->host.mean;
  return CLI_DONE;
}

cli_exit cli_measure(cli_session *session, bool transfers, cli_figures *figures) {
  *figures = (cli_figures){0};
  session->plan_options.placement = transfers ? RP_PLACEMENT_PINNED : RP_PLACEMENT_DEVICE;
  CLI_TRY((cli_wants_context(session->options) ? cli_session_runner : cli_session_plan)(session));
  CLI_TRY(cli_session_invent_inputs(session));
  CLI_TRY(cli_session_run(session));
  cli_exit result = (session->context ? time_context : time_plan)(session, figures);
  cli_progress_clear();
  return result;
}

void cli_figures_release(cli_figures *figures) {
  if (figures->device.values != figures->host.values) free(figures->device.values);
  free(figures->host.values);
}

json_t *cli_figures_json(const cli_figures *f) {
  return json_pack("{s:I, s:I, s:f, s:o, s:o*, s:o}", "iterations", (json_int_t)f->host.count,
                   "late", (json_int_t)f->host.late, "throughput_per_s", f->throughput,
                   "latency_us", cli_samples_json(&f->host), "device_us",
                   f->device.count ? cli_samples_json(&f->device) : NULL, "histogram_us",
                   cli_samples_histogram(&f->host));
}
