#include "kernels/tuning_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "core/fail.h"
#include "kernels/instruction_sets.h"
#include "platform/topology.h"

namespace plait::kernels {
namespace {

using nlohmann::json;
using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

constexpr int kVersion = 1;

int64_t number(const json& entry, const char* name, int64_t least, int64_t most = INT32_MAX) {
  const json& value = entry.at(name);
  if (!value.is_number_integer() || value.get<int64_t>() < least || value.get<int64_t>() > most) {
    fail("{} must be a whole number from {} to {}", name, least, most);
  }
  return value.get<int64_t>();
}

const TileKernel& kernel_named(const std::string& name) {
  for (const TileKernel* kernel : tile_kernels()) {
    if (name_of(*kernel) == name) return *kernel;
  }
  fail("this machine has no kernel '{:.80}'", name);
}

TuningTable parse(const json& document) {
  if (document.at("version") != kVersion) fail("its version is not {}", kVersion);
  if (document.at("cpu") != host_topology().cpu_model ||
      document.at("instruction_set") != std::string(instruction_set_in_use())) {
    fail("it is from another CPU or instruction set");
  }
  TuningTable table;
  for (const json& entry : document.at("choices")) {
    const TileKernel& kernel = kernel_named(entry.at("kernel").get<std::string>());
    const Tiling tiling{.kernel = &kernel,
                        .slab_rows = number(entry, "slab_rows", 1),
                        .block_columns = number(entry, "block_columns", 1, kMostBlockColumns),
                        .block_segments = number(entry, "block_segments", 1),
                        .block_rows = number(entry, "block_rows", 1)};
    if (tiling.block_columns % kWidestTile != 0) {
      fail("block_columns must be a multiple of {}", kWidestTile);
    }
    table[{kernel.kind, entry.at("packed").get<bool>(), entry.value("transposed", false),
           is_integer(kernel.row_form), number(entry, "group_size", 0), number(entry, "m", 1),
           number(entry, "n", 1), number(entry, "k", 0), number(entry, "threads", 1)}] = tiling;
  }
  return table;
}

// One choice a line.
std::string to_text(const TuningTable& table) {
  std::string text =
      fmt::format(R"({{"version": {}, "cpu": {}, "instruction_set": "{}", "choices": [)", kVersion,
                  json(host_topology().cpu_model).dump(), instruction_set_in_use());
  const char* separator = "\n";
  for (const auto& [key, tiling] : table) {
    text += std::exchange(separator, ",\n");
    text += fmt::format(
        R"(  {{"m": {}, "n": {}, "k": {}, "group_size": {}, "packed": {}, "transposed": {}, )"
        R"("threads": {}, "kernel": "{}", "slab_rows": {}, "block_rows": {}, )"
        R"("block_columns": {}, "block_segments": {}}})",
        key.rows, key.columns, key.depth, key.group_size, key.packed, key.transposed, key.threads,
        name_of(*tiling.kernel), tiling.slab_rows, tiling.block_rows, tiling.block_columns,
        tiling.block_segments);
  }
  return text + "\n]}\n";
}

}  // namespace

TuningTable read_tuning_file(const std::string& path, bool warns) {
  const File file(std::fopen(path.c_str(), "re"), std::fclose);
  if (!file) return {};
  try {
    return parse(json::parse(file.get()));
  } catch (const std::exception& error) {
    if (warns) {
      fmt::print(stderr, "plait: warning: ignoring the tuning file {}: {:.200}\n", path,
                 error.what());
    }
    return {};
  }
}

void add_to_tuning_file(const std::string& path, const TuningKey& key, const Tiling& tiling) {
  if (path.empty()) fail("there is no folder for the tuning file: set XDG_CACHE_HOME or HOME");
  const std::filesystem::path folder = std::filesystem::path(path).parent_path();
  std::error_code ignored;  // opening the folder reports it
  std::filesystem::create_directories(folder, ignored);
  const File lock(std::fopen(folder.c_str(), "re"), std::fclose);
  if (!lock) fail_system("open " + folder.string());
  flock(fileno(lock.get()), LOCK_EX);

  TuningTable table = read_tuning_file(path, false);
  table[key] = tiling;
  const std::string draft = fmt::format("{}.{}", path, getpid());
  const File file(std::fopen(draft.c_str(), "we"), std::fclose);
  if (!file || std::fputs(to_text(table).c_str(), file.get()) < 0 || std::fflush(file.get()) != 0 ||
      fsync(fileno(file.get())) != 0 || std::rename(draft.c_str(), path.c_str()) != 0) {
    const int cause = errno;
    unlink(draft.c_str());
    errno = cause;
    fail_system("write " + path);
  }
}

}  // namespace plait::kernels
