"""Formats measurements and ratios."""


def format_measurement(measurement: float | None) -> str:
    if measurement is None:
        return ""
    return f"{measurement:.0f}" if measurement >= 20 else f"{measurement:.2f}"


def format_ratio(ratio: float) -> str:
    """Format `ratio`, with two decimals below 2 so that values near 1 are distinguishable."""
    return f"{ratio:.{2 if ratio < 2 else 1 if ratio < 20 else 0}f}x"
