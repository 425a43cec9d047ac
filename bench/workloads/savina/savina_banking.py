"""A teller requests transfers. An account handles no other message until the payee replies.

The payee's index is always higher than the payer's, so no wait cycle can form.
"""

from bench.workloads.savina._actors import (
    ActorSystem,
    Ask,
    add_actor_implementations,
    create_workload,
)

ACCOUNT_COUNT = 100


def get_transfer(number: int) -> tuple[int, int, int]:
    """Return the payer, the payee and the amount of transfer `number`."""
    payer = number * 37 % (ACCOUNT_COUNT - 1)
    return payer, payer + 1 + number * 11 % (ACCOUNT_COUNT - 1 - payer), number % 100


def compute_expected(size: int) -> list[int]:
    balances = [0] * ACCOUNT_COUNT
    for payer, payee, amount in map(get_transfer, range(size)):
        balances[payer] -= amount
        balances[payee] += amount
    return balances


workload = create_workload("Banking, per transfer", 10_000, compute_expected)


@add_actor_implementations(workload, has_async_handlers=True)
async def run_actors(system: ActorSystem, size: int) -> list[int]:
    def create_account() -> Ask:
        balance = 0

        async def handle(request: tuple[Ask | None, int]) -> int:
            nonlocal balance
            payee, amount = request
            if payee is None:
                balance += amount
            else:
                balance -= amount
                await payee((None, amount))
            return balance

        return system.create_server(handle)

    accounts = [create_account() for _ in range(ACCOUNT_COUNT)]
    transfers = map(get_transfer, range(size))
    for reply in [accounts[payer]((accounts[payee], amount)) for payer, payee, amount in transfers]:
        await reply
    return [await ask((None, 0)) for ask in accounts]
