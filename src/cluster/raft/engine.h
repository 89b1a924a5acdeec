/* engine.h: a group's Raft state machine. engine.c is the only file that includes or calls libraft,
 * so nothing else depends on the library's structs or on its rules of ownership. */
#pragma once

#include "cluster/raft/membership.h"
#include "cluster/raft/message.h"
#include "store/disk_log.h"

struct engine;
struct group;

struct engine *engine_new(void);          /* for group->engine; its term is 0 until it starts */
void engine_start(struct group *group);   /* from what the group's disk holds */
void engine_stop(struct group *group);    /* and frees it */
void engine_restart(struct group *group); /* after the log was changed outside the engine */
void engine_sync(struct group *group);    /* reports what has been stored and committed */
void engine_submit(struct group *group, struct disk_entry entry, enum log_durability durability);
void engine_receive(struct group *group, uint32_t from, const struct group_message *msg);
void engine_campaign(struct group *group);
void engine_step_down(struct group *group);
void engine_note_snapshot(struct group *group, const struct membership *membership);
void engine_set_vote(struct group *group, uint64_t term, uint32_t voted_for);
void engine_vote_if_unspent(struct group *group, uint32_t node); /* in the current term */

uint64_t engine_term(const struct group *group);
bool engine_is_candidate(const struct group *group);
bool engine_has_uncommitted_membership(const struct group *group);
bool engine_is_in_pre_vote(const struct group *group);
struct membership engine_membership_at(const struct disk_log *disk, uint64_t index);
