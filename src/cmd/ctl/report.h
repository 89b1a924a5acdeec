/* report.h: prints a JSON object as paragraphs under headings, as `status` does. */
#pragma once

#include "cmd/ctl/value.h"

struct paragraph {
    const char *heading; /* may be NULL */
    const char *each;    /* the path of a list, whose items each fill `text`; NULL for the object */
    const char *text;    /* a template */
};

/* The paragraphs end with one that has no text. */
void report_print(const struct paragraph *paragraphs, const json_t *object);

#define LISTENER_TEXT                                                                              \
    "Interface: <interface>, port: <port>, protocol: <protocol>, purpose: <purpose>"
#define ALARM_TEXT "<resource> alarm on node <node>"
