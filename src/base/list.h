/* list.h: an intrusive doubly linked list. Zeroed lists and nodes are empty and unlinked.
 *
 *     for (struct list_node *n = list_first(&all); n != NULL; n = list_next(&all, n))
 *         visit(container_of(n, struct thing, in_all));
 */
#pragma once

#include "base/memory.h"

#include <assert.h>
#include <stdbool.h>

struct list_node {
    struct list_node *previous, *next;
};

struct list {
    struct list_node ends; /* the nodes point at this, so a list in use must not move */
};

static inline bool list_is_linked(const struct list_node *node) {
    return node->next != NULL;
}

static inline struct list_node *list_next(const struct list *list, const struct list_node *node) {
    return node->next == &list->ends ? NULL : node->next;
}

static inline struct list_node *list_previous(const struct list *list,
                                              const struct list_node *node) {
    return node->previous == &list->ends ? NULL : node->previous;
}

static inline struct list_node *list_first(const struct list *list) {
    return list_next(list, &list->ends);
}

static inline struct list_node *list_last(const struct list *list) {
    return list_previous(list, &list->ends);
}

static inline bool list_is_empty(const struct list *list) {
    return list_first(list) == NULL;
}

static inline void list_insert_before(struct list_node *place, struct list_node *node) {
    assert(!list_is_linked(node));
    *node = (struct list_node){place->previous, place};
    place->previous->next = node;
    place->previous = node;
}

static inline void list_push_back(struct list *list, struct list_node *node) {
    if (!list_is_linked(&list->ends))
        list->ends = (struct list_node){&list->ends, &list->ends};
    list_insert_before(&list->ends, node);
}

static inline void list_push_front(struct list *list, struct list_node *node) {
    if (list_is_empty(list))
        list_push_back(list, node);
    else
        list_insert_before(list->ends.next, node);
}

static inline void list_remove(struct list_node *node) { /* harmless if it is in no list */
    if (!list_is_linked(node))
        return;
    node->previous->next = node->next;
    node->next->previous = node->previous;
    *node = (struct list_node){0};
}

static inline struct list_node *list_pop_front(struct list *list) { /* NULL if empty */
    struct list_node *first = list_first(list);
    if (first != NULL)
        list_remove(first);
    return first;
}
