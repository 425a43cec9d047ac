"""Orders are queued while the service is down, then each is recorded and shipped exactly once.

One order has a transient failure and is retried. One always fails, and becomes a poison message.
"""

import logging
import sqlite3
import tempfile
from dataclasses import dataclass
from pathlib import Path

from ccrcore.durable import DurableQueue, RetryPolicy
from ccrcore.service import ServiceHost, current_operation, operation, service


@dataclass
class Order:
    number: int
    product: str
    count: int


@service(instancing="single")
class Shop:
    def __init__(self, shipments: DurableQueue[Order]) -> None:
        self.shipments = shipments

    @operation(one_way=True)
    def place_order(self, order: Order) -> None:
        message = current_operation().message
        # The send and the update commit with the call. If the call fails, both are discarded.
        message.send(self.shipments, order)
        message.on_commit(
            lambda db: db.execute(
                "UPDATE stock SET count = count - ? WHERE product = ?", (order.count, order.product)
            )
        )
        if order.number == 2 and message.attempt == 1:
            raise ConnectionError("the card check timed out")


def create_stock_table(db: sqlite3.Connection) -> None:
    db.execute("CREATE TABLE stock (product, count CONSTRAINT in_stock CHECK (count >= 0))")
    db.execute("INSERT INTO stock VALUES ('tea', 10), ('cups', 4)")


def main(path: Path) -> None:
    # The client, which could be another process. Order 1 is sent twice, to show deduplication.
    with DurableQueue(path, "orders") as orders:
        for order in [
            Order(1, "tea", 3),
            Order(1, "tea", 3),
            Order(2, "cups", 2),
            Order(3, "cups", 500),
            Order(4, "tea", 1),
        ]:
            orders.client(Shop, id=f"order-{order.number}").place_order(order)
        print(f"waiting: {orders.counts().ready}")

    retry = RetryPolicy(retries=2, cycles=0, backoff=0)  # no backoff, so messages stay in order
    with (
        DurableQueue(path, "orders", retry=retry) as orders,
        DurableQueue(path, "shipments", type=Order) as shipments,
    ):
        orders.transact(create_stock_table)
        with ServiceHost(Shop, factory=lambda: Shop(shipments)) as host:
            host.listen(orders)
            for _ in range(3):
                with shipments.receive(timeout=20) as message:
                    print(f"shipped: {message.body}")

        for letter in orders.letters("poison"):
            print(f"poison: {letter.id} after {letter.attempts} attempts, {letter.reason}")
        print("stock:", orders.transact(lambda db: dict(db.execute("SELECT * FROM stock"))))


if __name__ == "__main__":
    logging.getLogger("ccrcore").setLevel(logging.ERROR)  # each failed attempt logs a warning
    with tempfile.TemporaryDirectory() as directory:
        main(Path(directory) / "shop.db")
