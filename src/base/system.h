// What the operating system says about the host's memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>

namespace sinter {

// The least limit of this process's control groups and their parents, or INT64_MAX. `root` holds proc/ and sys/.
int64_t container_memory(const std::filesystem::path& root = "/");
// The machine's memory, or its container's if that is less.
int64_t host_memory();
// The part of that which leaves room for the interpreter and for other programs.
int64_t usable_host_memory();

// Where these bytes are a mapped file's, unchanged, the process stops holding them. They read the same afterwards.
void let_go_of_file_pages(const void* start, size_t bytes);

}  // namespace sinter
