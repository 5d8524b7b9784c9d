#include <pugixml.hpp>

#include <algorithm>
#include <charconv>
#include <limits>
#include <utility>

#include "core/names.h"
#include "formats/msccl.h"
#include "formats/reading.h"
#include "schedule/limits.h"
#include "schedule/text.h"

namespace plait::msccl {
namespace {

template <typename Value>
struct Named {
  std::string_view name;
  Value value;
};

constexpr std::array<Named<Action>, 9> kActions{{
    {"s", {.reads = true, .sends = true}},
    {"r", {.receives = true, .writes = true}},
    {"rcs", {.receives = true, .writes = true, .sends = true}},
    {"rrc", {.receives = true, .reads = true, .writes = true}},
    {"rrs", {.receives = true, .reads = true, .sends = true}},
    {"rrcs", {.receives = true, .reads = true, .writes = true, .sends = true}},
    {"cpy", {.reads = true, .writes = true}},
    {"re", {.reads = true, .accumulates = true, .writes = true}},
    {"nop", {}},
}};

constexpr std::array<Named<Buffer>, 3> kBuffers{
    {{"i", Buffer::input}, {"o", Buffer::output}, {"s", Buffer::scratch}}};

// A file fixes no result for the last three.
constexpr std::array<Named<Operation>, 13> kCollectives{{
    {"allreduce", Operation::all_reduce},
    {"allgather", Operation::all_gather},
    {"reducescatter", Operation::reduce_scatter},
    {"reduce_scatter", Operation::reduce_scatter},
    {"alltoall", Operation::all_to_all},
    {"broadcast", Operation::broadcast},
    {"reduce", Operation::reduce},
    {"gather", Operation::gather},
    {"scatter", Operation::scatter},
    {"custom", Operation::custom},
    {"alltoallv", Operation::custom},
    {"send", Operation::custom},
    {"recv", Operation::custom},
}};

constexpr int64_t kMaxTags = 1 << 23;
constexpr int64_t kDefaultMaxBytes = 128 << 20;

// With memchr, which is several times as fast as std::count.
int64_t count_of(char wanted, std::string_view text) {
  int64_t count = 0;
  for (size_t at = text.find(wanted); at != std::string_view::npos;
       at = text.find(wanted, at + 1)) {
    ++count;
  }
  return count;
}

class Reader {
 public:
  explicit Reader(std::string_view text) : text_(text) {}

  Program read() {
    if (count_of('<', text_) > kMaxTags) {
      fail("line 1: the file is past the limit of {} tags", kMaxTags);
    }
    pugi::xml_document document;
    const pugi::xml_parse_result result =
        document.load_buffer(text_.data(), text_.size(), pugi::parse_escapes, pugi::encoding_utf8);
    if (!result) fail("line {}: broken XML: {}", line_at(result.offset), result.description());
    const pugi::xml_node algo = document.document_element();
    if (!is(algo, "algo")) {
      fail("line {}: the root element is {}, not 'algo'", line_of(algo), excerpt(algo.name()));
    }
    if (const pugi::xml_node second = algo.next_sibling("algo")) {
      fail("line {}: a file holds one <algo>, but here is a second", line_of(second));
    }
    read_algo(algo);
    return std::move(program_);
  }

 private:
  static bool is(pugi::xml_node node, std::string_view name) { return node.name() == name; }

  // Elements are mostly asked for in order, so this counts on from the last.
  int line_at(ptrdiff_t offset) {
    offset = std::clamp<ptrdiff_t>(offset, 0, std::ssize(text_));
    const auto [from, to] = std::minmax(offset, counted_);
    const auto lines = static_cast<int>(count_of('\n', text_.substr(from, to - from)));
    line_ += offset < counted_ ? -lines : lines;
    counted_ = offset;
    return line_;
  }
  int line_of(pugi::xml_node node) { return line_at(node.offset_debug()); }

  std::string_view text(pugi::xml_node node, std::string_view name) {
    if (node != listed_) {
      listed_ = node;
      attributes_.clear();
      for (auto each = node.first_attribute(); each; each = each.next_attribute()) {
        attributes_.push_back({each.name(), each.value()});
      }
    }
    const char* value = nullptr;
    for (const Named<const char*>& each : attributes_) {
      if (each.name.size() != name.size() || each.name[0] != name[0] || each.name != name) continue;
      if (value) {
        fail("line {}: <{}> has the attribute '{}' twice", line_of(node), node.name(), name);
      }
      value = each.value;
    }
    if (!value) fail("line {}: <{}> lacks the attribute {}", line_of(node), node.name(), name);
    return value;
  }

  template <typename Integer = int>
  Integer number(pugi::xml_node node, std::string_view name,
                 Integer least = std::numeric_limits<Integer>::min(),
                 Integer most = std::numeric_limits<Integer>::max()) {
    const std::string_view digits = text(node, name);
    Integer value = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
    if (error == std::errc::invalid_argument || end != digits.data() + digits.size()) {
      fail("line {}: {} is {}, which is not an integer", line_of(node), name, excerpt(digits));
    }
    if (error != std::errc() || value < least || value > most) {
      fail("line {}: {} is {}, outside its limits of {} to {}", line_of(node), name,
           excerpt(digits), least, most);
    }
    return value;
  }

  template <typename Table>
  const auto& choice(pugi::xml_node node, std::string_view name, const Table& table) {
    const std::string_view word = text(node, name);
    for (const auto& entry : table) {
      if (entry.name == word) return entry;
    }
    std::vector<std::string_view> known(table.size());
    std::transform(table.begin(), table.end(), known.begin(), [](auto& each) { return each.name; });
    fail("line {}: {} is {}, which is none of {}", line_of(node), name, excerpt(word),
         join_names(known));
  }

  void check_nesting(pugi::xml_node node, int depth) {
    if (depth > kMaxNesting) {
      fail("line {}: the file is past the limit of {} levels of nesting", line_of(node),
           kMaxNesting);
    }
    for (const pugi::xml_node child : node.children()) check_nesting(child, depth + 1);
  }

  // The runtimes skip any other elements.
  std::vector<pugi::xml_node> children(pugi::xml_node node, std::string_view name, int depth) {
    std::vector<pugi::xml_node> found;
    for (const pugi::xml_node child : node.children()) {
      if (child.type() != pugi::node_element) continue;
      if (is(child, name)) {
        found.push_back(child);
        continue;
      }
      check_nesting(child, depth + 1);
      if (std::exchange(has_skipped_, true)) continue;
      program_.warnings.push_back(
          fmt::format("line {}: the runtimes skip the element {}, so it does nothing",
                      line_of(child), excerpt(child.name())));
    }
    return found;
  }

  // Where each of these elements belongs, by its `id`.
  std::vector<int> read_ids(const std::vector<pugi::xml_node>& nodes, int count) {
    std::vector<int> ids;
    std::vector<bool> seen(count);
    for (const pugi::xml_node node : nodes) {
      const int id = number(node, "id", 0, count - 1);
      if (seen[id]) fail("line {}: a second <{}> has id {}", line_of(node), node.name(), id);
      seen[id] = true;
      ids.push_back(id);
    }
    return ids;
  }

  void read_calls(pugi::xml_node algo) {
    // Only RCCL and Azure's fork know `outofplace`, and they include the top size.
    const bool is_original = !algo.attribute("outofplace");
    program_.in_place = number(algo, "inplace", 0, 1) == 1;
    program_.out_of_place =
        is_original ? !program_.in_place : number(algo, "outofplace", 0, 1) == 1;
    if (!program_.in_place && !program_.out_of_place) {
      fail("line {}: inplace and outofplace are both 0, which allows no call", program_.line);
    }
    if (algo.attribute("minBytes")) program_.min_bytes = number<int64_t>(algo, "minBytes", 0);
    program_.max_bytes = is_original ? kDefaultMaxBytes : 0;
    if (algo.attribute("maxBytes")) program_.max_bytes = number<int64_t>(algo, "maxBytes", 0);
    if (is_original && program_.max_bytes > 1) --program_.max_bytes;
  }

  void read_algo(pugi::xml_node algo) {
    program_.line = line_of(algo);
    program_.name = algo.attribute("name").value();
    program_.operation = choice(algo, "coll", kCollectives).value;
    program_.protocol = choice(algo, "proto", kProtocols);
    program_.chunks = number<int>(algo, "nchunksperloop", 1, kMaxChunks);
    read_calls(algo);
    const int ranks = number(algo, "ngpus", 1, kMaxRanks);
    const std::vector<pugi::xml_node> gpus = children(algo, "gpu", 1);
    if (std::ssize(gpus) != ranks) {
      fail("line {}: ngpus is {}, but there are {} <gpu> elements", program_.line, ranks,
           gpus.size());
    }
    const std::vector<int> ids = read_ids(gpus, ranks);
    program_.gpus.resize(ranks);
    for (int i = 0; i < ranks; ++i) read_gpu(gpus[i], program_.gpus[ids[i]]);
  }

  void read_gpu(pugi::xml_node node, Gpu& gpu) {
    gpu.line = line_of(node);
    gpu.scratch_chunks = number<int>(node, "s_chunks", 0, kMaxChunks);
    const std::vector<pugi::xml_node> blocks = children(node, "tb", 2);
    if (blocks.size() > kMaxQueues) {
      fail("line {}: the rank is past the limit of {} <tb> elements", gpu.line, kMaxQueues);
    }
    const std::vector<int> ids = read_ids(blocks, static_cast<int>(blocks.size()));
    gpu.blocks.resize(blocks.size());
    for (size_t i = 0; i < blocks.size(); ++i) {
      Block& block = gpu.blocks[ids[i]];
      block = {number(blocks[i], "send"), number(blocks[i], "recv"), number(blocks[i], "chan")};
      for (const pugi::xml_node step : children(blocks[i], "step", 3)) {
        block.steps.push_back(read_step(step));
      }
    }
  }

  // Fields that a step ignores often hold a peer's address, or nonsense.
  Step read_step(pugi::xml_node node) {
    check_nesting(node, 4);
    Step step{.action = choice(node, "type", kActions).value,
              .awaited_block = number(node, "depid"),
              .awaited_step = number(node, "deps"),
              .label = number(node, "s", 0),
              .line = line_of(node)};
    if (step.is_nop()) return step;
    if (step.action.reads) {
      step.source = {choice(node, "srcbuf", kBuffers).value, number(node, "srcoff")};
    }
    if (step.action.writes) {
      step.destination = {choice(node, "dstbuf", kBuffers).value, number(node, "dstoff")};
    }
    step.count = number(node, "cnt");
    step.raises_flag = number(node, "hasdep", 0, 1) == 1;
    return step;
  }

  std::string_view text_;
  ptrdiff_t counted_ = 0;
  int line_ = 1;
  pugi::xml_node listed_;  // the element whose attributes these are
  std::vector<Named<const char*>> attributes_;
  bool has_skipped_ = false;
  Program program_;
};

template <typename Value, size_t kCount>
std::string_view name_in(const std::array<Named<Value>, kCount>& table, const Value& value) {
  return std::find_if(table.begin(), table.end(),
                      [&](const auto& entry) { return entry.value == value; })
      ->name;
}

void print_block(std::string& out, int id, const Block& block) {
  out += fmt::format("    <tb id=\"{}\" send=\"{}\" recv=\"{}\" chan=\"{}\">\n", id,
                     block.send_peer, block.receive_peer, block.channel);
  for (const Step& step : block.steps) {
    out += fmt::format(
        "      <step s=\"{}\" type=\"{}\" srcbuf=\"{}\" srcoff=\"{}\" dstbuf=\"{}\" dstoff=\"{}\" "
        "cnt=\"{}\" depid=\"{}\" deps=\"{}\" hasdep=\"{:d}\"/>\n",
        &step - block.steps.data(), name_in(kActions, step.action),
        name_in(kBuffers, step.source.buffer), step.source.offset,
        name_in(kBuffers, step.destination.buffer), step.destination.offset, step.count,
        step.awaited_block, step.awaited_step, step.raises_flag);
  }
  out += "    </tb>\n";
}

}  // namespace

Program parse_xml(std::string_view text) { return Reader(text).read(); }

std::string print_xml(const Program& program) {
  int channels = 1;
  for (const Gpu& gpu : program.gpus) {
    for (const Block& block : gpu.blocks) channels = std::max(channels, block.channel + 1);
  }
  std::string out = fmt::format(
      "<algo name=\"{}\" proto=\"{}\" nchannels=\"{}\" nchunksperloop=\"{}\" ngpus=\"{}\" "
      "coll=\"{}\" inplace=\"{:d}\" outofplace=\"{:d}\" minBytes=\"{}\" maxBytes=\"{}\">\n",
      escape_markup(printable(program.name)), program.protocol.name, channels, program.chunks,
      program.gpus.size(), name_in(kCollectives, program.operation), program.in_place,
      program.out_of_place, program.min_bytes, program.max_bytes);
  for (const Gpu& gpu : program.gpus) {
    out += fmt::format("  <gpu id=\"{}\" i_chunks=\"{}\" o_chunks=\"{}\" s_chunks=\"{}\">\n",
                       &gpu - program.gpus.data(), gpu.input_chunks, gpu.output_chunks,
                       gpu.scratch_chunks);
    for (int id = 0; id < std::ssize(gpu.blocks); ++id) print_block(out, id, gpu.blocks[id]);
    out += "  </gpu>\n";
  }
  out += "</algo>\n";
  return out;
}

}  // namespace plait::msccl
