#include "target/metal/objc.h"

#include "base/library.h"
#include "target/target.h"

namespace sinter::target::metal {

const Runtime& runtime() {
  static const Runtime loaded = [] {
    // It brings Foundation and the Objective-C runtime.
    open_library({"/System/Library/Frameworks/Metal.framework/Metal"});
    if (dlsym(RTLD_DEFAULT, "MTLCopyAllDevices") == nullptr) throw Absent("the metal target needs a Mac");
    Runtime found{};
    find_function(found.objc_msgSend, "objc_msgSend");
    find_function(found.objc_getClass, "objc_getClass");
    find_function(found.sel_registerName, "sel_registerName");
    find_function(found.objc_autoreleasePoolPush, "objc_autoreleasePoolPush");
    find_function(found.objc_autoreleasePoolPop, "objc_autoreleasePoolPop");
    find_function(found.MTLCopyAllDevices, "MTLCopyAllDevices");
    return found;
  }();
  return loaded;
}

void Release::operator()(Id object) const {
  const Pool pool;
  kRelease(object);
}

Id to_object(const std::string& text) { return kString(runtime().objc_getClass("NSString"), text.c_str()); }

std::string to_text(Id string) { return string == nullptr ? "" : kCharacters(string); }

}  // namespace sinter::target::metal
