#pragma once

#include <memory>
#include <string_view>

#include "checkpoint/contents.h"

namespace weightlift::detail::checkpoint {

// The model that a path stands for, as Checkpoint::open_variant() describes it.
std::shared_ptr<const Contents> read_model(std::string_view path, std::string_view variant);

}  // namespace weightlift::detail::checkpoint
