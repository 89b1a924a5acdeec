/* coneyctl: RabbitMQ's command-line tools, as a client of the management API. */
#include "base/data_dir.h"
#include "base/environment.h"
#include "base/printable.h"
#include "cmd/ctl/arguments.h"
#include "cmd/ctl/help.h"

#include <errno.h>
#include <locale.h>
#include <unistd.h>

static void print_failure(const struct call *call) {
    struct buffer text = {0};
    if (call_formats(call, "json")) {
        json_t *result = json_pack("{ssss}", "result", "error", "message", call->failure.text);
        value_write_json(&text, result);
        json_decref(result);
    } else {
        write_bytes(&text, BYTES("Error: "));
        write_printable(&text, bytes_of(call->failure.text));
    }
    fprintf(stderr, "%.*s\n", BYTES_ARG(buffer_bytes(&text)));
    buffer_free(&text);
}

static void print_usage(const struct call *call) {
    struct buffer usage = {0};
    help_write_usage(&usage, call->command);
    fprintf(stderr, "Usage: %s %s\n", call->program, (const char *)usage.data);
    buffer_free(&usage);
}

static int run(struct call *call, int argc, char **argv) {
    if (!arguments_parse(call, argc, argv)) {
        print_failure(call);
        if (call->command != NULL)
            print_usage(call);
        return call->status;
    }
    if (call->command == NULL) {
        help_print_commands(stderr, call->program);
        return EX_USAGE;
    }
    bool succeeded = call_run(call);
    if ((fflush(stdout) != 0 || ferror(stdout)) && succeeded)
        succeeded = call_fail(call, EX_IOERR, "cannot write the output: %s", strerror(errno));
    if (succeeded)
        return EX_OK;
    print_failure(call);
    return call->status;
}

int main(int argc, char **argv) {
    setlocale(LC_CTYPE, "C.UTF-8"); /* for the width of names in aligned tables */
    /* The package's broker reads no file of RabbitMQ's, which may be running beside it. */
    struct error reported_by_broker;
    environment_load_file(access(DATA_DIR_OF_PACKAGE "/coney.sock", F_OK) != 0,
                          &reported_by_broker);
    struct call call;
    call_init(&call, program_invocation_short_name);
    int status = run(&call, argc, argv);
    call_free(&call);
    return status;
}
