/* prelude.h: mishaps that come one at a time, before the faults, so that more can be demanded of
 * the cluster than when they overlap: a planned change of leader, a cut link and a crash. */
#pragma once

struct run;

void prelude_play(struct run *run);
