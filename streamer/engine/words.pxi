# Looking at eight bytes at once. A *mask* has the top bit set in the first byte that is sought, and perhaps in later ones.

from libc.stdint cimport uint64_t
from libc.string cimport memcpy

cdef extern from *:
    """
    #define EACH_BYTE 0x0101010101010101ULL
    #if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
    #define first_byte_lowest __builtin_bswap64
    #else
    #define first_byte_lowest
    #endif

    typedef unsigned char Sixteen __attribute__((vector_size(16)));

    static inline int first_of_sixteen(Sixteen found) {
        uint64_t halves[2];
        memcpy(halves, &found, 16);
        if (halves[0]) return __builtin_ctzll(first_byte_lowest(halves[0])) >> 3;
        return halves[1] ? 8 + (__builtin_ctzll(first_byte_lowest(halves[1])) >> 3) : 16;
    }

    static inline int first_escaped(const unsigned char* p) {
        Sixteen bytes;
        memcpy(&bytes, p, 16);
        return first_of_sixteen((Sixteen)((bytes < 32) | (bytes == 34) | (bytes == 92)));
    }

    static inline int first_of_either(const unsigned char* p, unsigned char one, unsigned char other) {
        Sixteen bytes;
        memcpy(&bytes, p, 16);
        return first_of_sixteen((Sixteen)((bytes == one) | (bytes == other)));
    }
    """
    # Each looks at sixteen bytes, and gives the index of the first that is sought, or 16.
    int first_escaped(const unsigned char* p) nogil  # in JSON
    int first_of_either(const unsigned char* p, unsigned char one, unsigned char other) nogil
    const uint64_t EACH_BYTE
    uint64_t first_byte_lowest(uint64_t word) nogil
    void prefetch "__builtin_prefetch"(const void* address) nogil
    int trailing_zeros "__builtin_ctzll"(uint64_t word) nogil


cdef inline uint64_t word_at(const unsigned char* p) noexcept nogil:
    cdef uint64_t word
    memcpy(&word, p, 8)
    return first_byte_lowest(word)


cdef inline uint64_t below(uint64_t word, unsigned char limit) noexcept nogil:
    """The limit is at most 128."""
    return (word - limit * EACH_BYTE) & ~word & 128 * EACH_BYTE


cdef inline uint64_t equal_to(uint64_t word, unsigned char byte) noexcept nogil:
    return below(word ^ byte * EACH_BYTE, 1)


cdef inline uint64_t escaped_in_json(uint64_t word) noexcept nogil:
    return below(word, 32) | equal_to(word, 34) | equal_to(word, 92)


cdef inline int first_in(uint64_t mask) noexcept nogil:
    return trailing_zeros(mask) >> 3


cdef inline void copy(void* to, const void* source, size_t size) noexcept nogil:
    """Most texts are so short that calling memcpy costs more than copying them."""
    cdef char* out = <char*>to
    cdef const char* p = <const char*>source
    if size > 32:
        memcpy(out, p, size)
    elif size >= 16:
        memcpy(out, p, 16)
        memcpy(out + size - 16, p + size - 16, 16)
    elif size >= 8:
        memcpy(out, p, 8)
        memcpy(out + size - 8, p + size - 8, 8)
    elif size >= 4:
        memcpy(out, p, 4)
        memcpy(out + size - 4, p + size - 4, 4)
    elif size:
        out[0], out[size >> 1], out[size - 1] = p[0], p[size >> 1], p[size - 1]
