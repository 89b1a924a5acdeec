#include "cmd/ctl/report.h"

#include "cmd/ctl/call.h"

static void print_items(const char *template, const json_t *items) {
    if (json_array_size(items) == 0)
        puts("(none)");
    for (size_t i = 0; i < json_array_size(items); i++)
        print_line(template, json_array_get(items, i));
}

void report_print(const struct paragraph *paragraphs, const json_t *object) {
    for (const struct paragraph *paragraph = paragraphs; paragraph->text != NULL; paragraph++) {
        if (paragraph->heading != NULL)
            printf("%s%s\n\n", paragraph > paragraphs ? "\n" : "", paragraph->heading);
        if (paragraph->each != NULL)
            print_items(paragraph->text, value_at(object, bytes_of(paragraph->each)));
        else
            print_line(paragraph->text, object);
    }
}
