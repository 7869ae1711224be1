/* A doubly linked list whose links lie inside its members. */
#pragma once

#include <stddef.h>

typedef struct Link {
    struct Link *previous, *next;
} Link;

typedef struct List {
    Link *first, *last;
} List;

#define OWNER(link, type, field) ((type *)((char *)(link) - offsetof(type, field)))

/* At the front, if `previous` is NULL. */
static inline void list_insert(List *list, Link *previous, Link *link) {
    *link = (Link){previous, previous ? previous->next : list->first};
    *(link->next ? &link->next->previous : &list->last) = link;
    *(previous ? &previous->next : &list->first) = link;
}

static inline void list_append(List *list, Link *link) { list_insert(list, list->last, link); }

static inline void list_remove(List *list, Link *link) {
    *(link->previous ? &link->previous->next : &list->first) = link->next;
    *(link->next ? &link->next->previous : &list->last) = link->previous;
}
