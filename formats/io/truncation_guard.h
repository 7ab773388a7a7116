#ifndef SAMESUM_FORMATS_IO_TRUNCATION_GUARD_H_
#define SAMESUM_FORMATS_IO_TRUNCATION_GUARD_H_

#include "formats/bytes.h"

namespace samesum {

// Reading a mapped file past its end kills the process, and the file's owner may shorten it at any
// time. In the bytes that this returns, such a read gives zeros. The reader must then find out for
// itself that the file has changed. Past 4,096 mappings at once, the rest go unguarded.
Bytes GuardAgainstTruncation(Bytes mapped);

}  // namespace samesum

#endif  // SAMESUM_FORMATS_IO_TRUNCATION_GUARD_H_
