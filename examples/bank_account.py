"""A bank account as an actor: it owns its balance, and replies to `ask`.

Deposits and withdrawals are exclusive, and balance queries are concurrent. Handlers start in send
order, so a query sees every update that was posted before it.
"""

from typing import NamedTuple

import ccrcore as ccr


class Deposit(NamedTuple):
    amount: int


class Withdraw(NamedTuple):
    amount: int


class GetBalance:
    pass


class Overdrawn(Exception):
    pass


def open_account() -> ccr.PortSet:
    mailbox = ccr.PortSet(Deposit, Withdraw, GetBalance)
    balance = 0

    def deposit(request: Deposit) -> int:
        nonlocal balance
        balance += request.amount
        return balance

    def withdraw(request: Withdraw) -> int:
        nonlocal balance
        if request.amount > balance:
            raise Overdrawn(f"cannot take {request.amount} from {balance}")
        balance -= request.amount
        return balance

    ccr.activate(
        ccr.interleave(
            exclusive=[
                ccr.receive(mailbox[Deposit], deposit),
                ccr.receive(mailbox[Withdraw], withdraw),
            ],
            concurrent=[ccr.receive(mailbox[GetBalance], lambda _: balance)],
        )
    )
    return mailbox


async def try_withdraw(account: ccr.PortSet, amount: int) -> bool:
    try:
        await account.ask(Withdraw(amount))
    except Overdrawn:  # `ask` raises the handler's exception, and the account keeps running.
        return False
    return True


def main() -> None:
    with ccr.Dispatcher():
        account = open_account()
        account.post(Deposit(1000))
        print("balance:", account.ask(GetBalance()).result())

        tasks = [ccr.spawn(try_withdraw, account, 30) for _ in range(50)]
        results = [task.result() for task in tasks]
        print(f"paid: {results.count(True)}, refused: {results.count(False)}")
        print("balance:", account.ask(GetBalance()).result())


if __name__ == "__main__":
    main()
