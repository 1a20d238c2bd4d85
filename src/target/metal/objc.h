// Just enough Objective-C: typed messages, ownership and autorelease pools.
#pragma once

#include <memory>
#include <string>

#include "target/metal/messages.h"

namespace sinter::target::metal {

struct Runtime {
  void (*objc_msgSend)();
  Id (*objc_getClass)(const char*);
  const void* (*sel_registerName)(const char*);
  void* (*objc_autoreleasePoolPush)();
  void (*objc_autoreleasePoolPop)(void*);
  Id (*MTLCopyAllDevices)();
};
// Throws Absent if there is no Metal.
const Runtime& runtime();

template <class Tag, class Function>
struct Message;

template <class Tag, class Result, class... Arguments>
struct Message<Tag, Result(Arguments...)> {
  static const void* selector() {
    static const void* const kSelector = runtime().sel_registerName(Tag::kText);
    return kSelector;
  }
  // objc_msgSend must be called as the very function that it jumps to.
  Result operator()(Id receiver, Arguments... arguments) const {
    using Function = Result(Id, const void*, Arguments...);
    return reinterpret_cast<Function*>(runtime().objc_msgSend)(receiver, selector(), arguments...);
  }
};

#define SINTER_MESSAGE(name, receiver, selector, ...) \
  struct name##Tag {                                  \
    static constexpr const char* kText = selector;    \
  };                                                  \
  inline constexpr Message<name##Tag, __VA_ARGS__> name;
SINTER_METAL_MESSAGES(SINTER_MESSAGE)
#undef SINTER_MESSAGE

// Whatever talks to Metal does so inside one of these, on whichever thread it is, or Metal's temporaries would leak.
class Pool {
 public:
  Pool() : runtime_(runtime()), token_(runtime_.objc_autoreleasePoolPush()) {}
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool() { runtime_.objc_autoreleasePoolPop(token_); }

 private:
  const Runtime& runtime_;
  void* token_;
};

struct Release {
  void operator()(Id object) const;
};
// Takes the result of a message that starts with "new", or of kRetain.
using Owned = std::unique_ptr<Object, Release>;

// It lasts as long as the pool.
Id to_object(const std::string& text);
// Empty for nil.
std::string to_text(Id string);

}  // namespace sinter::target::metal
