"""Services that several tests of the service host and the boss share."""

from ccrcore.service import operation, service

# The start of a child program. It is source text, so that the child does not import `support`.
ECHO_SOURCE = """
        from ccrcore.service import ServiceHost, operation, service
        from ccrcore.workers import Boss, Worker

        @service
        class Echo(Worker):
            @operation
            def handle(self, job):
                return job
"""


@service
class Runner:
    @operation
    def run(self, function, *args):
        return function(*args)

    @operation
    async def run_async(self, function, *args):
        return await function(*args)
