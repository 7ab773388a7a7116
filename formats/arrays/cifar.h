// CIFAR-10's binary files: records of a label and three planes of 32 by 32 bytes, with no header.

#ifndef SAMESUM_FORMATS_ARRAYS_CIFAR_H_
#define SAMESUM_FORMATS_ARRAYS_CIFAR_H_

#include "formats/tensor.h"

namespace samesum {

// Whether `bytes` start as such a file does, and no text would.
bool MayBeCifar(std::string_view bytes);

// The labels, or the images as [rows, 32, 32, 3].
absl::StatusOr<Tensor> ParseCifar(std::string_view bytes, bool labels);

}  // namespace samesum

#endif  // SAMESUM_FORMATS_ARRAYS_CIFAR_H_
