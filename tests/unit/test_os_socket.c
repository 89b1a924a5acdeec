/* Sockets on the real machine, over loopback. */
#include "unit/socket_fixture.h"

#include "os/process.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static void bytes_and_slices_arrive_in_order_and_then_drain(void **state) {
    struct pair *p = pair_connect(*state, NULL, NULL);
    check_a_large_mixed_transfer(p);
    assert_string_equal(socket_peer_address(p->server.socket).host, "127.0.0.1");
    assert_true(socket_peer_address(p->server.socket).is_loopback);
    assert_int_equal(socket_peer_address(p->server.socket).port,
                     socket_local_address(p->client.socket).port);
}

static void the_unused_rest_comes_again_however_long(void **state) {
    struct pair *p = pair_connect(*state, NULL, NULL);
    p->server.unit = 700 * 1000;
    struct buffer sent = pattern(3 * p->server.unit);
    socket_send(p->client.socket, buffer_bytes(&sent));
    RUN_UNTIL(p, p->server.received.len == sent.len);
    assert_memory_equal(p->server.received.data, sent.data, sent.len);
    buffer_free(&sent);
}

static void resuming_presents_the_rest_before_the_end(void **state) {
    struct pair *p = pair_connect(*state, NULL, NULL);
    p->server.pauses_after = 2;
    socket_send(p->client.socket, BYTES("abcdef"));
    socket_close(&p->client.socket, 5000);
    RUN_UNTIL(p, p->server.received.len == 2);
    run_turn(p);
    assert_false(p->server.is_closed);
    socket_resume(p->server.socket);
    RUN_UNTIL(p, p->server.is_closed);
    assert_true(bytes_is(buffer_bytes(&p->server.received), "abcdef"));
    assert_string_equal(p->server.reason, "");
}

static void a_paused_socket_notices_that_its_peer_has_gone(void **state) {
    struct pair *p = pair_connect(*state, NULL, NULL);
    socket_pause(p->server.socket);
    socket_send(p->client.socket, BYTES("unread"));
    socket_close(&p->client.socket, 10);
    RUN_UNTIL(p, p->server.is_closed);
    assert_int_equal(p->server.received.len, 0);
}

static void a_graceful_close_sends_the_whole_backlog(void **state) {
    struct pair *p = pair_connect(*state, NULL, NULL);
    struct buffer sent = pattern(8 * MIB);
    socket_send(p->client.socket, buffer_bytes(&sent));
    socket_send(p->server.socket, BYTES("never read, and no cause for a reset"));
    socket_close(&p->client.socket, 60000);
    RUN_UNTIL(p, p->server.is_closed);
    assert_true(bytes_equal(buffer_bytes(&p->server.received), buffer_bytes(&sent)));
    buffer_free(&sent);
}

static void a_graceful_close_gives_up_at_its_deadline(void **state) {
    struct pair *p = pair_connect(*state, NULL, NULL);
    socket_pause(p->server.socket);
    memset(buffer_extend(socket_output(p->client.socket), 32 * MIB), 0, 32 * MIB);
    socket_close(&p->client.socket, 20);
    RUN_UNTIL(p, process_descriptors(p->os).sockets == 1);
}

static void a_failure_to_connect_names_its_cause(void **state) {
    struct pair *p = *state;
    struct endpoint where = pair_listen(p, (struct endpoint){.host = "127.0.0.1"}, NULL);
    struct error err;
    assert_null(listener_open(p->os, where, NULL, NULL, NULL, &err));
    assert_non_null(strstr(err.text, "Address already in use"));
    listener_close(&p->listener);
    pair_dial(p, where, NULL);
    RUN_UNTIL(p, p->client.is_closed);
    assert_string_equal(p->client.reason, "Connection refused");
}

static void a_connection_can_be_given_up_while_its_name_is_looked_up(void **state) {
    struct pair *p = *state;
    struct endpoint where = pair_listen(p, (struct endpoint){.host = "localhost"}, NULL);
    pair_dial(p, where, NULL);
    socket_abort(&p->client.socket);
    pair_dial(p, where, NULL);
    socket_send(p->client.socket, BYTES("early"));
    RUN_UNTIL(p, p->server.received.len == 5);
    assert_int_equal(p->accepted, 1);
}

static void a_unix_socket_is_private_at_a_path_of_any_length(void **state) {
    struct pair *p = *state;
    char *directory = memory_printf("%s/%0200d", p->directory, 0);
    char *path = memory_printf("%s/control.sock", directory);
    assert_int_equal(mkdir(directory, 0700), 0);
    pair_dial(p, pair_listen(p, (struct endpoint){.path = path}, NULL), NULL);
    RUN_UNTIL(p, p->client.is_connected && p->accepted == 1);
    struct stat status;
    assert_int_equal(stat(path, &status), 0);
    assert_int_equal(status.st_mode & 0777, 0600);
    listener_close(&p->listener);
    assert_int_equal(rmdir(directory), 0);
    free(path);
    free(directory);
}

static int connect_plainly(int fd, struct endpoint where) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(where.port)};
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    assert_int_equal(connect(fd, (struct sockaddr *)&address, sizeof address), 0);
    return fd;
}

static void running_out_of_descriptors_refuses_only_new_connections(void **state) {
    struct pair *p = pair_connect(*state, NULL, NULL);
    int late = socket(AF_INET, SOCK_STREAM, 0);
    struct rlimit before;
    getrlimit(RLIMIT_NOFILE, &before);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){(rlim_t)late + 1, before.rlim_max});
    connect_plainly(late, (struct endpoint){.port = listener_address(p->listener).port});
    RUN_UNTIL(p, recv(late, &(char){0}, 1, MSG_DONTWAIT) == 0);
    socket_send(p->client.socket, BYTES("still here"));
    RUN_UNTIL(p, p->server.received.len == 10);
    setrlimit(RLIMIT_NOFILE, &before);
    close(late);
}

static unsigned unacknowledged_segments(int fd) {
    struct tcp_info info;
    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    return info.tcpi_unacked;
}

static void what_gets_no_reply_is_acknowledged_in_the_same_turn(void **state) {
    struct pair *p = *state;
    int fd = connect_plainly(socket(AF_INET, SOCK_STREAM, 0),
                             pair_listen(p, (struct endpoint){.host = "127.0.0.1"}, NULL));
    for (size_t round = 1; round <= 50; round++) { /* a dialogue makes TCP delay them */
        assert_int_equal(send(fd, "?", 1, 0), 1);
        RUN_UNTIL(p, p->server.received.len == round);
        assert_int_equal(unacknowledged_segments(fd), 0);
        socket_send(p->server.socket, BYTES("!"));
        RUN_UNTIL(p, recv(fd, &(char){0}, 1, MSG_DONTWAIT) == 1);
    }
    close(fd);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        PAIR_TEST(bytes_and_slices_arrive_in_order_and_then_drain),
        PAIR_TEST(the_unused_rest_comes_again_however_long),
        PAIR_TEST(resuming_presents_the_rest_before_the_end),
        PAIR_TEST(a_paused_socket_notices_that_its_peer_has_gone),
        PAIR_TEST(a_graceful_close_sends_the_whole_backlog),
        PAIR_TEST(a_graceful_close_gives_up_at_its_deadline),
        PAIR_TEST(a_failure_to_connect_names_its_cause),
        PAIR_TEST(a_connection_can_be_given_up_while_its_name_is_looked_up),
        PAIR_TEST(a_unix_socket_is_private_at_a_path_of_any_length),
        PAIR_TEST(running_out_of_descriptors_refuses_only_new_connections),
        PAIR_TEST(what_gets_no_reply_is_acknowledged_in_the_same_turn),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
