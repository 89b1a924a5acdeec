/* tellers.h: the clients of a queue with an ordering header and a deduplication window. One
 * publishes each key's messages 1, 2, 3 and so on, and repeats whatever was not confirmed and some
 * that was. The others consume. Each message must enter once, and be delivered only when the one
 * before it has been acknowledged. */
#pragma once

struct run;
struct tellers;

#define TELLERS_QUEUE "accounts"

struct tellers *tellers_new(struct run *run);

/* Each is harmless on NULL. */
void tellers_wind_down(struct tellers *tellers);
void tellers_start_audit(struct tellers *tellers); /* repeats the last message of each key */
const char *tellers_unfinished(const struct tellers *tellers);
