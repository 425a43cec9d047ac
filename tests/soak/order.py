"""Checks that each poster's items reach each reader of a port in FIFO order."""

import collections


class RelayBuffer(collections.deque):
    """The items that one reader has taken and not yet posted, in FIFO order.

    `forwarded` lists the items that it has posted. A reader with filters preserves order only among
    items with equal `item % class_count`.
    """

    def __init__(self, get_output_port, class_count=1):
        self.get_output_port, self.class_count, self.forwarded = get_output_port, class_count, []

    def mark_forwarded(self):
        self.forwarded.append(self.popleft())


def check_order(posters, readers):
    """Returns the number of items compared. Concurrent handlers record none of their items."""
    posts = {
        item: (poster_index, poster.get_output_port(item), post_index)
        for poster_index, poster in enumerate(posters)
        for post_index, item in enumerate(poster.forwarded)
    }
    compared_count = 0
    for reader in readers:
        latest_indexes = {}
        for item in filter(posts.__contains__, reader.forwarded):
            poster_index, port, post_index = posts[item]
            stream = poster_index, port, item % reader.class_count
            previous_index = latest_indexes.get(stream, -1)
            assert previous_index < post_index, (
                f"item {posters[poster_index].forwarded[previous_index]} arrived before item {item}"
            )
            latest_indexes[stream] = post_index
            compared_count += 1
    return compared_count
