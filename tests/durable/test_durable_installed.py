"""`install()` does not expose a durable queue's internal waits to the caller's timeout scope."""

from support import run_script


def test_an_expired_scope_does_not_interrupt_a_send_that_waits_for_another_writer(tmp_path):
    assert run_script(f"""
        ccr.install()
        from ccrcore.durable import DurableQueue
        from support import BlockingCallable, ThreadCall, start_blocked_call

        def send_in_expired_scope():
            with ccr.timeout(0):
                queue.send("job")

        with DurableQueue({str(tmp_path / "queue.db")!r}, "jobs") as queue:
            with BlockingCallable() as blocker:
                transaction = ThreadCall(queue.transact, blocker)
                blocker.wait_for_callers()
                sending = start_blocked_call(send_in_expired_scope)
            transaction.result()
            sending.result()
            print(queue.counts().ready)
    """) == ["1"]
