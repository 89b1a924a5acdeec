#include "queue/account.h"

#include <inttypes.h>

/* A cause of death has one row for both of its fates. */
static const struct way {
    const char *reason, *phrase;
} ways[FATE_DIED + DEATH_CAUSES] = {
    [FATE_ACKED] = {"acknowledged", "acknowledged"},
    [FATE_AUTO_ACKED] = {"auto_acknowledged", "consumed without an acknowledgement"},
    [FATE_MOVED] = {"moved", "moved"},
    [FATE_PURGED] = {"purged", "purged"},
    [FATE_TRIMMED] = {"retention", "past its retention"},
    [FATE_RESTART] = {"restart", "transient at a restart"},
    [FATE_DAMAGED] = {"damaged", "damaged on the disk"},
    [FATE_DIED + DEATH_REJECTED] = {"rejected", "rejected"},
    [FATE_DIED + DEATH_EXPIRED] = {"expired", "expired"},
    [FATE_DIED + DEATH_MAXLEN] = {"maxlen", "over the length limit"},
    [FATE_DIED + DEATH_DELIVERY_LIMIT] = {"delivery_limit", "over the delivery or return limit"},
    [FATE_DIED + DEATH_BY_OPERATOR] = {"deleted", "deleted by an operator"},
};

static const struct way *way_of(enum fate fate) {
    return &ways[fate < FATE_DIED ? fate : FATE_DIED + (fate - FATE_DIED) / 2];
}

const char *fate_reason(enum fate fate) {
    return way_of(fate)->reason;
}

enum fate_outcome fate_outcome(enum fate fate) {
    if (fate == FATE_ACKED || fate == FATE_AUTO_ACKED)
        return FATE_IS_CONSUMED;
    if (fate == FATE_MOVED)
        return FATE_IS_MOVED;
    return fate >= FATE_DIED && (fate - FATE_DIED) % 2 == 1 ? FATE_IS_DEAD_LETTERED
                                                            : FATE_IS_DISCARDED;
}

const char *fate_outcome_name(enum fate_outcome outcome) {
    static const char *const names[] = {"consumed", "moved", "dead_lettered", "discarded"};
    return names[outcome];
}

uint64_t account_left(const struct account *account) {
    uint64_t count = 0;
    for (enum fate fate = 0; fate < FATES; fate++)
        count += account->left[fate];
    return count;
}

uint64_t account_left_as(const struct account *account, enum fate_outcome outcome) {
    uint64_t count = 0;
    for (enum fate fate = 0; fate < FATES; fate++)
        count += fate_outcome(fate) == outcome ? account->left[fate] : 0;
    return count;
}

void write_account(struct buffer *out, const struct account *account) {
    write_varint(out, account->entered);
    write_varint(out, account->refused);
    for (enum fate fate = FATE_ACKED; fate < FATES; fate++) {
        if (account->left[fate] > 0) {
            write_u8(out, fate);
            write_varint(out, account->left[fate]);
        }
    }
    write_u8(out, 0);
}

struct account read_account(struct cursor *in) {
    struct account account = {.entered = read_varint(in)};
    account.refused = read_varint(in);
    for (uint8_t fate; (fate = read_u8(in)) != 0;) {
        cursor_refuse_unknown(in, fate >= FATES);
        if (!in->failed)
            account.left[fate] = read_varint(in);
    }
    return account;
}

void account_describe_discards(struct buffer *out, const struct account *account) {
    const char *separator = "";
    for (enum fate fate = FATE_ACKED; fate < FATES; fate++) {
        if (account->left[fate] > 0 && fate_outcome(fate) == FATE_IS_DISCARDED) {
            buffer_printf(out, "%s%" PRIu64 " %s", separator, account->left[fate],
                          way_of(fate)->phrase);
            separator = ", ";
        }
    }
}
