/* state.h: what the parts of the management API share. */
#pragma once

#include "admin/http/library.h"
#include "admin/http/route.h"
#include "base/list.h"
#include "base/loop.h"

struct admin {
    struct admin_options node;
    struct loop *loop;
    uint64_t started_at_ms; /* on the loop's now_ms */
    bool is_ready, is_stopped;

    struct http_server *http;
    struct http_library mhd; /* from the first connection on */
    struct list requests;
    void **module_states; /* in the order of admin_modules */

    struct {
        struct task task;
        void (*run)(void *ctx);
        void *ctx;
    } sequel; /* set by admin_then */

    struct admin_listener *listeners;
    size_t listener_count, listener_capacity;
};

void remote_serve(struct admin *admin); /* remote.c: starts to answer other nodes */

extern const struct admin_module *const admin_modules[]; /* ended by NULL */
