# A worker's search of string panels. docs/bounds.md derives the bounds.
#
# Queries of one length go together, outwards from the panels of that length.
cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t
from libc.string cimport memset
from libcpp.algorithm cimport lower_bound, sort
from libcpp.utility cimport pair

from nearwise._kernels.simd cimport LANES32, and_not, pinned, words

ctypedef pair[Py_ssize_t, Py_ssize_t] Sized  # a query's length and slot

cdef enum:
    LONGEST_QUERY = 2 * LONGEST_PACKED
    SHORT_QUERY = 16  # up to here, one more letter can make the filter pay
    WINKLER_LETTERS = 4
    SLOW_CELLS = 4096  # with longer strings, a panel's scores may outlast a wave
    SCORE_COST = 6  # in pairs of a tile
    FEW_PANELS = 4 * SCORE_COST  # with fewer, scoring one in vain costs much of a search on tiles

cdef double WINKLER_BONUS = 0.4  # of the distance, for that many equal first letters


cdef struct Meeting:
    # A query of `length` letters, and the rows of one panel from place `start` to `stop`.
    Py_ssize_t slot, length, panel, start, stop, shortest, longest
    double bonus  # the share of a Jaro distance that equal first letters may take off


@cython.final
@cython.internal
cdef class StringSearcher(Searcher):
    cdef StringPanels panels
    cdef StringPairs strings
    cdef Scorer scorer
    cdef Sized* by_length
    cdef Py_ssize_t first, last, current  # the queries of the length in hand, and the next of them
    cdef Py_ssize_t home  # the panel to start from; `turn` counts outwards
    cdef words* unused
    cdef words* matched  # for each query letter, and then zeros
    cdef uint32_t* letter_list  # of those, for `count_shared`
    cdef Py_ssize_t* needs  # each query's latest least number of matches
    cdef Py_ssize_t spent  # on scores, beyond what tiles would have cost for the queries in hand
    cdef Py_ssize_t least_tried  # shorter queries go to tiles, as some like them had to
    cdef bint interrupted
    cdef uint8_t scored[STRING_ROWS]  # in a meeting of long strings, which may be resumed

    @staticmethod
    cdef StringSearcher create(StringPanels panels, StringMeasure measure, Py_ssize_t slots):
        cdef StringSearcher self = StringSearcher.__new__(StringSearcher)
        self.panels = panels
        self.pairs = self.strings = measure.pairs(self)
        self.scorer = measure.scorer
        self.by_length = <Sized*>self.allocate(slots * sizeof(Sized))
        self.needs = <Py_ssize_t*>self.zeros(slots * sizeof(Py_ssize_t))
        self.unused = <words*>self.allocate(LONGEST_PACKED * PANEL_HALVES * sizeof(words))
        self.matched = <words*>self.zeros((LONGEST_QUERY + 1) * PANEL_HALVES * sizeof(words))
        self.letter_list = <uint32_t*>self.allocate(LONGEST_QUERY * sizeof(uint32_t))
        return self

    cdef inline RF_String query(self, Py_ssize_t slot) noexcept nogil:
        return string_at(self.queries, self.strings.query_letters, self.collector.start + slot)

    cdef bint advance(self) noexcept nogil:
        cdef Py_ssize_t slot, count = self.task.i1 - self.task.i0
        if self.step == 0:
            self.open_collector(self.task.i0, self.task.i1)
            for slot in range(count):
                self.by_length[slot] = Sized(self.query(slot).length, slot)
            sort(self.by_length, self.by_length + count)
            self.first = self.last = self.least_tried = 0
        if self.first == self.last:
            self.take_next_length()
        if self.meet_panels():
            self.pairs_done += (self.last - self.first) * (self.task.j1 - self.task.j0)
            self.first = self.last
        if self.first < count:
            return False
        self.collector.end()
        return True

    cdef void take_next_length(self) noexcept nogil:
        cdef int64_t length = self.by_length[self.first].first
        cdef const int64_t* lengths = &self.panels.lengths[0]
        cdef Py_ssize_t at
        while self.last < self.collector.count and self.by_length[self.last].first == length:
            self.last += 1
        at = lower_bound(lengths + self.task.j0, lengths + self.task.j1 - 1, length) - lengths
        self.home = at // STRING_ROWS
        self.turn = 0
        self.current = self.first
        # Limits start loose, so early panels get an allowance.
        cdef Py_ssize_t k = self.search.results.k, rows = self.task.j1 - self.task.j0
        self.spent = -(self.last - self.first) * SCORE_COST * (
            (STRING_ROWS + 16 * k if k else min(<Py_ssize_t>STRING_ROWS, rows // 64)) + rows // 64
        )
        for at in range(LONGEST_QUERY):
            self.letter_list[at] = (at if at < length else LONGEST_QUERY) * PANEL_HALVES * LANES32

    cdef bint meet_panels(self) noexcept nogil:
        """Says whether it finished before it was late."""
        cdef Py_ssize_t lowest = self.task.j0 // STRING_ROWS
        cdef Py_ssize_t highest = (self.task.j1 - 1) // STRING_ROWS
        cdef Meeting meeting
        meeting.length = self.by_length[self.first].first
        if meeting.length < self.least_tried:
            return self.give_up()
        while self.turn <= 2 * max(self.home - lowest, highest - self.home):
            meeting.panel = self.home + (~(self.turn // 2) if self.turn % 2 else self.turn // 2)
            if lowest <= meeting.panel <= highest:
                meeting.start = max(meeting.panel * STRING_ROWS, self.task.j0)
                meeting.stop = min((meeting.panel + 1) * STRING_ROWS, self.task.j1)
                meeting.shortest = self.panels.lengths[meeting.start]
                meeting.longest = self.panels.lengths[meeting.stop - 1]
                while self.current < self.last:
                    meeting.slot = self.by_length[self.current].second
                    self.meet(&meeting)
                    if self.interrupted:
                        self.interrupted = False
                        return False
                    self.current += 1
                    self.spent -= meeting.stop - meeting.start
                    if meeting.length * meeting.longest > SLOW_CELLS:
                        memset(self.scored, 0, STRING_ROWS)
                        if self.is_late():
                            return False
                if self.spent > 0:
                    if highest - lowest < FEW_PANELS:
                        self.least_tried = meeting.length * 3 // 2 - SHORT_QUERY // 2
                    return self.give_up()
            self.current = self.first
            self.turn += 1
            if self.turn % 16 == 0 and (self.fault != NO_FAULT or self.is_late()):
                return False
        return True

    cdef bint give_up(self) noexcept nogil:
        cdef Py_ssize_t at
        for at in range(self.first, self.last):
            self.search.outcomes[self.collector.start + self.by_length[at].second] = UNFILTERED
        return True

    cdef inline double least_distance(self, Meeting* meeting, Py_ssize_t matches) noexcept nogil:
        """Of a row with this many matching letters at most."""
        cdef Py_ssize_t a = meeting.length, b = max(meeting.shortest, matches)
        if self.scorer.edits == INDEL:
            return (a + b - 2 * matches) / self.scorer.unit(a, b)
        if not self.scorer.is_jaro():
            return (max(a, b) - matches) / self.scorer.unit(a, b)
        if matches == 0:
            return 1 if a + b else 0
        cdef double jaro = (2 - <double>matches / a - <double>matches / b) / 3
        return jaro * (1 - meeting.bonus) - JARO_SLACK

    cdef inline void meet(self, Meeting* meeting) noexcept nogil:
        cdef Py_ssize_t most = min(meeting.length, meeting.longest), half
        cdef double limit = self.limit(meeting.slot)
        meeting.bonus = WINKLER_BONUS * (self.scorer.edits == WINKLER)
        if self.least_distance(meeting, most) > limit:
            return
        if meeting.longest > LONGEST_PACKED or meeting.length > LONGEST_QUERY or most == 0:
            for half in range(PANEL_HALVES):
                self.take_hits(meeting, half, words(-1), self.least_distance(meeting, most))
            return
        cdef Py_ssize_t need = min(self.needs[meeting.slot], most)
        while self.least_distance(meeting, need) > limit:
            need += 1
        while need and self.least_distance(meeting, need - 1) <= limit:
            need -= 1
        self.needs[meeting.slot] = need
        self.match_letters(meeting, limit)
        for half in range(PANEL_HALVES):
            self.take_half(meeting, half, need, most)

    cdef inline const words* matches_of(self, Meeting* meeting, uint32_t letter) noexcept nogil:
        cdef Py_ssize_t width = self.panels.widths[meeting.panel] * PANEL_HALVES
        return self.panels.panel(meeting.panel) + self.panels.classes[letter % LETTER_CODES] * width

    cdef inline void match_letters(self, Meeting* meeting, double limit) noexcept nogil:
        """Letter i may match only places i + low to i + high of a row that is within the limit."""
        cdef Py_ssize_t a = meeting.length, b = meeting.longest, i, low, high, first, stop
        cdef Py_ssize_t edits = self.scorer.most_edits(limit, a, b)
        cdef bint in_order = not self.scorer.is_jaro()
        cdef const uint32_t* letters = <const uint32_t*>self.query(meeting.slot).data
        cdef words* unused = self.unused
        cdef words* matched = self.matched
        cdef const words* matches
        high = edits if in_order else max(a, b) // 2
        low = -high
        if self.scorer.edits == SUBSTITUTING or self.scorer.edits == INDEL:
            low = -((edits + a - meeting.shortest) // 2)
            high = (edits + b - a) // 2
        for i in range(PANEL_HALVES * b):
            unused[i] = pinned(words(-1))
        for i in range(a):
            matches = self.matches_of(meeting, letters[i])
            first = max(0, i + low)
            stop = min(b, i + high + 1)
            if in_order:
                extend_subsequences(matches, unused, first, stop, matched + PANEL_HALVES * i)
            else:
                find_anywhere(matches, first, stop, matched + PANEL_HALVES * i)

    cdef inline void take_half(
        self, Meeting* meeting, Py_ssize_t half, Py_ssize_t need, Py_ssize_t most
    ) noexcept nogil:
        cdef words planes[32]
        cdef int used = count_shared(
            <const int32_t*>(self.matched + half), self.letter_list, meeting.length, planes
        )
        cdef words rest = at_least(planes, used, need), longer
        cdef const uint32_t* letters = <const uint32_t*>self.query(meeting.slot).data
        cdef const words* matches
        cdef Py_ssize_t prefix = 0
        while any_row(rest):  # in groups by the length of their common prefix, where that counts
            longer = words(0)
            if self.scorer.edits == WINKLER:
                meeting.bonus = WINKLER_BONUS * prefix / WINKLER_LETTERS
                if prefix < min(most, <Py_ssize_t>WINKLER_LETTERS):
                    matches = self.matches_of(meeting, letters[prefix])
                    longer = rest & matches[PANEL_HALVES * prefix + half]
            self.take_best_first(meeting, half, and_not(rest, longer), planes, used, need, most)
            rest = longer
            prefix += 1

    cdef inline void take_best_first(
        self, Meeting* meeting, Py_ssize_t half, words rows, const words* planes, int used,
        Py_ssize_t need, Py_ssize_t most
    ) noexcept nogil:
        cdef Py_ssize_t level = need
        cdef words taken = words(0), reached
        cdef double least
        while level <= most and any_row(rows & at_least(planes, used, level)):
            level += 1
        while level > need:
            level -= 1
            least = self.least_distance(meeting, level)
            if least > self.limit(meeting.slot):
                return
            reached = rows & at_least(planes, used, level)
            self.take_hits(meeting, half, and_not(reached, taken), least)
            taken = reached

    cdef void take_hits(
        self, Meeting* meeting, Py_ssize_t half, words hits, double least
    ) noexcept nogil:
        cdef int32_t places[BIT_ROWS]
        cdef Py_ssize_t first = meeting.panel * STRING_ROWS + half * BIT_ROWS, at, position
        cdef Py_ssize_t slot = meeting.slot
        cdef bint slow = meeting.length * meeting.longest > SLOW_CELLS
        cdef uint8_t* scored = self.scored + half * BIT_ROWS
        for at in range(list_hits(hits, meeting.start - first, meeting.stop - first, places)):
            position = self.panels.positions[first + places[at]]
            if self.collector.limits[slot] < Neighbor(least, self.data.id(position)):
                continue
            if self.admits(slot, position) and not (self.interrupted or scored[places[at]]):
                self.offer(slot, position, self.strings.distance_within(
                    self.collector.start + slot, position, self.limit(slot)
                ))
                self.spent += SCORE_COST
                scored[places[at]] = slow
                self.interrupted = slow and self.is_late()
