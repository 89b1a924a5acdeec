/* streamers.h: two clients of the stream protocol. Both publish message n with publishing id n
 * under one name, and after each reconnection repeat some. So the stream must hold 1, 2, 3 and so
 * on, once each. They read it as a group of single active consumers, and store how far they have
 * come. */
#pragma once

struct run;
struct streamers;

enum { STREAM_PORT = 5552 };

struct streamers *streamers_new(struct run *run);

/* Each is harmless on NULL. */
void streamers_wind_down(struct streamers *streamers);
void streamers_start_audit(struct streamers *streamers); /* reads it all again */
const char *streamers_unfinished(const struct streamers *streamers);
