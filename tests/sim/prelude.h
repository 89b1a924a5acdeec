/* prelude.h: single faults, injected before the overlapping ones so that stricter checks apply: a
 * planned change of leader, a cut link and a crash. */
#pragma once

struct run;

void prelude_play(struct run *run);
