"""The operator table of docs/onnx.md. `python -m dynamic_fusion.onnx.table` prints it."""

import collections

from dynamic_fusion.onnx.registry import CONVERTERS, Converter


def operator_table() -> str:
    """Operators with the same entries share a row."""
    rows = collections.defaultdict(list)
    for name, forms in sorted(CONVERTERS.items()):
        rows[_entries(forms[-1])].append(name)
    lines = [f"| {', '.join(names)} | {' | '.join(entries)} |\n" for entries, names in rows.items()]
    return "".join(["| Operators | Known beforehand | Limits and values |\n|---|---|---|\n", *lines])


def _entries(converter: Converter) -> tuple[str, str]:
    known = ", ".join(f"`{parameter.name}`" for parameter in converter.known_inputs.values())
    # Every value of auto_pad is supported.
    choices = [
        f"`{name}`: {', '.join(map(str, values))}"
        for name, values in converter.choices.items()
        if name != "auto_pad"
    ]
    return known, "; ".join(filter(None, [converter.note, *choices]))


if __name__ == "__main__":
    print(operator_table(), end="")
