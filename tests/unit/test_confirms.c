#include "base/memory.h"
#include "broker/confirms.h"
#include "unit/memory_log.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { PUBLISHES = 300 };

struct publish {
    uint32_t waiting;
    bool refused, answered;
};

/* Reads the answers as a client would. */
static void check_answers(struct confirms *confirms, struct publish *publishes, uint64_t count) {
    struct confirm confirm;
    while (confirms_next(confirms, &confirm)) {
        assert_false(publishes[confirm.number].answered);
        for (uint64_t n = confirm.multiple ? 1 : confirm.number; n <= confirm.number; n++) {
            if (!publishes[n].answered)
                assert_int_equal(confirm.stored, !publishes[n].refused);
            publishes[n].answered = true;
        }
    }
    for (uint64_t n = 1; n <= count; n++)
        assert_int_equal(publishes[n].answered, publishes[n].waiting == 0);
}

static void each_publish_is_answered_once_and_as_soon_as_its_queues_have_spoken(void **state) {
    (void)state;
    for (uint64_t seed = 1; seed <= 50; seed++) {
        uint64_t random = seed;
        struct publish publishes[PUBLISHES + 1] = {{0}};
        struct confirms confirms = {0};
        for (uint64_t count = 0; count < PUBLISHES || confirms.unanswered > 0;) {
            uint64_t n = 1 + random_below(&random, count + 1);
            if (count < PUBLISHES && random_below(&random, 20) == 0) {
                publishes[++count].waiting = (uint32_t)random_below(&random, 3);
                confirms_expect(&confirms, count, publishes[count].waiting);
            } else if (n <= count && publishes[n].waiting > 0) {
                bool stored = random_below(&random, 8) > 0;
                publishes[n].waiting--;
                publishes[n].refused |= !stored;
                confirms_note(&confirms, n, 1, stored);
            } else if (random_below(&random, 30) == 0) {
                check_answers(&confirms, publishes, count);
            }
        }
        confirms_free(&confirms);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_publish_is_answered_once_and_as_soon_as_its_queues_have_spoken),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
