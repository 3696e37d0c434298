#pragma once

// Reads the headers of all of a model's shards. Names are those within `folder`.

#include <string>
#include <vector>

#include "checkpoint/contents.h"
#include "checkpoint/locate/folder.h"
#include "checkpoint/locate/index.h"

namespace weightlift::detail::checkpoint {

// Those that an index lists. Where they disagree with it and leave one reading, they get a warning.
std::vector<Shard> read_indexed(const Folder& folder, const std::string& name, const Index& index);

// A file whose header has been scanned, and any other parts that its header promises. If it was
// `found_in_folder`, any numbered name stands for all of its parts.
std::vector<Shard> read_parts(const Folder& folder, const std::string& name, Scanned header,
                              bool found_in_folder);

// The files `names`, if together they hold every tensor of the index once. Otherwise none.
std::vector<Shard> read_renamed(const Folder& folder, const std::vector<std::string>& names,
                                const Index& index);

}  // namespace weightlift::detail::checkpoint
