# Building a small trace that has events or detached calls, as `calls.py` and `keeping.py` do.
# It declines wherever records merge, or their order could matter.

cdef enum:
    MOST_CALLS = 40

cdef struct Call:
    Span* first  # its own record, or else one of its events
    Name id, caller, start, end, name
    Name rest  # its attributes and its own events, as JSON
    Name details  # all its optional keys, each after a comma, where they were written
    int64_t began, ended
    int parent, first_event, events
    bint error, is_inferred, is_detached
    char made_up[13]

cdef struct Keeping:
    Call calls[MOST_CALLS]
    int order[MOST_CALLS]  # of siblings
    int count

cdef bint is_undecided  # whether `compare_events` has met two that Python must order


cdef inline Name inside(Span* span) noexcept:
    """Its details without their braces."""
    return Name(span.line + span.details.at + 1, span.details.size - 2 if span.details.size > 2 else 0)


cdef inline Name caller_of(Span* span) noexcept:
    return Name(span.line, 0) if is_root(span) or span.flags & ZERO_CALLER else name_of(span, span.caller)


cdef inline bint take_error(Name* rest) noexcept:
    return skips(rest, b'"error":true,') or skips(rest, b'"error":true')


cdef Name event_of(Span* span) noexcept:
    """The JSON of an event's record's one event, or nothing."""
    cdef Name rest = inside(span)
    take_error(&rest)
    if not skips(&rest, b'"events":['):
        return Name(NULL, 0)
    cdef Name event = Name(rest.text, rest.size - 1)
    if not skips(&rest, b'{"time":"') or not is_same(take_json_text(&rest), name_of(span, span.start)):
        return Name(NULL, 0)
    if memmem(rest.text, rest.size, b'{"time":', 8):
        return Name(NULL, 0)
    return event


cdef inline Name text_of_event(Node* node) noexcept:
    """From its level on."""
    cdef Name rest = node.event
    skips(&rest, b'{"time":"')
    take_json_text(&rest)
    skips(&rest, b',"level":"')
    return rest


cdef inline int compare_names(Name one, Name other) noexcept:
    cdef int order = memcmp(one.text, other.text, min(one.size, other.size))
    return order if order else <int>one.size - <int>other.size


cdef int compare_events(const void* left, const void* right) noexcept:
    global is_undecided
    cdef Node* a = <Node*>left
    cdef Node* b = <Node*>right
    if a.owner != b.owner or not a.event.size:
        return a.owner - b.owner
    if a.span.began != b.span.began:
        return -1 if a.span.began < b.span.began else 1
    cdef Name ours = text_of_event(a), theirs = text_of_event(b), one, other
    for _ in range(2):  # the level, and then the message
        one, other = take_json_text(&ours), take_json_text(&theirs)
        if not is_same(one, other):
            is_undecided |= memchr(one.text, 92, one.size) != NULL or memchr(other.text, 92, other.size) != NULL
            return compare_names(one, other)
        skips(&ours, b',"message":"')
        skips(&theirs, b',"message":"')
    is_undecided |= not is_same(a.event, b.event)
    return 0


cdef int add_call(Keeping* own, Span* span) noexcept:
    """Its index, or -1."""
    if own.count == MOST_CALLS:
        return -1
    cdef Call* call = &own.calls[own.count]
    memset(call, 0, sizeof(Call))
    call.first, call.parent, call.is_inferred = span, -1, span.flags & EVENT
    call.id, call.caller = name_of(span, span.span), caller_of(span)
    call.start, call.end = name_of(span, span.start), name_of(span, span.end)
    call.began, call.ended = span.began, span.ended
    cdef Name rest = inside(span)
    if not call.is_inferred:
        if skips(&rest, b'"name":"'):
            call.name = take_json_text(&rest)
            skips(&rest, b",")
        call.error = take_error(&rest)
        call.rest = rest
        if rest.size and not (skips(&rest, b'"attributes":') or skips(&rest, b'"events":')):
            return -1
    own.count += 1
    return own.count - 1


cdef inline int find_call(Keeping* own, Name id) noexcept:
    cdef int at
    for at in range(own.count if id.size else 0):
        if is_same(own.calls[at].id, id):
            return at
    return -1


cdef bint absorb(Call* call, Span* event, bint widens) noexcept:
    cdef Name rest = inside(event), caller = caller_of(event), time = name_of(event, event.start)
    call.error |= take_error(&rest)
    call.events += 1
    if call.rest.size and call.rest.text[call.rest.size - 1] == b"]":
        return False
    if caller.size and not is_same(caller, call.caller):
        return False
    if not widens:
        return True
    if not is_same(name_of(event, event.service), name_of(call.first, call.first.service)):
        return False
    if event.began < call.began:
        call.began, call.start = event.began, time
    if event.began > call.ended:
        call.ended, call.end = event.began, time
    return (event.began != call.began or is_same(time, call.start)) and (event.began != call.ended or is_same(time, call.end))


cdef inline bint is_before(Call* one, Call* other) noexcept:
    if one.began != other.began:
        return one.began < other.began
    return one.ended < other.ended if one.ended != other.ended else compare_names(one.id, other.id) < 0


cdef void sort_calls(Keeping* own) noexcept:
    cdef int at, to
    for at in range(own.count):
        to = at
        while to and is_before(&own.calls[at], &own.calls[own.order[to - 1]]):
            own.order[to] = own.order[to - 1]
            to -= 1
        own.order[to] = at


cdef inline int64_t slack_of(Name start, Name end) noexcept:
    cdef int64_t unit = 1
    for _ in range(min(decimals_of(start.text, start.size), decimals_of(end.text, end.size)), 6):
        unit *= 10
    return unit - 1


cdef int owner_of_loose(Keeping* own, Span* event, int logged) noexcept:
    """Among the first `logged` calls, which are in order, or else the inferred ones after them. -1 if it declines."""
    cdef Name service = name_of(event, event.service), time = name_of(event, event.start)
    cdef int at, index, last = -1, smallest = -1, count = 0, slack = slack_of(time, time)
    cdef bint lacks_id = False
    cdef Call* call
    for at in range(own.count):
        index = own.order[at] if at < logged else at
        call = &own.calls[index]
        if not is_same(name_of(call.first, call.first.service), service):
            continue
        count, lacks_id = count + 1, lacks_id or not call.id.size
        last = index if last < 0 or call.began <= event.began else last
        if call.began <= event.began + slack and call.ended + slack_of(call.start, call.end) >= event.began:
            if smallest < 0 or call.ended - call.began < own.calls[smallest].ended - own.calls[smallest].began:
                smallest = index
    if not count:
        return add_call(own, event)
    return -1 if count > 1 and lacks_id else last if smallest < 0 else smallest


cdef bint gather_calls(Keeping* own, Node* nodes, uint32_t count) noexcept:
    cdef uint32_t i
    cdef int at
    cdef Span* span
    own.count = 0
    for i in range(count):
        span, nodes[i].owner, nodes[i].event = nodes[i].span, -1, Name(NULL, 0)
        if not span.flags & KEEPS or span.flags & TIMELESS or is_same(name_of(span, span.span), Name(<Bytes>b"0", 1)):
            return False
        if not span.flags & EVENT:
            if find_call(own, name_of(span, span.span)) >= 0 or add_call(own, span) < 0:
                return False
            continue
        nodes[i].event = event_of(span)
        if not nodes[i].event.size or span.flags >> KIND_SHIFT or not is_same(name_of(span, span.start), name_of(span, span.end)):
            return False
    for i in range(count):
        span = nodes[i].span
        if span.flags & EVENT and span.span.size:
            at = find_call(own, name_of(span, span.span))
            nodes[i].owner = at = add_call(own, span) if at < 0 else at
            if at < 0 or not absorb(&own.calls[at], span, own.calls[at].is_inferred):
                return False
    cdef int logged = own.count
    sort_calls(own)
    for i in range(count):
        span = nodes[i].span
        if span.flags & EVENT and not span.span.size:
            nodes[i].owner = at = owner_of_loose(own, span, logged)
            if at < 0 or caller_of(span).size or not absorb(&own.calls[at], span, at >= logged):
                return False
    return True


cdef int link_calls(Keeping* own, key_of) except -1:
    """Also makes up ids. It returns the number of calls with no parent, or 0 if it declines."""
    cdef int at, tops = 0, above
    cdef Call* call
    for at in range(own.count):
        own.calls[at].parent = find_call(own, own.calls[at].caller)
        tops += own.calls[at].parent < 0
    for at in range(own.count):
        call, above = &own.calls[at], at
        for _ in range(own.count):
            above = own.calls[above].parent if above >= 0 else above
        if above >= 0 or (call.name.size and not call.id.size and memchr(call.name.text, 92, call.name.size)):
            return 0
        call.is_detached = call.parent < 0 and call.caller.size
        if not call.id.size:
            traits = [bytes_of(name_of(call.first, call.first.service)), bytes_of(call.start), bytes_of(call.end), bytes_of(call.name)]
            put_hex(put(call.made_up, b"~"), <uint64_t>key_of(b"\0".join(traits)) >> 16, 12)
            if find_call(own, Name(<Bytes>call.made_up, 13)) >= 0:
                return 0
            call.id = Name(<Bytes>call.made_up, 13)
    return tops


cdef inline bytes bytes_of(Name name):
    return name.text[: name.size] if name.size else b""


cdef void place_calls(Keeping* own) noexcept:
    """The longest first, under the shortest that contains it."""
    cdef int[MOST_CALLS] ranked  # places in the order of siblings, by length
    cdef int64_t[MOST_CALLS] lengths, slacks
    cdef int at, to, first, stop = own.count, index, other, top
    cdef Call* call
    cdef Call* outer
    for at in range(own.count):
        call, to = &own.calls[own.order[at]], at
        lengths[at], slacks[at] = call.ended - call.began, slack_of(call.start, call.end)
        while to and lengths[ranked[to - 1]] > lengths[at]:
            ranked[to] = ranked[to - 1]
            to -= 1
        ranked[to] = at
    while stop:
        first = stop - 1
        while first and lengths[ranked[first - 1]] == lengths[ranked[first]]:
            first -= 1
        for at in range(first, stop):
            index = ranked[at]
            call = &own.calls[own.order[index]]
            for to in range(first, own.count if call.parent < 0 else 0):
                other, top = ranked[to], own.order[ranked[to]]
                outer = &own.calls[top]
                if (to >= stop or other < index) and outer.began <= call.began + slacks[index] and outer.ended + slacks[other] >= call.ended:
                    while own.calls[top].parent >= 0:
                        top = own.calls[top].parent
                    if top != own.order[index]:
                        call.parent, call.is_detached = own.order[other], True
                        break
        stop = first


cdef char* put_calls(char* out, Keeping* own, Node* nodes, int parent, uint64_t level, uint64_t* depth) noexcept:
    cdef int at, event
    cdef Call* call
    out = put(out, b',"calls":[') if level > 1 else out
    for at in range(own.count):
        call = &own.calls[own.order[at]]
        if call.parent != parent:
            continue
        depth[0] = max(depth[0], level)
        out = put_name(out, b',{"start":"' if (out - 1)[0] == b"}" else b'{"start":"', call.start)
        out = put_field(put_name(out, b'","end":"', call.end), b'","service":"', call.first, call.first.service)
        out = put_name(out, b'","span":"', call.id)
        call.details.text = <Bytes>out + 1
        out = put(put_name(out, b'","name":"', call.name) if call.name.size else out, b'"')
        out = put(out, b',"error":true') if call.error else out
        out = put(out, b',"inferred":true') if call.is_inferred else out
        out = put(out, b',"detached":true') if call.is_detached else out
        out = put(put_name(out, b',"caller":"', call.caller), b'"') if call.is_detached and call.caller.size else out
        out = put_name(out, b",", call.rest) if call.rest.size else out
        for event in range(call.events):
            out = put_name(out, b"," if event else b',"events":[', nodes[call.first_event + event].event)
        out = put(out, b"]") if call.events else out
        call.details.size = <Bytes>out - call.details.text
        out = put(put_calls(out, own, nodes, own.order[at], level + 1, depth), b"}")
    return put(out, b"]") if level > 1 else out


cdef list_calls(Keeping* own, int parent, str caller, uint64_t level, Listing listing):
    cdef int at
    cdef Call* call
    for at in range(own.count):
        call = &own.calls[own.order[at]]
        if call.parent == parent:
            id, details = decoded(call.id), "{" + decoded(call.details)[1:] + "}" if call.details.size else ""
            listing.add_call(call.first, id, caller, level, call.start, call.end, call.began, call.ended, details)
            list_calls(own, own.order[at], id, level + 1, listing)


cdef bytes keep(Node* nodes, uint32_t count, key_of, uint64_t* depth, Listing listing):
    """The trace's line of JSON, or None. The tree is added to any `listing`."""
    global is_undecided
    cdef Keeping own
    cdef int tops = link_calls(&own, key_of) if gather_calls(&own, nodes, count) else 0, at
    cdef size_t room = 0
    cdef uint32_t i
    if not tops:
        return None
    is_undecided = False
    qsort(nodes, count, sizeof(Node), <Comparison><void*>compare_events)
    if is_undecided:
        return None
    for i in reversed(range(count)):
        room += 2 * (nodes[i].span.span.at + nodes[i].span.span.size) + nodes[i].span.details.size + 3 * SPAN_MARKUP
        if nodes[i].owner >= 0:
            own.calls[nodes[i].owner].first_event = i
    sort_calls(&own)
    if tops > 1:
        place_calls(&own)
    cdef Call* first = NULL
    cdef Call* last = NULL
    tops = depth[0] = 0
    for at in range(own.count):
        if own.calls[own.order[at]].parent < 0:
            first, tops = first if first else &own.calls[own.order[at]], tops + 1
            last = last if last and last.ended >= own.calls[own.order[at]].ended else &own.calls[own.order[at]]
    cdef bytearray output = bytearray()
    cdef char* start = room_in(output, 0, room)
    cdef char* out = put(put_field(start, b'{"id":"', first.first, first.first.trace), b'","root":')
    if tops > 1:
        out = put_name(put_name(out, b'{"start":"', first.start), b'","end":"', last.end)
        out = put(put_calls(put(out, b'","service":"","span":"","inferred":true'), &own, nodes, -1, 2, depth), b"}")
    else:
        out = put_calls(out, &own, nodes, -1, 1, depth)
    if listing is not None:
        list_calls(&own, -1, "", 1, listing)
        listing.end_tree(nodes, count)
    return start[: put(out, b"}\n") - start]
