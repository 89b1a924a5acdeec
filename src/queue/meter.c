#include "queue/meter.h"

#include "base/numbers.h"

void meter_start_period(struct meter *meter, uint64_t now_ms) {
    uint64_t period = now_ms / METER_PERIOD_MS;
    /* Until its second period, all of a meter's samples would be zero. */
    if (meter->period_ends_ms != 0) {
        if (meter->samples == NULL)
            meter->samples = memory_zalloc(METER_SAMPLES * sizeof *meter->samples);
        uint64_t first = max_u64(meter->period_ends_ms / METER_PERIOD_MS,
                                 subtract_saturating(period, METER_SAMPLES));
        for (uint64_t p = first; p <= period; p++)
            memcpy(meter->samples[p % METER_SAMPLES], meter->counts, sizeof meter->counts);
    }
    meter->period_ends_ms = (period + 1) * METER_PERIOD_MS;
}

void meter_free(struct meter *meter) {
    free(meter->samples);
    meter->samples = NULL;
}

uint64_t meter_sample(const struct meter *meter, const struct loop *loop, enum counter counter,
                      unsigned age) {
    assert(age < METER_SAMPLES);
    uint64_t now = loop->now_ms / METER_PERIOD_MS;
    if (age > now)
        return 0;
    if ((now - age) * METER_PERIOD_MS >= meter->period_ends_ms)
        return meter->counts[counter];
    return meter->samples == NULL ? 0 : meter->samples[(now - age) % METER_SAMPLES][counter];
}

double meter_rate(const struct meter *meter, const struct loop *loop, enum counter counter) {
    uint64_t added = meter->counts[counter] - meter_sample(meter, loop, counter, 1);
    uint64_t elapsed_ms = METER_PERIOD_MS + loop->now_ms % METER_PERIOD_MS;
    return (double)added * 1000 / (double)elapsed_ms;
}

void meter_clear_levels(struct meter *meter, const struct loop *loop) {
    for (enum counter level = LEVEL_READY; level < COUNTER_KINDS; level++)
        if (meter->counts[level] != 0)
            meter_add(meter, loop, level, -meter->counts[level]);
}

static void add_to_past(struct meter *meter, const struct loop *loop, enum counter level,
                        unsigned age, uint64_t amount) {
    meter_add(meter, loop, level, 0); /* which brings the samples up to date, the parents' too */
    for (; meter != NULL; meter = meter->parent) {
        if (meter->samples == NULL)
            meter->samples = memory_zalloc(METER_SAMPLES * sizeof *meter->samples);
        meter->samples[(loop->now_ms / METER_PERIOD_MS - age) % METER_SAMPLES][level] += amount;
    }
}

void meter_keep_past_levels(struct meter *heir, const struct meter *meter,
                            const struct loop *loop) {
    for (enum counter level = LEVEL_READY; level < COUNTER_KINDS; level++) {
        for (unsigned age = 0; age < METER_SAMPLES; age++) {
            uint64_t sample = meter_sample(meter, loop, level, age);
            if (sample != 0)
                add_to_past(heir, loop, level, age, sample);
        }
    }
}
