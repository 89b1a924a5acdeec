/* scanner.h: walks the records of one file, stepping over whatever is not one. It blocks. */
#pragma once

#include "store/format.h"

enum { SCANNER_WINDOW_BYTES = 32 * 1024 };

struct scanner {
    struct file *file; /* NULL if it is missing, which reads like an empty one */
    struct os *os;
    const char *directory;
    uint64_t file_number;
    uint64_t offset; /* where the next record is expected */
    uint64_t end;    /* no record reaches beyond it */
    int failure;     /* a negative errno; the walk has then ended early */
    uint64_t read_bytes;
    uint64_t
        reach_bytes; /* how much is read beyond a header; at first, all that the window holds */

    uint64_t window_offset;
    size_t window_len;
    uint8_t window[SCANNER_WINDOW_BYTES];
};

struct scanned_record {
    struct record record;
    uint64_t offset;
    bool follows_damage;  /* bytes before it had to be skipped */
    uint64_t shared_file; /* once its body is read: the number of the file that holds it; or 0 */
};

void scanner_open(struct scanner *s, struct os *os, const char *directory, struct file_id id,
                  uint64_t offset, uint64_t end);
void scanner_close(struct scanner *s);

/* Finds the next record whose header is intact; false if there is none. */
bool scanner_next(struct scanner *s, struct scanned_record *found);
/* Reads the body of the record just found into its entry, following a reference; false if it is not
 * intact. */
bool scanner_read_body(struct scanner *s, struct scanned_record *found);
/* As scanner_read_body, but only verifies what this file holds, and allocates nothing. */
bool scanner_check_body(struct scanner *s, const struct scanned_record *found);
