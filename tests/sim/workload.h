/* workload.h: all the clients of a run, and the stages that they go through. The functions that
 * return text say what a stage still waits for, or NULL. */
#pragma once

#include <stdbool.h>

struct run;
struct workload;

struct workload *workload_new(struct run *run); /* starts to declare the plan's queues */
const char *workload_undeclared(struct run *run);

void workload_start(struct workload *workload);
void workload_tend(struct workload *workload);  /* between steps; harmless if it is NULL */
void workload_burst(struct workload *workload); /* has every publisher publish now */
void workload_set_idle(struct workload *workload, bool is_idle);
void workload_drop_a_client(struct workload *workload);

/* Each publisher sends its last message, and the consumers stop delaying their acks. */
void workload_wind_down(struct workload *workload);
const char *workload_unconfirmed(struct run *run);

/* Consumes from each queue anew, and reads each stream from its start on every node. */
void workload_start_audit(struct workload *workload);
const char *workload_unaudited(struct run *run);
