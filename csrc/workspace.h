// Divides the caller's scratch buffer into arrays. Run without a buffer, the same code sizes it.
#pragma once

#include <cstddef>
#include <stdexcept>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(address, size) ((void)0)
#endif

namespace poptimal {

class Workspace {
 public:
  static constexpr size_t kAlignment = 256;

  Workspace() = default;
  Workspace(void* buffer, size_t bytes) : buffer_(static_cast<char*>(buffer)), bytes_(bytes) {
    ASAN_POISON_MEMORY_REGION(buffer_, bytes_);
  }
  Workspace(const Workspace&) = delete;
  ~Workspace() { ASAN_UNPOISON_MEMORY_REGION(buffer_, bytes_); }

  // A gap follows each array, so that AddressSanitizer sees one run into the next.
  template <class T>
  __attribute__((always_inline)) T* take(size_t count) {
    const size_t start = used_;
    used_ += (count * sizeof(T) / kAlignment + 1) * kAlignment;
    if (!buffer_) return nullptr;
    if (used_ > bytes_) throw std::invalid_argument("the workspace is too small for this batch");
    ASAN_UNPOISON_MEMORY_REGION(buffer_ + start, count * sizeof(T));
    return reinterpret_cast<T*>(buffer_ + start);
  }

  size_t used() const { return used_; }
  size_t bytes() const { return bytes_; }

 private:
  char* buffer_ = nullptr;
  size_t bytes_ = 0, used_ = 0;
};

}  // namespace poptimal
