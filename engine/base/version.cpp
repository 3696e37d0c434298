#include <weightlift/version.h>

namespace weightlift {

const char* version() noexcept { return WEIGHTLIFT_VERSION; }

}  // namespace weightlift
