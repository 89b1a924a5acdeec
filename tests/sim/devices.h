/* devices.h: two MQTT clients with stored sessions, which reconnect to any node. One publishes at
 * QoS 1 and 2, and the other must get every acknowledged message: at QoS 2 once, and in order. */
#pragma once

struct devices;
struct run;

enum { MQTT_PORT = 1883 };

/* The others take NULL for a run that has none. */
struct devices *devices_new(struct run *run);
void devices_wind_down(struct devices *devices);
const char *devices_unfinished(const struct devices *devices); /* or NULL */
void devices_quit(struct devices *devices);
