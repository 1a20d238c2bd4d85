// The Objective-C runtime's stand-in. It knows each object's class and retain count, and each selector's types.
#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "harness.h"
#include "target/metal/messages.h"

struct sinter::target::metal::Object {
  Object();
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  virtual ~Object();

  int retains = 1;
};

namespace harness {

using sinter::target::metal::Id;
using sinter::target::metal::Object;
using sinter::target::metal::Size;

struct Class final : Object {
  std::string name;
};
struct NSString final : Object {
  explicit NSString(std::string text) : text(std::move(text)) {}
  std::string text;
};
struct NSError final : Object {
  explicit NSError(std::string text) : text(std::move(text)) {}
  std::string text;
};

bool is_alive(Id object);
void release(Id object);
Id autorelease(Id object);
// Holds the lock on all objects, and requires the thread to have a pool.
std::unique_lock<std::recursive_mutex> enter();

template <class T>
T& as(Id object) {
  require(is_alive(object), "an object must not be nil, or used after its last release");
  require(dynamic_cast<T*>(object) != nullptr, "an object must be of the class that the message is for");
  return *static_cast<T*>(object);
}

template <class T>
std::shared_ptr<T> retained(T& object) {
  ++object.retains;
  return {&object, release};
}

// As Objective-C writes types.
template <class T>
constexpr const char* kEncoding = nullptr;
// clang-format off
template <> inline constexpr const char* kEncoding<void> = "v";
template <> inline constexpr const char* kEncoding<bool> = "Z";
template <> inline constexpr const char* kEncoding<int64_t> = "q";
template <> inline constexpr const char* kEncoding<uint64_t> = "Q";
template <> inline constexpr const char* kEncoding<double> = "d";
template <> inline constexpr const char* kEncoding<Id> = "@";
template <> inline constexpr const char* kEncoding<Id*> = "^@";
template <> inline constexpr const char* kEncoding<const Id*> = "^@";
template <> inline constexpr const char* kEncoding<void*> = "^v";
template <> inline constexpr const char* kEncoding<const void*> = "^v";
template <> inline constexpr const char* kEncoding<const char*> = "*";
template <> inline constexpr const char* kEncoding<Size> = "{MTLSize=QQQ}";
// clang-format on

template <class Result, class... Arguments>
std::string encoding_of(Result (*)(Arguments...)) {
  return (std::string(kEncoding<Result>) + ... + (std::string(" ") + kEncoding<Arguments>));
}

// What a SEL points to. objc_msgSend jumps to its first member.
struct Selector {
  void (*function)();
  std::string name, encoding;
};
void add_selector(Selector selector);

template <class Method, class Result, class Self, class... Arguments>
void implement(const char* name, Result (Method::*)(Self&, Arguments...) const) {
  const auto receive = [](Id self, const Selector* /*selector*/, Arguments... arguments) {
    const auto lock = enter();
    return Method()(as<Self>(self), arguments...);
  };
  add_selector(
      {reinterpret_cast<void (*)()>(+receive), name, encoding_of(static_cast<Result (*)(Arguments...)>(nullptr))});
}

// Gives the selector a method: a lambda that takes its receiver and its arguments.
template <class Method>
void on(const char* selector, Method /*method*/) {
  implement<Method>(selector, &Method::operator());
}

}  // namespace harness
