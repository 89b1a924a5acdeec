#include "os/file.h"

#include <string.h>

int file_write(struct file *file, struct bytes data, uint64_t offset) {
    return file_write_parts(file, &data, 1, offset);
}

const char *file_error_text(int64_t failure) {
    return strerror((int)-failure);
}
