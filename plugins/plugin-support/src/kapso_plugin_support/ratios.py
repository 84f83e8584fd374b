"""Words for a gain that is too large for a percentage to convey."""

_LARGE = 2.0


def times(before: float | None, after: float | None, is_speed: bool) -> str:
    """Such as `20 times as fast`, for a score that got better. Empty unless it is that far."""
    if before is None or after is None or min(before, after) <= 0:
        return ""
    if not _LARGE <= (ratio := max(before, after) / min(before, after)) < 1e9:
        return ""
    figure = f"{float(f'{ratio:.3g}'):,.0f}" if ratio >= 10 else f"{ratio:.2g}"
    return f"{figure} times {'as fast' if is_speed else 'as high' if after > before else 'lower'}"
