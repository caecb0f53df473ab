"""Walking a DAG of any depth without recursion."""

from collections.abc import Callable, Generator, Hashable, Iterable, Iterator
from typing import TypeVar

_Key = TypeVar("_Key", bound=Hashable)
_Result = TypeVar("_Result")


def postorder(roots: Iterable[_Key], children: Callable[[_Key], Iterable[_Key]]) -> Iterator[_Key]:
    """Everything reachable from `roots`, once, children first."""
    seen: set[_Key] = set()
    path: list[_Key] = []
    pending = [iter(roots)]
    while pending:
        for item in pending[-1]:
            if item not in seen:
                seen.add(item)
                path.append(item)
                pending.append(iter(children(item)))
                break
        else:
            pending.pop()
            if path:
                yield path.pop()


def evaluate(
    root: _Key, step: Callable[[_Key], Generator[_Key, _Result, _Result]], known: dict[_Key, _Result]
) -> _Result:
    """A memoised recursion: `step` yields each key whose result it needs, and is sent that result."""
    stack = [] if root in known else [(root, step(root))]
    answer: _Result | None = None
    while stack:
        key, running = stack[-1]
        try:
            needed = next(running) if answer is None else running.send(answer)
        except StopIteration as finished:
            answer = known[key] = finished.value
            stack.pop()
        else:
            answer = known.get(needed)
            if answer is None:
                stack.append((needed, step(needed)))
    return known[root]
