#pragma once

#include "modes/modes.h"

namespace weightlift::bench {

// Modes that deliver the whole file as `auto` does, but as a batch of some shape. They need memory given.

// Adjacent reads of odd sizes, about `reads` of them, listed in shuffled order.
Mode shuffled_batch(const Subject& subject, size_t reads);

// The file as a matrix with rows of `row_bytes`, read as `columns` strided slices. Each lands packed, so the
// memory is put back in the file's order afterwards, outside the timing.
Mode column_batch(size_t row_bytes, size_t columns);

}  // namespace weightlift::bench
