// What differs between GPU architectures.
#include "kernels/tuning/tuning.h"

#include "kernels/common/device.h"

namespace fastpw {

constinit const Tuning kSm90Tuning{};

// Here a 16-byte atomic is four scalar ones.
constinit const Tuning kSm80Tuning{.vector_atomic_source_bytes = Tuning{}.atomic_source_bytes};

}  // namespace fastpw
