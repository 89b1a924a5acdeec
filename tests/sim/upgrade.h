/* upgrade.h: clusters that mix two levels. In a run that has an upgrade, a node is of the older or
 * the newer release by chance at each start, until the operator upgrades them all and raises the
 * level amid the faults. Even then a node may go back, and must either prevent that or be refused.
 */
#pragma once

#include <stdbool.h>

struct run;
struct site;

struct upgrade_progress {
    bool has_begun, was_raise_ordered, is_ending;
};

void upgrade_choose_release(struct site *site); /* before each start */
bool upgrade_may_refuse(const struct site *site);

void upgrade_roll(struct run *run); /* restarts the nodes of the older release, one by one */
void upgrade_tend(struct run *run); /* checks the levels, and raises the cluster's when it can */
const char *upgrade_unfinished(struct run *run); /* for run_until_clear, after the faults */
