#include "os/linux/machine.h"
#include "os/process.h"

struct watch {
    struct os *os;
    void (*ready)(void *ctx);
    void *ctx;
    union {
        uv_handle_t handle;
        uv_poll_t poll;
        uv_signal_t signal;
    };
};

static void notify(struct watch *watch) {
    os_begin_turn(watch->os);
    watch->ready(watch->ctx);
}

static void on_readable(uv_poll_t *poll, int status, int events) {
    (void)status, (void)events;
    notify(poll->data);
}

static void on_signal(uv_signal_t *handle, int signal_number) {
    (void)signal_number;
    notify(handle->data);
}

static struct watch *watch_new(struct os *os, void (*ready)(void *ctx), void *ctx) {
    struct watch *watch = memory_zalloc(sizeof *watch);
    watch->os = os;
    watch->ready = ready;
    watch->ctx = ctx;
    watch->handle.data = watch;
    return watch;
}

struct watch *watch_descriptor(struct os *os, int fd, void (*ready)(void *ctx), void *ctx) {
    struct watch *watch = watch_new(os, ready, ctx);
    uv_poll_init(&os->uv, &watch->poll, fd);
    uv_poll_start(&watch->poll, UV_READABLE, on_readable);
    return watch;
}

struct watch *watch_signal(struct os *os, int signal_number, void (*ready)(void *ctx), void *ctx) {
    struct watch *watch = watch_new(os, ready, ctx);
    uv_signal_init(&os->uv, &watch->signal);
    uv_signal_start(&watch->signal, on_signal, signal_number);
    return watch;
}

void watch_close(struct watch **watch) {
    if (*watch != NULL)
        uv_close(&(*watch)->handle, free_handle_owner);
    *watch = NULL;
}
