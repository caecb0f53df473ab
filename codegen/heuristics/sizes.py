"""Rounding sizes to what schedules can use."""


def power_of_two_below(limit: int) -> int:
    """The greatest power of two up to `limit`, and at least 1."""
    return 1 << max(0, limit.bit_length() - 1)


def power_of_two_above(least: int) -> int:
    return 1 << max(0, least - 1).bit_length()


def adjust_vec_size(size: int, extent: int) -> int:
    """Arm Compute Library's rule for shrinking a vector to fit `extent`."""
    if extent == 3 and size >= 3:
        return 3
    while size > extent:
        size //= 2
    return size
