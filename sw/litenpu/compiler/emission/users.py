"""Which draft was the last to use each address of a memory, and so when a load may overwrite it."""

import bisect
from collections.abc import Iterator

LEAST_PART = 2048
"""Bytes that are worth a load of their own, if they can come earlier than the rest of their data."""


class Users:
    """Holds runs of addresses, each with its draft, which is -1 at first."""

    def __init__(self) -> None:
        self._starts, self._drafts = [0], [-1]

    def note(self, span: range, draft: int) -> None:
        if span:
            first, stop = bisect.bisect_left(self._starts, span.start), bisect.bisect(self._starts, span.stop)
            self._drafts[first:stop] = draft, self._drafts[stop - 1]
            self._starts[first:stop] = span.start, span.stop

    def last(self, span: range) -> int:
        return max(self._drafts[self._runs(span)], default=-1)

    def parts(self, span: range) -> Iterator[tuple[range, int]]:
        """Offsets into `span`, each with its last user. What is free last is cut off from the rest."""
        runs, latest = self._runs(span), self.last(span)
        drafts = self._drafts[runs]
        edges = [0, *(start - span.start for start in self._starts[runs][1:]), len(span)]
        late = [at for at, draft in enumerate(drafts) if draft == latest]
        begin = late[0] if edges[late[0]] >= LEAST_PART else 0
        end = late[-1] + 1 if len(span) - edges[late[-1] + 1] >= LEAST_PART else len(drafts)
        for low, high in (0, begin), (begin, end), (end, len(drafts)):
            if low < high:
                yield range(edges[low], edges[high]), max(drafts[low:high])

    def _runs(self, span: range) -> slice:
        return slice(bisect.bisect(self._starts, span.start) - 1, bisect.bisect_left(self._starts, span.stop))
