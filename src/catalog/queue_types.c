#include "catalog/queue_types.h"

const struct queue_traits queue_type_traits[] = {
    [QUEUE_CLASSIC] = {"classic", .hands_out = true, .may_skip_sync = true, .shares_prefetch = true,
                       .deletes_conditionally = true, .dead_letters_refused = true},
    [QUEUE_QUORUM] = {"quorum", .is_replicated = true, .hands_out = true, .locks_gets_out = true,
                      .times_consumers_out = true, .default_priority = 4,
                      .default_max_priority = 31, .default_delivery_limit = 20},
    [QUEUE_STREAM] = {"stream", .is_replicated = true, .is_log = true, .may_skip_sync = true,
                      .deletes_conditionally = true},
    [QUEUE_DELAY] = {"delay", .is_replicated = true, .is_hidden = true,
                     .deletes_conditionally = true},
    [QUEUE_KV] = {"kv", .is_replicated = true, .is_hidden = true, .is_everywhere = true},
};
