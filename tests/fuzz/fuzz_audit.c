/* Any bytes as a file of the audit trail, and as the body of a record with a good checksum. Damage
 * never hides the record that follows it, and what is selected can be read again. */
#include "base/checksum.h"
#include "broker/audit/record.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct bytes input = {data, size};
    struct buffer file = {0}, found = {0};
    write_u16(&file, 0xffa1);
    write_u16(&file, (uint16_t)size);
    write_u32(&file, checksum(0, input));
    write_bytes(&file, input);
    audit_record_write(&file, &(struct audit_record){.time_ms = 1, .texts[AUDIT_NAME] = input});
    audit_records_select(&found, buffer_bytes(&file),
                         &(struct audit_query){.until_ms = UINT64_MAX, .limit = 2});
    struct bytes rest = buffer_bytes(&found);
    struct audit_record record;
    bool has_record = audit_record_next(&rest, &record);
    assert(has_record);
    audit_records_trim(&file, size);
    buffer_free(&file);
    buffer_free(&found);
    return 0;
}
