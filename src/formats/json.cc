#include "formats/json.h"

#include <nlohmann/json.hpp>

#include "core/names.h"
#include "formats/reading.h"
#include "schedule/text.h"

namespace plait::json {
namespace {

constexpr size_t kMaxTokens = 1 << 26;

// How far the parser has read.
class Position {
 public:
  explicit Position(std::string_view text)
      : read(text.data()), text_(text), line_end_(text.find('\n')) {}

  // Of the last character read.
  int line() {
    for (; line_end_ < text_.size() && text_.data() + line_end_ + 1 < read; ++line_) {
      line_end_ = text_.find('\n', line_end_ + 1);
    }
    return line_;
  }

  const char* read;

 private:
  std::string_view text_;
  size_t line_end_;
  int line_ = 1;
};

// The parser tells its handler no positions, so its input does.
struct TellingIterator {
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = const char&;

  const char& operator*() const { return *at; }
  bool operator==(const TellingIterator& other) const { return at == other.at; }
  TellingIterator& operator++() {
    position->read = ++at;
    return *this;
  }

  const char* at;
  Position* position;
};

class Handler {
 public:
  Handler(Document& document, Position& position) : document_(document), position_(position) {}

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
    // The library starts with its code for the error, and for bad syntax with the position.
    std::string_view text = error.what();
    text.remove_prefix(text.find("] ") + 2);
    if (text.starts_with("parse error")) text.remove_prefix(text.find(": ") + 2);
    fail("line {}: {}", position_.line(), printable(text.substr(0, kMostShown)));
  }

 private:
  bool add(Kind kind, int64_t value) {
    if (document_.tokens.size() == kMaxTokens) {
      fail("line {}: the file is past the limit of {} values", position_.line(), kMaxTokens);
    }
    document_.tokens.push_back({kind, position_.line(), value});
    return true;
  }

  bool open(Kind kind) {
    if (open_.size() == kMaxNesting) {
      fail("line {}: the file is past the limit of {} levels of nesting", position_.line(),
           kMaxNesting);
    }
    open_.push_back(document_.tokens.size());
    return add(kind, 0);
  }

  Document& document_;
  Position& position_;
  std::vector<size_t> open_;
};

}  // namespace

std::string quote(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

Document::Document(std::string_view text) {
  tokens.reserve(std::min(text.size() / 4, kMaxTokens));
  strings.reserve(text.size());
  Position position(text);
  Handler handler(*this, position);
  nlohmann::json::sax_parse(TellingIterator{text.data(), &position},
                            TellingIterator{text.data() + text.size(), &position}, &handler,
                            nlohmann::json::input_format_t::json, /*strict=*/true,
                            /*ignore_comments=*/true);
}

void Value::refuse(Kind expected) const {
  constexpr std::array<std::string_view, 5> kNames{"an object", "an array", "a string",
                                                   "an integer", "true or false"};
  fail("line {}: expected {} in {}", line(), kNames[static_cast<size_t>(expected)], name_);
}

bool Value::boolean() const { return expect(Kind::boolean) != 0; }

int64_t Value::integer() const { return expect(Kind::integer); }

int Value::small_integer() const {
  if (!std::in_range<int>(integer())) {
    fail("line {}: {} is too large for {}", line(), integer(), name_);
  }
  return static_cast<int>(integer());
}

std::string_view Value::string() const {
  const int64_t place = expect(Kind::string);
  return std::string_view(document_->strings).substr(place >> 32, static_cast<uint32_t>(place));
}

int Value::size() const {
  int size = 0;
  for (Value item = begin(); item != end(); ++item) ++size;
  return size;
}

Value Value::item(int index) const {
  Value item = begin();
  for (int i = 0; i < index; ++i) ++item;
  return item;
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
