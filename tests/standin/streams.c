#include "standin.h"

int cuStreamCreateWithPriority(Object **stream, unsigned flags, int priority) {
    ENTER;
    NEED_CONTEXT;
    (*stream = make(STREAM))->size = priority < -5 ? 5 : priority > 0 ? 0 : -priority;
    return OK;
}

int cuStreamDestroy(Object *stream) {
    ENTER;
    return destroy(stream, STREAM);
}

int cuStreamGetPriority(Object *stream, int *priority) {
    ENTER;
    NEED_STREAM(stream);
    *priority = -stream->size;
    return OK;
}

int cuStreamGetCtx(Object *stream, Object **context) {
    ENTER;
    NEED_STREAM(stream);
    *context = &contexts[stream->device];
    return OK;
}

int cuStreamQuery(Object *stream) {
    ENTER;
    NEED_STREAM(stream);
    return stream->owner && break_captures() ? CAPTURE_UNSUPPORTED : stream->held ? NOT_READY : OK;
}

int cuStreamSynchronize(Object *stream) {
    ENTER;
    NEED_STREAM(stream);
    stream->held = false;
    return stream->owner && break_captures() ? CAPTURE_UNSUPPORTED : OK;
}

int cuStreamWaitEvent(Object *stream, Object *event, unsigned flags) {
    ENTER;
    LOG(" %zu %zu", (size_t)stream, (size_t)event->owner);
    NEED_STREAM(stream);
    NEED(event, EVENT);
    return OK;
}

int cuEventCreate(Object **event, unsigned flags) {
    ENTER;
    NEED_CONTEXT;
    *event = make(EVENT);
    return OK;
}

int cuEventDestroy(Object *event) {
    ENTER;
    return destroy(event, EVENT);
}

int cuEventRecord(Object *event, Object *stream) {
    ENTER;
    NEED_STREAM(stream);
    NEED(event, EVENT);
    if (event->device != stream->device) return INVALID_HANDLE;
    event->owner = stream;
    return OK;
}

int cuCtxRecordEvent(Object *context, Object *event) {
    ENTER;
    NEED(event, EVENT);
    for (Object *object = alive; object; object = object->next)
        if (object->held && object->device == context->device) event->owner = object;
    return break_captures() ? CAPTURE_UNSUPPORTED : OK;
}

int cuEventQuery(Object *event) {
    ENTER;
    UNSAFE;
    NEED(event, EVENT);
    return event->owner && event->owner->held ? NOT_READY : OK;
}

int cuEventSynchronize(Object *event) {
    ENTER;
    NEED(event, EVENT);
    if (event->owner) event->owner->held = false;
    return OK;
}

int cuEventElapsedTime(float *ms, Object *start, Object *end) {
    ENTER;
    NEED(start, EVENT);
    NEED(end, EVENT);
    *ms = standin_elapsed_us / 1e3f;
    return OK;
}

static void *run_call(void *call) { return ((Object *)call)->function(((Object *)call)->data), NULL; }

int run_on_another_thread(void (*function)(void *), void *data) {
    pthread_t thread;
    Object call = {.function = function, .data = data};
    return pthread_create(&thread, NULL, run_call, &call) || pthread_join(thread, NULL);
}

int cuLaunchHostFunc(Object *stream, void (*function)(void *), void *data) {
    {
        ENTER;
        NEED_STREAM(stream);
        if (stream->owner) return stream->owner->function = function, stream->owner->data = data, OK;
    }
    return run_on_another_thread(function, data);
}
