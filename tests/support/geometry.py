"""The references' tuples as the library's Attributes."""

from dynamic_fusion import DimensionRoundingType, Padding2D, Size2D


def window_attributes(geometry):
    """Keywords for an operator, from those of its reference."""
    attributes = {}
    for name, value in geometry.items():
        if name == "ceil":
            attributes["dimension_rounding_type"] = DimensionRoundingType["CEIL" if value else "FLOOR"]
        elif name == "pad":
            attributes[name] = Padding2D(top=value[0], bottom=value[1], left=value[2], right=value[3])
        else:
            attributes[name] = Size2D(height=value[0], width=value[1]) if isinstance(value, tuple) else value
    return attributes
