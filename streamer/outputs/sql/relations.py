"""Foreign keys, and putting tables or rows in an order that satisfies them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple


class Reference(NamedTuple):
    """A foreign key. Its tables are as `Catalog.locate` names them."""

    child: str
    columns: tuple[str, ...]
    parent: str
    parent_columns: tuple[str, ...]
    is_hidden: bool = False  # The user cannot read all of the child's rows.
    waits: bool = False  # It is checked only at the commit, and changes nothing.


def parents_first(parents: Sequence[Sequence[int]]) -> Iterator[list[int]]:
    """Each node after its `parents`, and otherwise in order. Nodes on a cycle come as one group.

    This is Tarjan's algorithm, without recursion.
    """
    done, stack = len(parents) + 1, []
    lowest = [0] * len(parents)  # the first position on the stack that a node reaches, from 1
    for root in range(len(parents)):
        path = [] if lowest[root] else [(root, 0, iter(parents[root]))]
        while path:
            node, position, left = path[-1]
            if not position:
                stack.append(node)
                lowest[node] = position = len(stack)
                path[-1] = node, position, left
            if (unseen := next((own for own in left if not lowest[own]), None)) is not None:
                path.append((unseen, 0, iter(parents[unseen])))
                continue
            path.pop()
            lowest[node] = min([position, *(lowest[own] for own in parents[node])])
            if lowest[node] == position:
                group, stack[position - 1 :] = stack[position - 1 :], []
                for member in group:
                    lowest[member] = done
                yield sorted(group)


class Relations:
    """The foreign keys among some tables."""

    def __init__(self, tables: Iterable[str], references: Sequence[Reference]) -> None:
        names = list(tables)
        number = {name: at for at, name in enumerate(names)}
        self.references = [own for own in references if own.child in number and own.parent in number]
        parents: list[list[int]] = [[] for _ in names]
        for own in self.references:
            parents[number[own.child]].append(number[own.parent])
        related = {name for own in self.references for name in (own.child, own.parent)}
        self.ranks = {
            names[at]: rank
            for rank, group in enumerate(parents_first(parents), 1)
            for at in group
            if names[at] in related
        }

    def cycle(self, table: str) -> set[str]:
        """The tables that it both refers to and is referred to by, in any number of steps."""
        rank = self.ranks.get(table)
        return {
            own.child for own in self.references if self.ranks[own.child] == rank == self.ranks[own.parent]
        }

    def family(self, table: str) -> list[str]:
        """It and all that refer to it in any number of steps, children first."""
        found = {table}
        while more := {own.child for own in self.references if own.parent in found} - found:
            found |= more
        return sorted(found, key=lambda name: (-self.ranks.get(name, 0), name))
