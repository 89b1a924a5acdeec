/* balance.h: which leaders should move, so that every node leads about as many queues. */
#pragma once

#include "broker/broker.h"
#include "cluster/repair/survey.h"

/* Sets the `successor` of those of the survey's subjects whose leader should move. */
void plan_rebalance(const struct broker_options *node, const struct survey *survey,
                    struct survey_subject *subjects, size_t subject_count);
