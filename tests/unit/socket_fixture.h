/* socket_fixture.h: a real machine, a scratch directory, and the two ends of a connection. */
#pragma once

#include "base/loop.h"
#include "base/numbers.h"
#include "os/os.h"
#include "os/socket.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

struct end {
    struct socket *socket;
    struct buffer received;
    size_t unit;         /* if set, it uses only whole multiples of this */
    size_t pauses_after; /* if set, it uses this much and pauses, once */
    bool is_connected, is_drained, is_closed;
    char reason[ERROR_TEXT_SIZE];
};

struct pair {
    struct os *os;
    char directory[32];
    struct listener *listener;
    unsigned accepted;
    struct end client, server;
    struct timer stop;
    uint64_t give_up_ms;
};

int pair_set_up(void **state);
int pair_tear_down(void **state);
#define PAIR_TEST(test) cmocka_unit_test_setup_teardown(test, pair_set_up, pair_tear_down)

void run_turn(struct pair *p); /* fails the test once it has taken a minute */
#define RUN_UNTIL(p, condition)                                                                    \
    while (!(condition))                                                                           \
    run_turn(p)

struct endpoint pair_listen(struct pair *p, struct endpoint where, struct tls_context *tls);
void pair_dial(struct pair *p, struct endpoint where, struct tls_context *tls); /* ends the last */
struct pair *pair_connect(struct pair *p, struct tls_context *server, struct tls_context *client);

struct buffer pattern(size_t len);
void check_a_large_mixed_transfer(struct pair *p);
