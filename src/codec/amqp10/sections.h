/* sections.h: where the sections of an AMQP 1.0 message lie.
 *
 * A message is handled in two parts, which give its encoding when joined. If its body is one data
 * section and it has no footer, the **body** is that section's contents and the **head** is all
 * before them. Otherwise the body is the encoded body sections and the footer. */
#pragma once

#include "codec/amqp10/composite.h"

/* The fields of the properties section, in order. */
enum amqp10_property {
    AMQP10_MESSAGE_ID,
    AMQP10_USER_ID,
    AMQP10_TO,
    AMQP10_SUBJECT,
    AMQP10_REPLY_TO,
    AMQP10_CORRELATION_ID,
    AMQP10_CONTENT_TYPE,
    AMQP10_CONTENT_ENCODING,
    AMQP10_ABSOLUTE_EXPIRY_TIME,
    AMQP10_CREATION_TIME,
    AMQP10_GROUP_ID,
    AMQP10_GROUP_SEQUENCE,
    AMQP10_REPLY_TO_GROUP_ID,
    AMQP10_PROPERTY_COUNT
};

/* A section that is not there is empty. Delivery annotations are passed over. */
struct amqp10_sections {
    bool has_header;
    struct amqp10_header header;
    struct bytes annotations, properties, application_properties; /* each an encoded section */
    struct bytes bare;  /* the head from the bare message on */
    bool body_is_plain; /* the contents of one data section */
};

/* Checks a whole message and parts it. Returns NULL, or the fault for an error. */
const char *amqp10_split(struct bytes encoded, struct bytes *head, struct bytes *body,
                         struct amqp10_sections *out);
/* Finds the sections of a head again. It is safe on any bytes. */
void amqp10_scan(struct bytes head, struct amqp10_sections *out);

struct amqp10_value amqp10_property(const struct amqp10_sections *sections,
                                    enum amqp10_property property);

void amqp10_put_header(struct buffer *out, const struct amqp10_header *header); /* all its fields */
/* Ends a head for a plain body of that size. */
void amqp10_put_data_prefix(struct buffer *out, size_t size);
/* Whether the bytes are valid body sections, and perhaps a footer. */
bool amqp10_is_encoded_body(struct bytes body);
