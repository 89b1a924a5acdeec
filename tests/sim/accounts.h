/* accounts.h: the figures that queues keep of their messages must add up, and agree with what the
 * clients did. */
#pragma once

struct run;

/* At any moment, on any leader: what entered, less what left in each way, is the depth. */
void accounts_check(struct run *run);
/* Once the queues have drained: restarts and new leaders have neither lost nor repeated a count. */
void accounts_audit(struct run *run);
