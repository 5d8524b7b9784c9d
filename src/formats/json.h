#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace plait::json {

// A JSON string. Bytes that are not UTF-8 become U+FFFD.
std::string quote(std::string_view text);

enum class Kind : uint8_t { object, array, string, integer, boolean, other };

// A parsed text as one flat list. Unlike a tree it knows its lines, and is quick to build.
struct Document {
  struct Token {
    Kind kind;
    int line;
    int64_t value;  // a number; the token after a container; a string's offset and length
  };

  // Throws with the line and the cause. Comments are allowed.
  explicit Document(std::string_view text);

  std::vector<Token> tokens;
  std::string strings;
};

// A place in a document. Asking for what is not there throws, with the line and the value's name.
class Value {
 public:
  explicit Value(const Document& document) : Value(document, 0, "the file") {}

  int line() const { return token().line; }
  bool boolean() const;
  int64_t integer() const;
  int small_integer() const;
  std::string_view string() const;

  // An array is a range of its items.
  Value begin() const { return {*document_, index_ + 1, name_}; }
  int end() const { return static_cast<int>(expect(Kind::array)); }
  const Value& operator*() const { return *this; }
  Value& operator++() { return *this = next(name_); }
  bool operator==(int end) const { return index_ == end; }
  int size() const;
  Value item(int index) const;  // below size()

  // Throws if the object has any other key, or one of these twice.
  void allow_keys(std::initializer_list<std::string_view> keys) const;
  std::optional<Value> find(std::string_view key) const;
  Value operator[](std::string_view key) const;

 private:
  Value(const Document& document, int index, std::string_view name)
      : document_(&document), index_(index), name_(name) {}

  const Document::Token& token() const { return document_->tokens[index_]; }
  [[noreturn]] void refuse(Kind expected) const;
  int64_t expect(Kind kind) const {
    if (token().kind != kind) refuse(kind);
    return token().value;
  }
  Value next(std::string_view name) const {
    const bool is_container = token().kind <= Kind::array;
    return {*document_, is_container ? static_cast<int>(token().value) : index_ + 1, name};
  }

  const Document* document_;
  int index_;
  std::string_view name_;
};

}  // namespace plait::json
