#include "store/verify.h"

#include "base/numbers.h"
#include "os/file.h"
#include "store/scanner.h"

static bool holds_every_record(struct scanner *scanner, uint64_t last) {
    for (struct scanned_record found; scanner_next(scanner, &found) && !found.follows_damage;) {
        uint64_t index = found.record.entry.entry.index;
        if (index <= last && !scanner_check_body(scanner, &found))
            return false;
        if (index >= last)
            return true;
    }
    return false;
}

static struct verdict read_through(struct os *os, const char *directory, struct file_id id,
                                   struct file_end end) {
    struct scanner scanner;
    scanner_open(&scanner, os, directory, id, 0, end.bytes);
    bool is_intact = holds_every_record(&scanner, end.last) && scanner.end == end.bytes;
    scanner_close(&scanner);
    return (struct verdict){scanner.failure, is_intact, .read_bytes = scanner.read_bytes};
}

/* In place and no further than `bytes`, since a commit may be writing beyond them. */
static int copy_from_twin(struct os *os, const char *directory, struct file_id to, uint64_t bytes) {
    struct buffer content = {0};
    struct file *file = NULL;
    int result = file_load(os, path_of_file(directory, file_twin(to)).text, SIZE_MAX, &content);
    if (result == 0)
        result = file_open(os, path_of_file(directory, to).text, FILE_WRITE | FILE_CREATE, &file);
    if (result == 0)
        result = file_write(file, (struct bytes){content.data, min_u64(content.len, bytes)}, 0);
    if (result == 0)
        result = file_sync(file);
    if (result == 0)
        result = directory_sync(os, path_of_logs(directory).text);
    file_close(&file);
    buffer_free(&content);
    return result;
}

struct verdict file_verify(struct os *os, const char *directory, struct file_id id,
                           struct file_end end) {
    struct verdict verdict = read_through(os, directory, id, end);
    if (!file_has_twin(id))
        return verdict;
    struct verdict twin = read_through(os, directory, file_twin(id), end);
    verdict.read_bytes += twin.read_bytes;
    if (verdict.is_intact == twin.is_intact) {
        verdict.failure = verdict.failure != 0 ? verdict.failure : twin.failure;
        return verdict;
    }
    verdict.mended = twin.is_intact ? id : file_twin(id);
    verdict.failure = copy_from_twin(os, directory, verdict.mended, end.bytes);
    verdict.is_intact = true;
    return verdict;
}
