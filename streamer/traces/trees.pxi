# Building a tree.

cdef int compare(const void* left, const void* right) noexcept nogil:
    """Spans that tie here share an id, and then the tree is not ours to build."""
    cdef Span* a = (<Node*>left).span
    cdef Span* b = (<Node*>right).span
    if a.began != b.began:
        return -1 if a.began < b.began else 1
    if a.ended != b.ended:
        return -1 if a.ended < b.ended else 1
    cdef int order = memcmp(a.line + a.span.at, b.line + b.span.at, min(a.span.size, b.span.size))
    return order if order else a.span.size - b.span.size


cdef inline bint is_root(Span* span) noexcept:
    cdef Bytes p = span.line + span.caller.at
    return span.caller.size == 4 and p[0] in b"nN" and p[1] in b"uU" and p[2] in b"lL" and p[3] in b"lL"


cdef Node* link(Node* nodes, uint32_t count, Table* ids) noexcept:
    """The root, or NULL unless there is just one, span ids are distinct and all callers are there."""
    cdef uint32_t i, caller
    cdef Node* root = NULL
    cdef Node* node
    cdef Node** before
    if count > 16:
        qsort(nodes, count, sizeof(Node), compare)
    clear(ids, count)
    for i in range(count):
        if nodes[i].span.flags & (EVENT | TIMELESS) or not nodes[i].span.span.size:
            return NULL
        if add(ids, name_of(nodes[i].span, nodes[i].span.span)) != i:
            return NULL
    for i in reversed(range(count)):
        node = &nodes[i]
        if is_root(node.span) or (node.span.flags & ZERO_CALLER and not find(ids, name_of(node.span, node.span.caller))[0]):
            if root:
                return NULL
            root = node
            continue
        caller = find(ids, name_of(node.span, node.span.caller))[0]
        if not caller:
            return NULL
        node.parent = &nodes[caller - 1]
        before = &node.parent.first_call  # An insertion sort, which has nothing to do after qsort.
        while before[0] and compare(before[0], node) < 0:
            before = &before[0].next_call
        node.next_call = before[0]
        before[0] = node
    return root


cdef inline char* put_field(char* out, const char* markup, Span* span, Field field) noexcept:
    return put_name(out, markup, name_of(span, field))


cdef char* render(Node* node, uint32_t count, char* out, uint64_t* depth) noexcept:
    """Returns the end of the JSON, or NULL if the root does not reach all `count` spans."""
    cdef uint64_t level = 1
    cdef Field inner
    out = put(put_field(out, b'{"id":"', node.span, node.span.trace), b'","root":')
    while True:
        out = put_field(out, b'{"start":"', node.span, node.span.start)
        out = put_field(out, b'","end":"', node.span, node.span.end)
        out = put_field(out, b'","service":"', node.span, node.span.service)
        out = put_field(out, b'","span":"', node.span, node.span.span)
        if node.span.details.size > 2:  # Its keys go in without their braces.
            inner = Field(node.span.details.at + 1, node.span.details.size - 2)
            out = put(put_field(out, b'",', node.span, inner), b',"calls":[')
        else:
            out = put(out, b'","calls":[')
        count -= 1
        depth[0] = max(depth[0], level)
        if node.first_call:
            node, level = node.first_call, level + 1
            continue
        while not node.next_call:
            out = put(out, b"]}")
            if not node.parent:
                return NULL if count else put(out, b"}\n")
            node, level = node.parent, level - 1
        out = put(out, b"]},")
        node = node.next_call


cdef inline str text_of(Span* span, Field field):
    return PyUnicode_DecodeUTF8(<const char*>span.line + field.at, field.size, NULL)


cdef inline str if_fine(Span* span, Field time):
    return text_of(span, time) if time.size > 26 else ""


cdef int compare_indexes(const void* left, const void* right) noexcept nogil:
    return -1 if (<uint32_t*>left)[0] < (<uint32_t*>right)[0] else 1


cdef list_spans(Node* node, uint32_t count, linked):
    """Adds a whole tree to a `LinkedSpans`."""
    cdef list ids = linked.id, callers = linked.caller, levels = linked.level, services = linked.service
    cdef list starts = linked.start, ends = linked.end, details = linked.details, kinds = linked.kind
    cdef array.array began = linked.began, ended = linked.ended, lines = linked.line
    cdef size_t at = len(ids), line = len(lines)
    cdef uint64_t level = 1
    cdef Span* span
    array.resize_smart(began, at + count)
    array.resize_smart(ended, at + count)
    array.resize_smart(lines, line + count)
    linked.trace.append(text_of(node.span, node.span.trace))
    while node:
        span, node.owner = node.span, at
        ids.append(text_of(span, span.span))
        callers.append(ids[node.parent.owner] if node.parent else "")
        levels.append(level)
        services.append(text_of(span, span.service))
        starts.append(if_fine(span, span.start))
        ends.append(if_fine(span, span.end))
        details.append(text_of(span, span.details) if span.details.size > 2 else "")
        kinds.append(span.flags >> KIND_SHIFT)
        began.data.as_longlongs[at], ended.data.as_longlongs[at] = span.began, span.ended
        lines.data.as_uints[line] = span.index
        at, line = at + 1, line + 1
        if node.first_call:
            node, level = node.first_call, level + 1
            continue
        while node.parent and not node.next_call:
            node, level = node.parent, level - 1
        node = node.next_call
    qsort(lines.data.as_uints + line - count, count, sizeof(uint32_t), compare_indexes)
    linked.bounds.append(at)
    linked.line_bounds.append(line)
