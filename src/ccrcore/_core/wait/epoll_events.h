/* Checks an event loop's selector without consuming events or releasing the GIL. */
#ifndef CCR_EPOLL_EVENTS_H
#define CCR_EPOLL_EVENTS_H

#include <stdbool.h>

#ifdef __linux__
#include <sys/epoll.h>
#endif

/* Returns false only if no descriptor other than `ignored_fd` is ready. The selector's
 * registrations are level-triggered, so its own poll still reports each event. */
static inline bool ccr_may_have_io_events(int epoll_fd, int ignored_fd) {
#ifdef __linux__
    struct epoll_event events[2];
    int count = epoll_fd < 0 ? -1 : epoll_wait(epoll_fd, events, 2, 0);
    return count != 0 && (count != 1 || events[0].data.fd != ignored_fd);
#else
    (void)epoll_fd, (void)ignored_fd;
    return true;
#endif
}

#endif
