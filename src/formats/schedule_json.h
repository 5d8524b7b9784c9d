#pragma once

#include <string_view>

#include "plait/formats.h"

namespace plait {

Schedule from_json(std::string_view text, const ReadOptions& options);

}  // namespace plait
