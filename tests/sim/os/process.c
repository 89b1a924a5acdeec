/* A simulated process gets no signals and has no descriptors. */
#include "os/process.h"

#include "sim/os/world.h"

struct watch *watch_descriptor(struct os *os, int fd, void (*ready)(void *ctx), void *ctx) {
    (void)os, (void)fd, (void)ready, (void)ctx;
    return NULL;
}

struct watch *watch_signal(struct os *os, int signal_number, void (*ready)(void *ctx), void *ctx) {
    (void)os, (void)signal_number, (void)ready, (void)ctx;
    return NULL;
}

void watch_close(struct watch **watch) {
    *watch = NULL;
}

uint64_t process_resident_bytes(struct os *os) {
    return os->host->conditions.resident_bytes;
}

uint64_t process_memory_limit_bytes(struct os *os) {
    return os->host->conditions.memory_limit_bytes;
}

struct memory_cap process_memory_cap(struct os *os) {
    (void)os;
    return (struct memory_cap){.limit_bytes = UINT64_MAX};
}

uint64_t process_cpu_ms(struct os *os) {
    (void)os;
    return 0;
}

void process_trim_memory(struct os *os) {
    (void)os;
}

struct descriptor_usage process_descriptors(struct os *os) {
    (void)os;
    return (struct descriptor_usage){.limit = 1024, .socket_limit = 768};
}

/* The least that a real one has, so that a few queues are enough to use them up. */
uint64_t process_file_limit(struct os *os) {
    (void)os;
    return 24;
}

uint64_t process_socket_limit(struct os *os) {
    return process_descriptors(os).socket_limit;
}

struct loop_lag process_loop_lag(struct os *os) {
    return (struct loop_lag){.turns = os->loop.turn};
}

unsigned process_processor_count(struct os *os) {
    (void)os;
    return 1;
}

int process_id(struct os *os) {
    return (int)os->host->number + 1;
}

void process_notify_supervisor(struct os *os, const char *state) {
    (void)os, (void)state;
}
