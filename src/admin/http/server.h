/* server.h: the HTTP server. It drives libmicrohttpd from the loop, and turns what that parses into
 * requests for the router. The library starts with the first connection. */
#pragma once

#include "admin/admin.h"

struct http_server;

struct http_server *http_server_new(struct admin *admin);
struct listener *http_server_listen(struct http_server *server, enum admin_surface surface,
                                    struct endpoint where, struct tls_context *tls,
                                    struct error *err);
void http_server_stop_listening(struct http_server *server, enum admin_surface surface);

/* Closes the ports and connections. End the requests first. */
void http_server_free(struct http_server **server);
