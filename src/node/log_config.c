#include "node/log_config.h"

#include "base/environment.h"
#include "base/memory.h"
#include "node/settings.h"

#include <ctype.h>

enum { MINUTE_S = 60, DAY_S = 24 * 3600, LONGEST_PERIOD_S = 62 * DAY_S };

/* If the text goes on with `letter`, takes that and a number from `least` to `most`. */
static bool take(const char **text, char letter, int least, int most, int *number) {
    if (**text != letter || !isdigit((unsigned char)(*text)[1]))
        return false;
    char *end;
    long found = strtol(*text + 1, &end, 10);
    if (found < least || found > most)
        return false;
    *number = (int)found;
    *text = end;
    return true;
}

bool log_schedule_parse(const char *text, struct log_schedule *out) {
    *out = (struct log_schedule){.is_set = *text != '\0', .weekday = -1, .day = -1};
    if (!out->is_set)
        return true;
    if (*text++ != '$' || *text == '\0')
        return false;
    bool is_daily = strcmp(text, "D") == 0;
    if (*text == 'H')
        out->hour = -1;
    if (text[0] == 'M' && toupper((unsigned char)text[1]) == 'L') {
        out->day = 0;
        text += 2;
    } else if (!take(&text, 'M', 1, 31, &out->day)) {
        take(&text, 'W', 0, 6, &out->weekday);
    }
    take(&text, 'D', 0, 23, &out->hour);
    take(&text, 'H', 0, 59, &out->minute);
    return is_daily || *text == '\0' || strcmp(text, "H") == 0;
}

static bool is_scheduled(const struct log_schedule *s, time_t moment) {
    struct tm at, tomorrow;
    localtime_r(&moment, &at);
    if (at.tm_min != s->minute || (s->hour >= 0 && at.tm_hour != s->hour) ||
        (s->weekday >= 0 && at.tm_wday != s->weekday))
        return false;
    if (s->day == 0)
        return localtime_r(&(time_t){moment + DAY_S}, &tomorrow)->tm_mday == 1;
    return s->day < 0 || at.tm_mday == s->day;
}

bool log_schedule_is_due(const struct log_schedule *schedule, time_t since, time_t now) {
    if (!schedule->is_set)
        return false;
    if (now - since > LONGEST_PERIOD_S)
        return true;
    for (time_t minute = since - since % MINUTE_S + MINUTE_S; minute <= now; minute += MINUTE_S)
        if (is_scheduled(schedule, minute))
            return true;
    return false;
}

char *log_config_path(const struct log_config *config, const char *node_name) {
    const char *name = config->file_name, *prefix = environment_get("SYS_PREFIX");
    if (name == NULL ? config->directory == NULL || !config->wants_file
                     : any_word_matches("false - -stderr /dev/stdout /dev/stderr", name, 0))
        return NULL;
    if (name == NULL)
        return memory_printf("%s/%s.log", config->directory, node_name);
    if (name[0] == '/')
        return memory_strdup(name);
    if (config->directory != NULL)
        return memory_printf("%s/%s", config->directory, name);
    return memory_printf("%s/var/log/rabbitmq/%s", prefix != NULL ? prefix : "", name);
}
