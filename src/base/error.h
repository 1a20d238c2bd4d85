// Errors. The kind tells the user's mistakes from Sinter's own, and picks the exception that PyTorch raises.
#pragma once

#include <cstdint>
#include <locale>
#include <sstream>
#include <stdexcept>
#include <string>

namespace sinter {

template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream out;
  out.imbue(std::locale::classic());  // the global locale may group digits, and this prints kernel source
  (out << ... << parts);
  return std::move(out).str();
}

class Error : public std::runtime_error {
 public:
  enum class Kind : uint8_t { Runtime, Index, Value, OutOfMemory, Internal };

  Error(Kind kind, const std::string& message) : std::runtime_error("sinter: " + message), kind_(kind) {}
  Kind kind() const { return kind_; }
  // Without the name in front.
  std::string message() const { return what() + sizeof("sinter:"); }
  // The same error with a further sentence.
  Error with(const std::string& more) const { return {kind_, message() + more}; }

 private:
  Kind kind_;
};

template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw Error(Error::Kind::Runtime, text(parts...));
}

}  // namespace sinter

// States an invariant of Sinter's own. The message's parts are evaluated only on failure.
#define SINTER_ASSERT(condition, ...)                                                            \
  do {                                                                                           \
    if (!(condition)) [[unlikely]]                                                               \
      throw ::sinter::Error(::sinter::Error::Kind::Internal,                                     \
                            ::sinter::text("internal fault, please report it: ", __func__, ": ", \
                                           #condition __VA_OPT__(, ": ", ) __VA_ARGS__));        \
  } while (false)
