/* Commands are stored, so their bytes must never change. */
#include "catalog_rig.h"

#include "base/cursor.h"
#include "catalog/command_tags.h"

#include <stdlib.h>

static struct bytes from_hex(struct buffer *out, const char *hex) {
    out->len = 0;
    for (; *hex != 0; hex += 2)
        write_u8(out, (uint8_t)strtoul((char[]){hex[0], hex[1], 0}, NULL, 16));
    return buffer_bytes(out);
}

static void assert_encodes_as(const struct catalog_command *command, const char *hex) {
    struct buffer encoded = {0}, expected = {0};
    command_encode(&encoded, command);
    if (!bytes_equal(buffer_bytes(&encoded), from_hex(&expected, hex)))
        fail_msg("operation %d is no longer encoded as %s", command->op, hex);
    buffer_free(&encoded);
    buffer_free(&expected);
}

static void assert_decodes_as(const char *stored_hex, const char *hex) {
    struct buffer stored = {0};
    struct cursor in = cursor_over(from_hex(&stored, stored_hex));
    struct catalog_command command;
    assert_true(command_decode(&in, &command) && cursor_is_done(&in));
    assert_encodes_as(&command, hex);
    buffer_free(&stored);
}

/* A command sets one flag at most, so that two flags cannot swap their tags unnoticed. */
static void every_field_keeps_its_tag(void **state) {
    (void)state;
    const struct {
        const char *hex;
        struct catalog_command command;
    } samples[] = {
        {"1803016e05016106060707080809090a0119021a011e021f03200421000000050000010000000228"
         "0b2b0d00",
         {CATALOG_ADD_QUEUE,
          .add_queue = {.name = BYTES("n"),
                        .arguments = BYTES("a"),
                        .type = QUEUE_STREAM,
                        .durable = true,
                        .owner = {2, 3, 4},
                        .max_queues = 7,
                        .id = 6,
                        .placement.members = {.version = 5, .count = 1, .nodes = {2}},
                        .placement.home = 8,
                        .placement.replica_limit.count = 1,
                        .placement.replica_limit.node = 9,
                        .placement.kept_index = 11,
                        .placement.log_id = 13}}},
        {"181b0100", {CATALOG_ADD_QUEUE, .add_queue = {.auto_delete = true}}},
        {"180b0100", {CATALOG_ADD_QUEUE, .add_queue = {.placement.is_paused = true}}},
        {"0103016e0707080800",
         {CATALOG_PUT_NODE, .put_node = {.node = 8, .name = BYTES("n"), .port = 7}}},
        {"020606080809091d0100",
         {CATALOG_FORGET_NODE,
          .forget_node = {.node = 8, .heir = 9, .incarnation = 6, .keeps_only_copies = true}}},
        {"0308080b0100", {CATALOG_SET_DRAINING, .set_draining = {.node = 8, .is_draining = true}}},
        {"040606070708082a0c00",
         {CATALOG_START_NODE,
          .start_node = {.node = 8, .incarnation = 6, .highest_log_id = 7, .newest_level = 12}}},
        {"0506060707080800",
         {CATALOG_EXPIRE_NODE, .expire_node = {.node = 8, .incarnation = 6, .first_spared_id = 7}}},
        {"0603016e06060c01640d01740e017100",
         {CATALOG_PUT_VHOST, .put_vhost = {.name = BYTES("n"),
                                           .description = BYTES("d"),
                                           .tags = BYTES("t"),
                                           .default_queue_type = BYTES("q"),
                                           .id = 6}}},
        {"0703016e0b0100",
         {CATALOG_DELETE_VHOST, .delete_vhost = {.name = BYTES("n"), .only_if_closing = true}}},
        {"0404017a00", {CATALOG_START_NODE, .start_node = {.zone = BYTES("z")}}},
        {"2804017a080800", {CATALOG_SET_ZONE, .set_zone = {8, BYTES("z")}}},
        {"2606062c0800", {CATALOG_BEGIN_RELOCATION, .begin_relocation = {6, 8}}},
        {"2706062d072e0200",
         {CATALOG_END_RELOCATION, .end_relocation = {6, 7, RELOCATION_NODE_LOST}}},
        {"182c082d0700", {CATALOG_ADD_QUEUE, .add_queue = {.placement.relocation = {8, 7}}}},
        {"080b0100", {CATALOG_SET_TRACING, .vhost_flag = {.is_set = true}}},
        {"090b0100", {CATALOG_SET_PROTECTED, .vhost_flag = {.is_set = true}}},
        {"230b0100", {CATALOG_SET_CLOSING, .vhost_flag = {.is_set = true}}},
        {"0a02017507070a010b0100",
         {CATALOG_SET_VHOST_LIMIT,
          .set_limit = {.user = BYTES("u"), .which = 1, .value = 7, .keeps_negative = true}}},
        {"0d02017500", {CATALOG_SET_USER_LIMIT, .set_limit = {.user = BYTES("u")}}},
        {"0b03016e06060d01740f0168100200",
         {CATALOG_PUT_USER, .put_user = {.name = BYTES("n"),
                                         .password_hash = BYTES("h"),
                                         .tags = BYTES("t"),
                                         .hashing = HASHING_MD5,
                                         .login_epoch = 6}}},
        {"0c03016e00", {CATALOG_DELETE_USER, .delete_user = {.name = BYTES("n")}}},
        {"0e02017503016e0b0111016312017713017200",
         {CATALOG_SET_PERMISSIONS, .permissions = {.user = BYTES("u"),
                                                   .patterns = {BYTES("c"), BYTES("w"), BYTES("r")},
                                                   .exchange = BYTES("n"),
                                                   .clears_all_exchanges = true}}},
        {"0f02017500", {CATALOG_CLEAR_PERMISSIONS, .permissions = {.user = BYTES("u")}}},
        {"1002017500", {CATALOG_SET_TOPIC_PERMISSIONS, .permissions = {.user = BYTES("u")}}},
        {"1102017500", {CATALOG_CLEAR_TOPIC_PERMISSIONS, .permissions = {.user = BYTES("u")}}},
        {"1203016e050161070714011501701617170200",
         {CATALOG_PUT_POLICY, .policy = {.name = BYTES("n"),
                                         .kind = POLICY_OPERATOR,
                                         .pattern = BYTES("p"),
                                         .definition = BYTES("a"),
                                         .priority = 7,
                                         .apply_to = TARGET_ALL,
                                         .targets = TARGET_QUORUM}}},
        {"1303016e00", {CATALOG_DELETE_POLICY, .policy = {.name = BYTES("n")}}},
        {"1403016e04017600",
         {CATALOG_PUT_PARAMETER, .parameter = {.name = BYTES("n"), .value = BYTES("v")}}},
        {"1503016e00", {CATALOG_DELETE_PARAMETER, .parameter = {.name = BYTES("n")}}},
        {"1603016e05016106060707080809090a0118021a01210000000500000100000002280b2b0d00",
         {CATALOG_ADD_EXCHANGE,
          .add_exchange = {.name = BYTES("n"),
                           .arguments = BYTES("a"),
                           .type = EXCHANGE_TOPIC,
                           .durable = true,
                           .max_exchanges = 7,
                           .id = 6,
                           .placement.members = {.version = 5, .count = 1, .nodes = {2}},
                           .placement.home = 8,
                           .placement.replica_limit.count = 1,
                           .placement.replica_limit.node = 9,
                           .placement.kept_index = 11,
                           .placement.log_id = 13}}},
        {"161b0100", {CATALOG_ADD_EXCHANGE, .add_exchange = {.auto_delete = true}}},
        {"161c0100", {CATALOG_ADD_EXCHANGE, .add_exchange = {.internal = true}}},
        {"160b0100", {CATALOG_ADD_EXCHANGE, .add_exchange = {.placement.is_paused = true}}},
        {"1703016e06061d01280b00",
         {CATALOG_DELETE_EXCHANGE, .delete_exchange = {.name = BYTES("n"),
                                                       .id = 6,
                                                       .if_unused = true,
                                                       .guard.kept_index = 11}}},
        {"170b0100", {CATALOG_DELETE_EXCHANGE, .delete_exchange = {.guard.is_retired = true}}},
        {"1906060b01280b00",
         {CATALOG_DELETE_QUEUE,
          .delete_queue = {.id = 6, .guard.is_retired = true, .guard.kept_index = 11}}},
        {"220606280b00", {CATALOG_KEEP_QUEUE, .keep_queue = {.id = 6, .kept_index = 11}}},
        {"1a1e021f03200400", {CATALOG_RELEASE_OWNER, .release_owner = {.owner = {2, 3, 4}}}},
        {"1b03016e0501611e021f03200422016523016b2401270a00",
         {CATALOG_BIND, .binding = {.source = BYTES("n"),
                                    .destination = BYTES("e"),
                                    .key = BYTES("k"),
                                    .arguments = BYTES("a"),
                                    .to_exchange = true,
                                    .requester = {2, 3, 4},
                                    .unfit_types = 10}}},
        {"1c03016e00", {CATALOG_UNBIND, .binding = {.source = BYTES("n")}}},
        {"1b0b0100", {CATALOG_BIND, .binding = {.ignores_owner = true}}},
        {"1d060609090a0121000000050000010000000200",
         {CATALOG_SET_MEMBERS, .set_members = {.id = 6,
                                               .members = {.version = 5, .count = 1, .nodes = {2}},
                                               .replica_limit.count = 1,
                                               .replica_limit.node = 9}}},
        {"1e06060b0100", {CATALOG_SET_PAUSED, .set_paused = {.id = 6, .is_paused = true}}},
        {"1f040176070708080b0100",
         {CATALOG_STAGE_IMPORT, .import_part = {.node = 8,
                                                .offset = 7,
                                                .commands = BYTES("v"),
                                                .only_if_unseeded = true}}},
        {"20080800", {CATALOG_FINISH_IMPORT, .import_part = {.node = 8}}},
        {"2104017600", {CATALOG_SET_LOADED_DIGEST, .set_loaded_digest = {.digest = BYTES("v")}}},
        {"240b012a0c00",
         {CATALOG_RAISE_LEVEL, .raise_level = {.level = 12, .only_if_unset = true}}},
        {"0c01012f2501290e00",
         {CATALOG_DELETE_USER, .vhost = BYTES("/"), .expected_version = 14,
          .keeps_administrator = true}},
        {"0c260100", {CATALOG_DELETE_USER, .is_validated = true}},
    };
    for (size_t i = 0; i < ARRAY_LEN(samples); i++) {
        assert_encodes_as(&samples[i].command, samples[i].hex);
        assert_decodes_as(samples[i].hex, samples[i].hex);
    }
}

static void every_operation_has_a_layout(void **state) {
    (void)state;
    for (enum catalog_op op = 1; op < CATALOG_OP_END; op++) {
        struct buffer encoded = {0};
        command_encode(&encoded, COMMAND(.op = op));
        assert_int_equal(encoded.len, 2);
        buffer_free(&encoded);
    }
}

static void a_stored_field_that_its_operation_lacks_is_passed_over(void **state) {
    (void)state;
    /* KEEP_QUEUE with an id, TAG_ENABLED and an index, as nodes have logged it. */
    assert_decodes_as("2206060b01280b00", "220606280b00");
    /* DELETE_USER with a name, and a text that it has no place for. */
    assert_decodes_as("0c03016e0402767600", "0c03016e00");
}

static void an_unknown_operation_or_tag_is_newer_data_and_a_short_command_is_not(void **state) {
    (void)state;
    const struct {
        uint8_t bytes[4];
        bool is_unknown;
    } samples[] = {{{CATALOG_OP_END}, true},
                   {{CATALOG_DELETE_USER, TAG_END, 1}, true},
                   {{CATALOG_DELETE_USER, TAG_NAME, 9}, false},
                   {{0, TAG_ID, 1}, false}};
    for (size_t i = 0; i < ARRAY_LEN(samples); i++) {
        struct cursor in = cursor_over((struct bytes){samples[i].bytes, sizeof samples[i].bytes});
        struct catalog_command command;
        assert_false(command_decode(&in, &command));
        assert_int_equal(in.is_unknown, samples[i].is_unknown);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_field_keeps_its_tag),
        cmocka_unit_test(every_operation_has_a_layout),
        cmocka_unit_test(a_stored_field_that_its_operation_lacks_is_passed_over),
        cmocka_unit_test(an_unknown_operation_or_tag_is_newer_data_and_a_short_command_is_not),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
