"""The only three calls from the core to higher layers. `ccrcore/__init__.py` sets them, once."""

from _collections_abc import Callable

get_default_queue: Callable[[], object]
wrap_future: Callable[[object], object]  # another library's future, as a task
create_result_port: Callable[[object], object]  # a port that gets such a future's result
