from typing import final

from .native_task import Binding

@final
class Handler:
    def __init__(self, binding: Binding) -> None: ...
    def __call__(self, word: int) -> None: ...
