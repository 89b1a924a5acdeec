/* library.h: libmicrohttpd, which is loaded with the first HTTP connection. It brings GnuTLS and
 * seven more libraries that Coney never calls, and they take 2.5 MB of memory. */
#pragma once

#include <microhttpd.h>
#include <stdbool.h>

struct error;

#define HTTP_LIBRARY_FUNCTIONS(X)                                                                  \
    X(add_connection)                                                                              \
    X(add_response_header)                                                                         \
    X(create_post_processor)                                                                       \
    X(create_response_from_buffer)                                                                 \
    X(create_response_from_callback)                                                               \
    X(del_response_header)                                                                         \
    X(destroy_post_processor)                                                                      \
    X(destroy_response)                                                                            \
    X(get_connection_info)                                                                         \
    X(get_connection_values)                                                                       \
    X(get_daemon_info)                                                                             \
    X(get_response_header)                                                                         \
    X(get_timeout)                                                                                 \
    X(http_unescape)                                                                               \
    X(lookup_connection_value)                                                                     \
    X(post_process)                                                                                \
    X(queue_response)                                                                              \
    X(resume_connection)                                                                           \
    X(run)                                                                                         \
    X(start_daemon)                                                                                \
    X(stop_daemon)                                                                                 \
    X(suspend_connection)

struct http_library {
#define X(name) __typeof__(MHD_##name) *(name);
    HTTP_LIBRARY_FUNCTIONS(X)
#undef X
};

bool http_library_load(struct http_library *library, struct error *err);
