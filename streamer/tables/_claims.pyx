# cython: language_level=3, boundscheck=False, wraparound=False
"""The compiled twin of `keys.PackedClaims`: claims in one block, and a table of their numbers.

The functions are the twins of those in `claim_buckets.py`.
"""

from cpython cimport array
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.mem cimport PyMem_Calloc, PyMem_Free, PyMem_Realloc
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcpy

import array
import os

cdef extern from *:
    void prefetch "__builtin_prefetch"(const void*)

cdef enum:
    AHEAD = 16

cdef struct Claim:
    uint64_t low, high  # the key's digest; both 0 for no key
    uint64_t row, place

cdef uint64_t SCRAMBLE = int.from_bytes(os.urandom(8)) | 1  # so that no input can be made to fill one slot


cdef inline Claim claim_at(bytes claims, size_t index) noexcept:
    cdef Claim claim
    memcpy(&claim, <char*>claims + index * sizeof(Claim), sizeof(Claim))
    return claim


cdef class PackedClaims:
    cdef Claim* claims
    cdef uint32_t* slots  # a claim's number plus one, or 0
    cdef size_t count, room
    cdef int bits

    def __cinit__(self):
        self.make_room(1)

    def __dealloc__(self):
        PyMem_Free(self.claims)
        PyMem_Free(self.slots)

    def get(self, bytes claim not None):
        cdef uint32_t number = self.find(claim_at(claim, 0))[0]
        return (<char*>&self.claims[number - 1])[: sizeof(Claim)] if number else None

    def add_free(self, bytes claims not None):
        cdef size_t index, more = len(claims) // sizeof(Claim)
        cdef uint32_t* slot
        cdef Claim claim
        cdef list taken = []
        if self.count + more > self.room:
            self.make_room(self.count + more)
        for index in range(more):
            if index + AHEAD < more:
                prefetch(&self.slots[claim_at(claims, index + AHEAD).low * SCRAMBLE >> (64 - self.bits)])
            claim = claim_at(claims, index)
            if claim.low or claim.high:
                slot = self.find(claim)
                if slot[0]:
                    taken.append(index)
                else:
                    self.claims[self.count] = claim
                    self.count += 1
                    slot[0] = self.count
        return taken

    def remove(self, bytes claim not None):
        cdef uint32_t number = self.find(claim_at(claim, 0))[0]
        if number and self.get(claim) == claim:
            self.claims[number - 1].low = self.claims[number - 1].high = 0

    def held(self):
        return (<char*>self.claims)[: self.count * sizeof(Claim)]

    cdef inline uint32_t* find(self, Claim claim) noexcept:
        cdef size_t at = claim.low * SCRAMBLE >> (64 - self.bits)
        cdef Claim* held
        while self.slots[at]:
            held = &self.claims[self.slots[at] - 1]
            if held.low == claim.low and held.high == claim.high and (claim.low or claim.high):
                break
            at = (at + 1) & ((<size_t>1 << self.bits) - 1)
        return &self.slots[at]

    cdef make_room(self, size_t least):
        """Room that is not used yet is not resident."""
        cdef size_t number, at
        cdef int bits = 4
        while (<size_t>3 << bits) // 4 < least:
            bits += 1
        cdef size_t room = (<size_t>3 << bits) // 4
        cdef void* claims = PyMem_Realloc(self.claims, room * sizeof(Claim)) if bits <= 32 else NULL
        if not claims:
            raise MemoryError
        self.claims = <Claim*>claims
        cdef void* slots = PyMem_Calloc(<size_t>1 << bits, sizeof(uint32_t))
        if not slots:
            raise MemoryError
        PyMem_Free(self.slots)
        self.slots, self.bits, self.room = <uint32_t*>slots, bits, room
        for number in range(self.count):
            if number + AHEAD < self.count:
                prefetch(&self.slots[self.claims[number + AHEAD].low * SCRAMBLE >> (64 - bits)])
            if self.claims[number].low or self.claims[number].high:
                at = self.claims[number].low * SCRAMBLE >> (64 - bits)
                while self.slots[at]:
                    at = (at + 1) & ((<size_t>1 << bits) - 1)
                self.slots[at] = number + 1


def in_buckets(bytes claims not None):
    cdef const unsigned char* data = claims
    cdef size_t index, count = len(claims) // sizeof(Claim)
    cdef array.array sizes = array.clone(array.array("Q"), 1 << 16, True)
    cdef unsigned long long* size = sizes.data.as_ulonglongs
    cdef int bucket
    cdef list buckets = []
    for filling in (False, True):
        for index in range(count):
            if claim_at(claims, index).low or claim_at(claims, index).high:
                bucket = data[index * sizeof(Claim)] << 8 | data[index * sizeof(Claim) + 1]
                if filling:
                    memcpy(<char*><bytes>buckets[bucket] + size[bucket], data + index * sizeof(Claim), sizeof(Claim))
                size[bucket] += sizeof(Claim)
        for bucket in range(0 if filling else 1 << 16):
            buckets.append(PyBytes_FromStringAndSize(NULL, size[bucket]))
            size[bucket] = 0
    return buckets


cdef inline uint32_t word_of(const unsigned char* claims, size_t index, int word) noexcept:
    cdef const unsigned char* p = claims + index * sizeof(Claim) + 4 * word
    return p[0] | p[1] << 8 | p[2] << 16 | <uint32_t>p[3] << 24


def mark(bytearray filter not None, bytes claims not None):
    cdef unsigned char* bits = filter
    cdef size_t index, mask = len(filter) - 1
    cdef uint32_t word
    for index in range(len(claims) // sizeof(Claim)):
        for at in range(1, 4):
            word = word_of(claims, index, at)
            bits[word >> 3 & mask] |= 1 << (word & 7)


def marked(bytearray filter not None, bytes claims not None):
    cdef const unsigned char* bits = filter
    cdef size_t index, mask = len(filter) - 1
    cdef uint32_t word
    cdef list found = []
    for index in range(len(claims) // sizeof(Claim)):
        for at in range(1, 4):
            word = word_of(claims, index, at)
            if not bits[word >> 3 & mask] >> (word & 7) & 1:
                break
        else:
            found.append(index)
    return found
