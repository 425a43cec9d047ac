from collections.abc import Callable

def define_method(
    cls: type,
    name: str,
    standard_class: type,
    signature: Callable[..., object] | None = None,
    *,
    defers_to_patch: bool = True,
) -> None: ...
