#pragma once

#include <cstdint>
#include <optional>

#include "subject.h"

namespace weightlift::bench {

// The bytes per second at which fio reads the file directly, `depth` MiB at a time, into huge-page buffers
// that it reuses: the drive's limit. (With its default small pages, fio can be four times slower.) Empty if
// fio isn't installed or can't do that here.
std::optional<double> fio_speed(const Subject& subject, uint32_t depth);

// How long fio takes for so many direct reads of `bytes`, at random offsets.
std::optional<double> fio_random_seconds(const Subject& subject, uint32_t depth, uint64_t reads,
                                         uint64_t bytes);

}  // namespace weightlift::bench
