"""Receive a backlog on RabbitMQ, and record each id on disk before acknowledging it."""

from functools import partial

from bench.workloads.durable._broker import consume_with_pika, create_workload, receive_singly

workload = create_workload("RabbitMQ, receive with a store", 5000)
workload.add_implementation("ccrcore")(partial(receive_singly, has_store=True))
workload.add_implementation("threading", library="pika")(partial(consume_with_pika, has_inbox=True))
