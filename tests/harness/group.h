// What a kernel that runs on the host sees of its group of threads. Each thread is a fiber.
#pragma once

struct Group {
  unsigned thread, instance;
  void (*barrier)();
  // Gives each thread of a warp the 32 pointers that they passed. They are valid until its next exchange.
  const void* const* (*exchange)(const void* own);
  // To test the self-check.
  bool spoils_matrices, spoils_shuffles, spoils_layout;
  // For a compiler that lacks _Float16.
  unsigned short (*to_half)(float);
  float (*from_half)(unsigned short);
};
