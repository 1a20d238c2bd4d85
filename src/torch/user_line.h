// Finds the place in the user's program that led to the current op.
#pragma once

#include <string>

namespace sinter::aten {

// Such as " at train.py:12", with the gradient's name in a backward pass. Empty without Python. It takes Python's lock,
// so the caller must hold no other.
std::string user_line();

}  // namespace sinter::aten
