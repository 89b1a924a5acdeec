/* state.h: the catalog's state machine, for this folder and its tests. Nothing behind it reads a
 * clock, a disk or a socket, so every node that applies the same commands has the same state. */
#pragma once

#include "catalog/catalog.h"

/* What the catalog knows of any node that has sent it a command or holds a queue. */
struct origin {
    struct list_node in_catalog;
    uint32_t node;
    uint64_t incarnation;
    uint64_t last_sequence; /* of its commands, to drop repeats */
    struct buffer staged;   /* the start of an import */
    uint32_t newest_level;  /* that it spoke at its last start */
    struct bytes zone;      /* likewise; owned */
    struct node_load load;
};

/* As catalog_for_each, for a statement that may remove its item, and no other of the map. */
#define catalog_for_each_removable(type, item, map)                                                \
    for (type *item = (void *)name_map_first(map), *item##_next;                                   \
         item != NULL && (item##_next = (void *)name_map_next(map, &item->named), true);           \
         item = item##_next)

/* state.c */
struct catalog *state_new(const struct hash_key *hash_key);
void state_free(struct catalog **catalog);
struct origin *state_origin(struct catalog *catalog, uint32_t node); /* made if there is none */
void state_notify(struct catalog *catalog, struct catalog_event event);

/* A command that fails changes nothing. One that is marked as validated can fail only for what
 * the catalog holds, which is the same on every node. */
void state_apply(struct catalog *catalog, const struct catalog_command *command,
                 struct catalog_result *result);

/* While this holds, the last command is unfinished: call state_continue, and apply no other
 * command. The final call sets the result. */
static inline bool state_is_busy(const struct catalog *catalog) {
    return catalog->import != NULL || catalog->sweep != NULL;
}
void state_continue(struct catalog *catalog, struct catalog_result *result);

enum { EFFORT_PER_SLICE = 256 }; /* about a millisecond */

/* `start` is the catalog's effort when the slice began. */
static inline bool state_slice_is_over(const struct catalog *catalog, uint64_t start) {
    return catalog->effort - start >= EFFORT_PER_SLICE;
}

/* Whether a restart of a lone node would undo the command anyway. */
bool state_is_transient(const struct catalog *catalog, const struct catalog_command *command);

/* Whether the command only adds to what is kept, so that a full disk is a reason to refuse it. */
bool command_grows_catalog(const struct catalog_command *command);

/* Whether the command can do harm if it commits long after it was submitted. Such a command is
 * proposed only after a barrier. */
bool command_harms_if_late(const struct catalog_command *command);
bool command_fits_import(const struct catalog_command *command);

/* validate.c. Each checks the command's values and, if they are good, marks it as validated. */
bool command_validate(struct catalog_command *command, struct error *err);

/* Release 1.0.0 logged commands unchecked, and refused the bad ones as it applied them. Replaying
 * its log must refuse the same ones, so this function's rules must never change. */
bool command_validate_as_first_release(struct catalog_command *command, struct error *err);

/* snapshot.c */
void snapshot_write(struct buffer *out, const struct catalog *catalog);

/* The same in slices, between which the catalog must not change. It starts as {0}. */
struct snapshot_writer {
    struct buffer out;
    unsigned section;
    const struct vhost *vhost;
    const struct exchange *source; /* of the bindings that are being written */
    const struct name_map *map;
    const struct name_node *next;
};
bool snapshot_write_slice(struct snapshot_writer *writer,
                          const struct catalog *catalog); /* true: done */

/* Works on any later version too, since all keep the level at the same offset. */
uint32_t snapshot_level(struct bytes snapshot);

/* The commands that make one thing again, under its id, as a snapshot has them. */
struct catalog_command queue_as_command(const struct queue_def *queue);
struct catalog_command exchange_as_command(const struct exchange *exchange);

/* Makes the catalog equal to the snapshot. What both hold keeps its address and its attachment, and
 * observers hear of the differences. */
bool snapshot_restore(struct catalog *catalog, struct bytes snapshot, struct error *err);

/* One command on its way through the machine. `vhost` and `user` are found beforehand for the
 * operations that name them. */
struct change {
    struct catalog *catalog;
    const struct catalog_command *command;
    struct vhost *vhost;
    struct user *user;
    struct catalog_result *result;
    struct error *err;
};

/* Takes `count` ids in a row. A command from a snapshot brings its own. */
uint64_t change_take_ids(struct change *change, uint64_t restored_id, uint64_t count);

/* Sets one of a user's or a vhost's `count` limits. */
bool change_set_limit(struct change *change, int64_t *limits, int64_t *negative_limits,
                      size_t count);

/* A zeroed struct of `size` bytes that starts with NAMED, put in the map under a copy of `name`.
 * named_delete takes it out and frees it. */
void *named_new(struct name_map *map, size_t size, struct bytes name);
void named_delete(struct name_map *map, struct name_node *node);

/* Replaces an owned copy. */
void text_replace(struct bytes *owned, struct bytes value);

/* import.c */
bool apply_stage_import(struct change *change);
bool apply_finish_import(struct change *change);
void import_continue(struct catalog *catalog, struct catalog_result *result);
void import_abandon(struct catalog *catalog);
bool apply_set_loaded_digest(struct change *change);

/* sweep.c */
struct sweep {
    bool (*step)(struct catalog *catalog, struct sweep *sweep); /* false if that was the last */
    struct vhost *vhost;
    struct queue_def *queue; /* the next to visit, like `exchange` */
    struct exchange *exchange;
    bool created; /* for the command's result */

    /* Of a change of policy. Either policy may be NULL. */
    enum policy_kind kind;
    struct policy *former, *policy;
};
void sweep_start(struct catalog *catalog, struct sweep sweep); /* runs the first slice */
void sweep_continue(struct catalog *catalog);
void sweep_finish(struct catalog *catalog); /* in one piece; harmless if there is none */

/* early.c */
bool apply_set_term(struct change *change);

/* level.c */
bool level_check_nodes(struct catalog *catalog, uint32_t level,
                       struct error *err); /* all speak it */
bool apply_raise_level(struct change *change);

/* nodes.c */
bool apply_put_node(struct change *change);
bool apply_forget_node(struct change *change);
bool apply_set_draining(struct change *change);
bool apply_start_node(struct change *change);
bool apply_set_zone(struct change *change);
bool apply_expire_node(struct change *change);
void node_remove(struct catalog *catalog, struct catalog_node *node);

/* vhosts.c */
bool apply_put_vhost(struct change *change);
bool apply_delete_vhost(struct change *change);
bool apply_set_closing(struct change *change);
bool apply_set_tracing(struct change *change);
bool apply_set_protected(struct change *change);
bool apply_set_vhost_limit(struct change *change);
bool apply_put_parameter(struct change *change);
bool apply_delete_parameter(struct change *change);
void vhost_remove(struct catalog *catalog, struct vhost *vhost);
void vhost_remove_in_slices(struct catalog *catalog, struct vhost *vhost); /* may start a sweep */
void parameter_remove(struct catalog *catalog, struct global_parameter *parameter);
bool vhost_has_standard_exchange(const struct vhost *vhost, const struct exchange *exchange);

/* parameters.c */
bool apply_put_vhost_parameter(struct change *change);
bool apply_delete_vhost_parameter(struct change *change);
bool apply_set_parameter_run(struct change *change);
void vhost_parameter_remove(struct catalog *catalog, struct vhost *vhost,
                            struct vhost_parameter *parameter);

/* users.c */
bool apply_put_user(struct change *change);
bool apply_delete_user(struct change *change);
bool apply_set_user_limit(struct change *change);
bool apply_set_permissions(struct change *change);
bool apply_clear_permissions(struct change *change);
bool apply_set_topic_permissions(struct change *change);
bool apply_clear_topic_permissions(struct change *change);
void user_remove(struct catalog *catalog, struct user *user);
void grant_remove(struct catalog *catalog, struct grant *grant);
void grant_clear_topics(struct grant *grant);

/* The regular expression for that right of a permission command. The result may point into
 * `room`. */
struct bytes permission_source(struct buffer *room, const struct catalog_command *command,
                               enum access_right right);

/* policies.c */
bool apply_put_policy(struct change *change);
bool apply_delete_policy(struct change *change);
void policy_remove(struct catalog *catalog, struct vhost *vhost, enum policy_kind kind,
                   struct policy *policy);
void exchange_set_policy(struct exchange *exchange, const struct policy *policy);

/* exchanges.c */
bool apply_add_exchange(struct change *change);
bool apply_delete_exchange(struct change *change);
struct exchange *exchange_add(struct catalog *catalog, struct vhost *vhost, uint64_t id,
                              const struct command_add_exchange *command);
void exchange_remove(struct catalog *catalog, struct exchange *exchange);

/* queues.c */
bool apply_add_queue(struct change *change);
bool apply_delete_queue(struct change *change);
bool apply_keep_queue(struct change *change);
bool queue_was_kept(const struct queue_def *queue, struct deletion_guard guard);
bool apply_release_owner(struct change *change);
bool apply_set_members(struct change *change);
bool apply_set_arguments(struct change *change);
bool apply_set_paused(struct change *change);
void delay_queue_add(struct catalog *catalog, struct exchange *exchange,
                     const struct queue_placement *placement, bool is_restored);
void queue_remove(struct catalog *catalog, struct queue_def *queue);
void queue_place(struct catalog *catalog, struct queue_def *queue, uint32_t home,
                 const struct members *members);
/* Updates a queue that exists both here and in an incoming snapshot. */
void queue_refresh(struct catalog *catalog, struct queue_def *queue,
                   const struct queue_placement *placement);

/* bindings.c */
bool apply_bind(struct change *change);
bool apply_unbind(struct change *change);
/* An auto-delete source that this leaves without bindings is added to `unused`, unless that is
 * NULL. */
void binding_remove(struct catalog *catalog, struct binding *binding, struct list *unused);
void bindings_remove_outgoing(struct catalog *catalog, struct exchange *source);

/* Removes the bindings to something that is going. Auto-delete exchanges that this leaves without
 * bindings are added to `unused`, for exchanges_remove_unused. */
void bindings_remove_incoming(struct catalog *catalog, struct list *incoming, struct list *unused);
void exchanges_remove_unused(struct catalog *catalog, struct list *unused);

/* relocation.c */
bool apply_begin_relocation(struct change *change);
bool apply_end_relocation(struct change *change);
void relocations_abandon(struct catalog *catalog, uint32_t node); /* those from it and to it */
