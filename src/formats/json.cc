#include "formats/json.h"

#include <nlohmann/json.hpp>

#include "core/names.h"
#include "formats/reading.h"
#include "schedule/text.h"

namespace plait::json {
namespace {

constexpr size_t kMaxTokens = 1 << 26;

struct Position {
  int line = 1;
  bool after_newline = false;
};

// The parser tells its handler no positions, so its input counts the lines.
struct CountingIterator {
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = const char&;

  const char& operator*() const { return *at; }
  bool operator==(const CountingIterator& other) const { return at == other.at; }
  CountingIterator& operator++() {
    position->line += position->after_newline ? 1 : 0;
    position->after_newline = *at++ == '\n';
    return *this;
  }

  const char* at;
  Position* position;
};

class Handler {
 public:
  Handler(Document& document, const Position& position)
      : document_(document), position_(position) {}

  bool null() { return add(Kind::other, 0); }
  bool boolean(bool value) { return add(Kind::boolean, value ? 1 : 0); }
  bool number_integer(int64_t value) { return add(Kind::integer, value); }
  bool number_unsigned(uint64_t value) {
    return value > INT64_MAX ? null() : number_integer(static_cast<int64_t>(value));
  }
  bool number_float(double /*value*/, const std::string& /*text*/) { return null(); }
  bool binary(nlohmann::json::binary_t& /*bytes*/) { return null(); }
  bool string(const std::string& text) {
    add(Kind::string, std::ssize(document_.strings) << 32 | std::ssize(text));
    document_.strings += text;
    return true;
  }
  bool key(const std::string& text) { return string(text); }
  bool start_object(size_t /*size*/) { return open(Kind::object); }
  bool start_array(size_t /*size*/) { return open(Kind::array); }
  bool end_object() { return end_array(); }
  bool end_array() {
    document_.tokens[open_.back()].value = std::ssize(document_.tokens);
    open_.pop_back();
    return true;
  }
  bool parse_error(size_t /*offset*/, const std::string& /*token*/,
                   const std::exception& error) const {
    constexpr size_t kMostShown = 200;
    const std::string_view text = error.what();
    // What comes before the colon is the library's code for the error, and the position.
    fail("line {}: {}", position_.line,
         printable(text.substr(text.find(':') + 1, kMostShown)).substr(1));
  }

 private:
  bool add(Kind kind, int64_t value) {
    if (document_.tokens.size() == kMaxTokens) {
      fail("line {}: the file is past the limit of {} values", position_.line, kMaxTokens);
    }
    document_.tokens.push_back({kind, position_.line, value});
    return true;
  }

  bool open(Kind kind) {
    if (open_.size() == kMaxNesting) {
      fail("line {}: the file is past the limit of {} levels of nesting", position_.line,
           kMaxNesting);
    }
    open_.push_back(document_.tokens.size());
    return add(kind, 0);
  }

  Document& document_;
  const Position& position_;
  std::vector<size_t> open_;
};

}  // namespace

std::string quote(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

Document::Document(std::string_view text) {
  Position position;
  Handler handler(*this, position);
  nlohmann::json::sax_parse(CountingIterator{text.data(), &position},
                            CountingIterator{text.data() + text.size(), &position}, &handler,
                            nlohmann::json::input_format_t::json, /*strict=*/true,
                            /*ignore_comments=*/true);
}

int64_t Value::expect(Kind kind) const {
  constexpr std::array<std::string_view, 5> kNames{"an object", "an array", "a string",
                                                   "an integer", "true or false"};
  if (token().kind != kind) {
    fail("line {}: expected {} in {}", line(), kNames[static_cast<size_t>(kind)], name_);
  }
  return token().value;
}

Value Value::next(std::string_view name) const {
  const bool is_container = token().kind <= Kind::array;
  return {*document_, is_container ? static_cast<int>(token().value) : index_ + 1, name};
}

bool Value::boolean() const { return expect(Kind::boolean) != 0; }

int64_t Value::integer() const { return expect(Kind::integer); }

int Value::small_integer() const {
  if (!std::in_range<int>(integer()))
    fail("line {}: {} is too large for {}", line(), integer(), name_);
  return static_cast<int>(integer());
}

std::string_view Value::string() const {
  const int64_t place = expect(Kind::string);
  return std::string_view(document_->strings).substr(place >> 32, static_cast<uint32_t>(place));
}

std::vector<Value> Value::items() const {
  const int64_t end = expect(Kind::array);
  std::vector<Value> items;
  items.reserve(4);
  for (Value item(*document_, index_ + 1, name_); item.index_ < end; item = item.next(name_)) {
    items.push_back(item);
  }
  return items;
}

void Value::allow_keys(std::initializer_list<std::string_view> keys) const {
  const int64_t end = expect(Kind::object);
  uint64_t seen = 0;
  for (Value key(*document_, index_ + 1, ""); key.index_ < end; key = key.next("").next("")) {
    const auto* known = std::find(keys.begin(), keys.end(), key.string());
    if (known == keys.end()) {
      fail("line {}: unknown key {} in {}; the keys are {}", key.line(), excerpt(key.string()),
           name_, join_names({keys.begin(), keys.size()}));
    }
    const uint64_t bit = uint64_t{1} << (known - keys.begin());
    if ((seen & bit) != 0) fail("line {}: {} is given twice", key.line(), *known);
    seen |= bit;
  }
}

std::optional<Value> Value::find(std::string_view wanted) const {
  const int64_t end = expect(Kind::object);
  for (Value key(*document_, index_ + 1, ""); key.index_ < end; key = key.next("").next("")) {
    if (key.string() == wanted) return key.next(key.string());
  }
  return std::nullopt;
}

Value Value::operator[](std::string_view key) const {
  const std::optional<Value> value = find(key);
  if (!value) fail("line {}: the key \"{}\" is missing", line(), key);
  return *value;
}

}  // namespace plait::json
