/* catalog_rig.h: the catalog's state machine on its own, with no log behind it. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "catalog/state.h"
#include "codec/amqp091/table.h"

#define COMMAND(...) (&(struct catalog_command){__VA_ARGS__})
#define ROOT .vhost = BYTES("/")
#define ON_NODE(id) .placement.members = {.count = 1, .nodes = {id}}

struct catalog *new_catalog(void); /* with the vhost "/" */
struct vhost *root_of(const struct catalog *catalog);

/* Each passes the command through its encoding, as the log does. */
struct catalog_result try_apply(struct catalog *catalog, const struct catalog_command *command);
void must_apply(struct catalog *catalog, const struct catalog_command *command);
void must_refuse(struct catalog *catalog, const struct catalog_command *command, const char *text);

struct queue_def *add_queue(struct catalog *catalog, const char *name);
struct exchange *add_exchange(struct catalog *catalog, const char *name, enum exchange_type type,
                              struct bytes arguments);
void bind_queue(struct catalog *catalog, const char *exchange, const char *queue, const char *key,
                struct bytes arguments);

void assert_same_state(const struct catalog *a, const struct catalog *b);

unsigned draw(uint64_t *seed, unsigned bound);
#define PICK(seed, array) (array)[draw(seed, ARRAY_LEN(array))]
