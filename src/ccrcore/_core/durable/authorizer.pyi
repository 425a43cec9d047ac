class Authorizer:
    is_enforcing: bool
    def __init__(self, actions: frozenset[int], pragmas: frozenset[str]) -> None: ...
    def __call__(
        self,
        action: int,
        name: str | None,
        value: str | None,
        database: str | None,
        trigger: str | None,
        /,
    ) -> int: ...
