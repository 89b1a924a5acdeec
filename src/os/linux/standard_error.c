/* Writes the log to standard error without ever waiting for its reader. O_NONBLOCK would also
 * change the descriptor for every process that shares it, so a thread does the waiting. */
#include "base/buffer.h"
#include "os/linux/machine.h"

#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_WAITING_BYTES = 256 * 1024, LAST_LINES_TIMEOUT_S = 1 };

struct log_writer {
    struct logger *logger;
    pthread_t thread;
    pthread_mutex_t lock; /* of all that follows */
    pthread_cond_t has_work;
    struct buffer waiting;
    bool is_stopping;
};

static void write_all(void *context, struct bytes text) {
    (void)context;
    while (text.len > 0) {
        ssize_t taken = write(STDERR_FILENO, text.data, text.len);
        if (taken >= 0)
            text = bytes_skip(text, (size_t)taken);
        else if (errno == EAGAIN)
            poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, -1);
        else if (errno != EINTR)
            return;
    }
}

static void *write_lines(void *argument) {
    struct log_writer *writer = argument;
    pthread_setname_np(pthread_self(), "log");
    for (bool is_last = false; !is_last;) {
        pthread_mutex_lock(&writer->lock);
        while (writer->waiting.len == 0 && !writer->is_stopping)
            pthread_cond_wait(&writer->has_work, &writer->lock);
        struct buffer lines = writer->waiting;
        writer->waiting = (struct buffer){0};
        is_last = writer->is_stopping;
        pthread_mutex_unlock(&writer->lock);
        write_all(NULL, buffer_bytes(&lines));
        buffer_free(&lines);
    }
    return NULL;
}

static void hand_over(void *context, struct bytes line) {
    struct log_writer *writer = context;
    pthread_mutex_lock(&writer->lock);
    if (writer->waiting.len < MOST_WAITING_BYTES)
        write_bytes(&writer->waiting, line);
    else
        writer->logger->dropped_lines++;
    pthread_mutex_unlock(&writer->lock);
    pthread_cond_signal(&writer->has_work);
}

void os_log_to_standard_error(struct os *os) {
    struct logger *logger = &os->loop.logger;
    struct stat status;
    logger->write = write_all;
    if (fstat(STDERR_FILENO, &status) == 0 && S_ISREG(status.st_mode))
        return; /* a file has no reader to wait for */
    struct log_writer *writer = memory_alloc(sizeof *writer);
    *writer = (struct log_writer){
        .logger = logger, .lock = PTHREAD_MUTEX_INITIALIZER, .has_work = PTHREAD_COND_INITIALIZER};
    thread_require(os, thread_start(&writer->thread, write_lines, writer));
    os->log_writer = writer;
    logger->write = hand_over;
    logger->context = writer;
}

void standard_error_finish(struct os *os) {
    struct log_writer *writer = os->log_writer;
    if (writer == NULL)
        return;
    os->log_writer = NULL;
    os->loop.logger.write = NULL;
    pthread_mutex_lock(&writer->lock);
    writer->is_stopping = true;
    pthread_mutex_unlock(&writer->lock);
    pthread_cond_signal(&writer->has_work);

    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += LAST_LINES_TIMEOUT_S;
    if (pthread_timedjoin_np(writer->thread, NULL, &deadline) == 0)
        free(writer);
    else
        pthread_detach(writer->thread); /* it still uses `writer` */
}
