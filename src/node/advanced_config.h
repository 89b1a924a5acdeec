/* advanced_config.h: RabbitMQ's advanced.config, in which sites keep their LDAP settings. */
#pragma once

#include "base/bytes.h"

struct config;

/* Sets the keys that the file's terms stand for, and complains of every other setting in it: one
 * could restrict logins or TLS. */
void advanced_config_read(struct config *config, const char *path, struct bytes text);
