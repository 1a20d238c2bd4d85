// Runs another program, with no shell in between.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace sinter {

// The executable file that a shell would run for `name`.
std::optional<std::filesystem::path> find_program(const std::string& name);

class Process {
 public:
  // Starts command[0], a path, with its output going to the file `log`.
  Process(const std::vector<std::string>& command, std::filesystem::path log);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process() { succeeded(); }

  // Waits for the program to end.
  bool succeeded();
  std::string output() const;

 private:
  std::filesystem::path log_;
  pid_t id_ = 0;
  int status_ = 0;
};

}  // namespace sinter
