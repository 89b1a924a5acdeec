/* families.h: RabbitMQ's groups of metrics, by which /metrics/detailed is asked. */
#pragma once

#include "base/buffer.h"

typedef uint32_t family_set;

family_set family_named(struct bytes name); /* empty if there is none such */

/* Whether one of the families has the metric. If so, `name` is what it is called there. */
enum { METRIC_NAME_SIZE = 96 };
bool families_have(family_set families, struct bytes metric, char name[METRIC_NAME_SIZE]);

/* Appends, under those names, the lines of a scrape's text that belong to the families. */
void families_copy(struct buffer *out, family_set families, struct bytes text);
