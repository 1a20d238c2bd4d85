#include "objects.h"

#include <bit>
#include <map>
#include <set>
#include <vector>

#include "base/error.h"

// The second argument is the selector, and all registers but one scratch register reach the method unchanged.
#ifdef __x86_64__
asm(".text\n.globl objc_msgSend\n.type objc_msgSend, @function\nobjc_msgSend: jmp *(%rsi)");
#else
asm(".text\n.globl objc_msgSend\n.type objc_msgSend, %function\nobjc_msgSend: ldr x16, [x1]\nbr x16");
#endif

#define EXPORT extern "C" __attribute__((visibility("default")))

namespace harness {
namespace {

// Never destroyed, as the real runtime's state is not.
struct State {
  std::recursive_mutex mutex;
  std::set<Id> objects;
  std::map<std::string, Selector> selectors;
  std::map<std::string, Class> classes;
};
State& state() {
  static State& only = *new State;
  return only;
}
thread_local std::vector<std::vector<Id>> pools;

// The types that Sinter sends each selector with.
std::map<std::string, std::string> declared() {
#define HARNESS_DECLARED(name, receiver, selector, ...) {selector, encoding_of(std::add_pointer_t<__VA_ARGS__>())},
  return {SINTER_METAL_MESSAGES(HARNESS_DECLARED)};
#undef HARNESS_DECLARED
}

[[gnu::constructor]] void add_foundation() {
  on("retain", [](Object& self) -> Id { return ++self.retains, &self; });
  on("release", [](Object& self) { release(&self); });
  on("stringWithUTF8String:", [](Class& self, const char* text) {
    require(self.name == "NSString", "only NSString makes strings");
    return autorelease(new NSString(text));
  });
  on("UTF8String", [](NSString& self) { return self.text.c_str(); });
  on("localizedDescription", [](NSError& self) { return autorelease(new NSString(self.text)); });
}

[[gnu::destructor]] void look_for_leaks() {
  require(!option("no_leaks") || state().objects.size() == state().classes.size(), "every object must be released");
}

}  // namespace

bool is_alive(Id object) { return state().objects.contains(object); }

void release(Id object) {
  if (--as<Object>(object).retains == 0) delete object;
}

Id autorelease(Id object) { return pools.back().emplace_back(object); }

std::unique_lock<std::recursive_mutex> enter() {
  require(!pools.empty(), "a thread that sends a message needs an autorelease pool");
  return std::unique_lock(state().mutex);
}

void add_selector(Selector selector) {
  const std::string name = selector.name;
  state().selectors.emplace(name, std::move(selector));
}

EXPORT const Selector* sel_registerName(const char* name) {
  const auto found = state().selectors.find(name);
  require(found != state().selectors.end(), "a selector must be one of Metal's");
  require(found->second.encoding == declared().at(name), "a message must be sent with its method's types");
  return &found->second;
}

EXPORT Id objc_getClass(const char* name) {
  const std::scoped_lock lock(state().mutex);
  Class& found = state().classes[name];
  found.name = name;
  return &found;
}

EXPORT void* objc_autoreleasePoolPush() {
  pools.emplace_back();
  return std::bit_cast<void*>(pools.size());
}

EXPORT void objc_autoreleasePoolPop(void* token) {
  const auto lock = enter();
  require(std::bit_cast<size_t>(token) == pools.size(), "pools are drained in reverse order, on their own thread");
  for (Id object : pools.back()) release(object);
  pools.pop_back();
}

// For comparing with Apple's own: a line for each selector with its types, and for each constant with its value.
EXPORT const char* harness_describe() {
  static std::string lines;
  lines.clear();
  for (const auto& [name, types] : declared())
    lines += sinter::text(name, ' ', sel_registerName(name.c_str())->encoding, '\n');
#define HARNESS_CONSTANT(name, value) lines += #name " = " #value "\n";
  SINTER_METAL_CONSTANTS(HARNESS_CONSTANT)
#undef HARNESS_CONSTANT
  return lines.c_str();
}

}  // namespace harness

sinter::target::metal::Object::Object() { harness::state().objects.insert(this); }
sinter::target::metal::Object::~Object() { harness::state().objects.erase(this); }
