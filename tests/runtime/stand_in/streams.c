// Streams, events, captures, and the work that is being held.
#include "base/clock.h"
#include "runtime/stand_in/parts.h"

struct CUevent_st {
  uint64_t time;    // 0 until it is recorded.
  CUstream capture; // The origin of the capture that it was recorded in.
};

CUstream global_capture;
_Thread_local CUstream own_capture;
bool crashed;
static bool holding;
static launch *held;
static size_t held_count, open_captures;

void issue(const launch *l) {
  if (crashed) return;
  if (!holding) {
    l->function->run(l);
    return;
  }
  launch *grown = reallocarray(held, held_count + 1, sizeof *held);
  if (!grown) abort();
  held = grown;
  held[held_count++] = copy_launch(l);
}

CUresult flush(void) {
  for (size_t i = 0; i < held_count; i++) {
    if (!crashed) held[i].function->run(&held[i]);
    free(held[i].parameters);
  }
  held_count = 0;
  return crashed ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_SUCCESS;
}

void reset_streams(void) {
  crashed = true;
  flush();
  holding = crashed = false;
  global_capture = own_capture = NULL;
  open_captures = 0;
}

void stand_in_hold(bool hold) {
  LOCKED;
  if (!(holding = hold)) flush();
}

void stand_in_crash(void) {
  LOCKED;
  crashed = true;
}

STAND_IN(cuStreamCreateWithPriority, CUstream *stream, unsigned flags, int priority) {
  CALL(IN_CONTEXT);
  *stream = new_object(sizeof **stream);
  (*stream)->blocking = flags != CU_STREAM_NON_BLOCKING;
  totals.blocking_streams += (*stream)->blocking;
  (*stream)->priority = priority;
  return CUDA_SUCCESS;
}

STAND_IN(cuStreamDestroy, CUstream stream) {
  CALL(IN_CONTEXT);
  return free_object(stream);
}

STAND_IN(cuStreamGetPriority, CUstream stream, int *priority) {
  CALL(IN_CONTEXT);
  *priority = stream->priority;
  return CUDA_SUCCESS;
}

static CUresult refuse_if_captured(CUstream stream) {
  if (!stream->capture) return CUDA_SUCCESS;
  stream->ruined = true;
  return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

STAND_IN(cuStreamQuery, CUstream stream) {
  CALL(UNSAFE_IN_CAPTURE);
  if (stream->capture) return refuse_if_captured(stream);
  return held_count && !crashed ? CUDA_ERROR_NOT_READY : flush();
}

STAND_IN(cuStreamSynchronize, CUstream stream) {
  CALL(UNSAFE_IN_CAPTURE);
  return stream->capture ? refuse_if_captured(stream) : flush();
}

STAND_IN(cuStreamWaitEvent, CUstream stream, CUevent event, unsigned flags) {
  CALL(IN_CONTEXT);
  REQUIRE(event->time && !flags);
  if (!event->capture) return refuse_if_captured(stream);
  event->capture->forks += stream == event->capture ? -1 : 1;
  stream->origin = stream == event->capture ? NULL : event->capture;
  return CUDA_SUCCESS;
}

STAND_IN(cuEventCreate, CUevent *event, unsigned flags) {
  (void)flags;
  CALL(IN_CONTEXT);
  *event = new_object(sizeof **event);
  return CUDA_SUCCESS;
}

STAND_IN(cuEventDestroy, CUevent event) {
  CALL(IN_CONTEXT);
  return free_object(event);
}

STAND_IN(cuEventRecord, CUevent event, CUstream stream) {
  CALL(IN_CONTEXT);
  event->time = rp_now();
  event->capture = stream->capture ? stream : stream->origin;
  stream->origin = NULL;
  return CUDA_SUCCESS;
}

STAND_IN(cuEventSynchronize, CUevent event) {
  CALL(UNSAFE_IN_CAPTURE);
  REQUIRE(event);
  return flush();
}

STAND_IN(cuEventElapsedTime, float *milliseconds, CUevent start, CUevent end) {
  CALL(UNSAFE_IN_CAPTURE);
  REQUIRE(start->time && end->time);
  *milliseconds = (float)(end->time - start->time) / 1e6f;
  return CUDA_SUCCESS;
}

STAND_IN(cuStreamBeginCapture, CUstream stream, CUstreamCaptureMode mode) {
  CALL(IN_CONTEXT);
  REQUIRE(!stream->capture);
  *stream = (struct CUstream_st){stream->priority, stream->blocking, .capture = new_graph(),
                                 .mode = mode};
  open_captures++;
  if (mode == CU_STREAM_CAPTURE_MODE_GLOBAL) global_capture = stream;
  if (mode != CU_STREAM_CAPTURE_MODE_RELAXED) own_capture = stream;
  return CUDA_SUCCESS;
}

STAND_IN(cuStreamEndCapture, CUstream stream, CUgraph *graph) {
  CALL(IN_CONTEXT);
  REQUIRE(*graph = stream->capture);
  stream->capture = NULL;
  open_captures--;
  if (global_capture == stream) global_capture = NULL;
  if (own_capture == stream) own_capture = NULL;
  if (!stream->ruined && !stream->forks) return CUDA_SUCCESS;
  free_graph(*graph);
  *graph = NULL;
  return stream->ruined ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
                        : CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
}

STAND_IN(cuLaunchHostFunc, CUstream stream, CUhostFn function, void *data) {
  CALL(IN_CONTEXT);
  if (!capture_node(stream, CU_GRAPH_NODE_TYPE_HOST, NULL)) function(data);
  return CUDA_SUCCESS;
}

// Only tests call these five, so they are not in the runtime's table. The last four only add nodes.
RP_API CUresult cuCtxSynchronize(void) {
  LOCKED;
  return open_captures ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : flush();
}

RP_API CUresult cuMemAllocAsync(CUdeviceptr *dptr, size_t bytesize, CUstream hStream) {
  LOCKED;
  *dptr = bytesize;
  capture_node(hStream, CU_GRAPH_NODE_TYPE_MEM_ALLOC, NULL);
  return CUDA_SUCCESS;
}

RP_API CUresult cuMemFreeAsync(CUdeviceptr dptr, CUstream hStream) {
  LOCKED;
  REQUIRE(dptr);
  capture_node(hStream, CU_GRAPH_NODE_TYPE_MEM_FREE, NULL);
  return CUDA_SUCCESS;
}

RP_API CUresult cuMemsetD8Async(CUdeviceptr dstDevice, unsigned char uc, size_t N,
                                CUstream hStream) {
  LOCKED;
  REQUIRE(dstDevice && !uc && N && capture_node(hStream, CU_GRAPH_NODE_TYPE_MEMSET, NULL));
  return CUDA_SUCCESS;
}

RP_API CUresult cuEventRecordWithFlags(CUevent hEvent, CUstream hStream, unsigned flags) {
  LOCKED;
  REQUIRE(hEvent && flags == CU_EVENT_RECORD_EXTERNAL);
  REQUIRE(capture_node(hStream, CU_GRAPH_NODE_TYPE_EVENT_RECORD, NULL));
  return CUDA_SUCCESS;
}

static CUstreamCaptureStatus status_of(CUstream stream) {
  return !stream->capture ? CU_STREAM_CAPTURE_STATUS_NONE
         : stream->ruined ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                          : CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

STAND_IN(cuStreamIsCapturing, CUstream stream, CUstreamCaptureStatus *status) {
  CALL(IN_CONTEXT);
  *status = status_of(stream);
  return CUDA_SUCCESS;
}

STAND_IN(cuStreamGetCaptureInfo, CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
         CUgraph *graph, const CUgraphNode **tails, const CUgraphEdgeData **edges, size_t *count) {
  static const CUgraphEdgeData plain;
  CALL(IN_CONTEXT);
  if (id) *id = 1;
  *status = status_of(stream);
  *graph = stream->capture;
  *tails = &stream->tail;
  *edges = &plain;
  *count = stream->tail != NULL;
  return CUDA_SUCCESS;
}

STAND_IN(cuStreamUpdateCaptureDependencies, CUstream stream, CUgraphNode *tails,
         const CUgraphEdgeData *edges, size_t count, unsigned flags) {
  CALL(IN_CONTEXT);
  REQUIRE(stream->capture && !edges && count == 1 && flags == CU_STREAM_SET_CAPTURE_DEPENDENCIES);
  stream->tail = tails[0];
  return CUDA_SUCCESS;
}

STAND_IN(cuLaunchKernelEx, const CUlaunchConfig *c, CUfunction function, void **parameters,
         void **extra) {
  CALL(IN_CONTEXT);
  REQUIRE(!extra && c->hStream && c->sharedMemBytes <= (unsigned)function->shared_limit);
  if (c->hStream->capture) return refuse_if_captured(c->hStream);
  launch l = {function,
              {c->gridDimX, c->gridDimY, c->gridDimZ},
              {c->blockDimX, c->blockDimY, c->blockDimZ},
              {1, 1, 1},
              c->sharedMemBytes,
              parameters};
  for (const CUlaunchAttribute *a = c->attrs; a < c->attrs + c->numAttrs; a++) {
    totals.dependent_launches += a->id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    if (a->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) {
      memcpy(l.cluster, &a->value.clusterDim, sizeof l.cluster);
      totals.clustered_launches++;
    } else if (a->id == CU_LAUNCH_ATTRIBUTE_PRIORITY) {
      totals.last_priority = a->value.priority;
      totals.launches_off_main++;
    }
  }
  issue(&l);
  return CUDA_SUCCESS;
}
