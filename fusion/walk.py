"""Walking a DAG of any depth without recursion."""

from collections.abc import Callable, Generator, Hashable, Iterable, Iterator


def postorder[Key: Hashable](roots: Iterable[Key], children: Callable[[Key], Iterable[Key]]) -> Iterator[Key]:
    """Everything reachable from `roots`, once, children first."""
    seen: set[Key] = set()
    path: list[Key] = []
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


def evaluate[Key: Hashable, Result](
    root: Key, step: Callable[[Key], Generator[Key, Result, Result]], known: dict[Key, Result]
) -> Result:
    """A memoised recursion: `step` yields each key whose result it needs, and is sent that result."""
    stack = [] if root in known else [(root, step(root))]
    answer: Result | None = None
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
