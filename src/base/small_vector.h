// A vector that keeps its first few elements inline, so that recording and planning seldom allocate.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <type_traits>
#include <utility>

namespace sinter {

template <class T, size_t kInline>
class SmallVector {
 public:
  using value_type = T;

  SmallVector() {}  // NOLINT(modernize-use-equals-default): a defaulted one would let `{}` zero the inline bytes
  explicit SmallVector(size_t count, const T& value = T()) { resize(count, value); }
  SmallVector(std::initializer_list<T> values) { append(values.begin(), values.end()); }
  template <std::forward_iterator It>
  SmallVector(It first, It last) {
    append(first, last);
  }
  SmallVector(const SmallVector& other) {
    if (!copy_inline(other)) append(other.begin(), other.end());
  }
  SmallVector(SmallVector&& other) noexcept { take(other); }
  ~SmallVector() { reset(); }

  SmallVector& operator=(const SmallVector& other) {
    if (this != &other) {
      clear();
      append(other.begin(), other.end());
    }
    return *this;
  }
  SmallVector& operator=(SmallVector&& other) noexcept {
    if (this != &other) {
      reset();
      take(other);
    }
    return *this;
  }

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* data() { return data_; }
  const T* data() const { return data_; }
  T* begin() { return data_; }
  const T* begin() const { return data_; }
  T* end() { return data_ + size_; }
  const T* end() const { return data_ + size_; }
  T& operator[](size_t i) { return data_[i]; }
  const T& operator[](size_t i) const { return data_[i]; }
  T& front() { return data_[0]; }
  const T& front() const { return data_[0]; }
  T& back() { return data_[size_ - 1]; }
  const T& back() const { return data_[size_ - 1]; }

  void push_back(T value) {
    reserve(size_ + 1);
    std::construct_at(data_ + size_++, std::move(value));
  }
  void pop_back() { std::destroy_at(data_ + --size_); }
  template <class It>
  void append(It first, It last) {
    reserve(size_ + std::distance(first, last));
    T* to = end();
    for (; first != last; ++first) std::construct_at(to++, *first);
    size_ = static_cast<uint32_t>(to - data_);
  }
  void insert(const T* position, T value) {
    const auto index = position - data_;
    push_back(std::move(value));
    std::rotate(begin() + index, end() - 1, end());
  }
  void erase(T* position) {
    std::move(position + 1, end(), position);
    pop_back();
  }
  void resize(size_t count, const T& value = T()) {
    while (size_ > count) pop_back();
    while (size_ < count) push_back(value);
  }
  void clear() {
    std::destroy(begin(), end());
    size_ = 0;
  }

  friend bool operator==(const SmallVector& a, const SmallVector& b) {
    if (a.size_ != b.size_) return false;
    for (size_t i = 0; i < a.size_; ++i) {
      if (!(a[i] == b[i])) return false;
    }
    return true;
  }

 private:
  T* inline_data() { return reinterpret_cast<T*>(inline_); }

  // Copying all the inline bytes takes no loop.
  bool copy_inline(const SmallVector& other) {
    if (!std::is_trivially_copyable_v<T> || other.capacity_ != kInline) return false;
    std::memcpy(inline_, other.inline_, sizeof inline_);
    size_ = other.size_;
    return true;
  }
  void reserve(size_t count) {
    if (count > capacity_) [[unlikely]]
      grow(count);
  }
  [[gnu::noinline]] void grow(size_t count) {
    const size_t size = size_;
    const size_t capacity = std::max(count, size_t{2} * capacity_);
    T* grown = std::allocator<T>().allocate(capacity);
    std::uninitialized_move(begin(), end(), grown);
    reset();
    data_ = grown;
    size_ = static_cast<uint32_t>(size);
    capacity_ = static_cast<uint32_t>(capacity);
  }
  void reset() {
    clear();
    if (data_ != inline_data()) std::allocator<T>().deallocate(data_, capacity_);
    data_ = inline_data();
    capacity_ = kInline;
  }
  void take(SmallVector& other) {
    if (copy_inline(other)) {
      other.size_ = 0;
    } else if (other.data_ == other.inline_data()) {
      for (T& value : other) std::construct_at(data_ + size_++, std::move(value));
      other.clear();
    } else {
      data_ = std::exchange(other.data_, other.inline_data());
      size_ = std::exchange(other.size_, 0);
      capacity_ = std::exchange(other.capacity_, kInline);
    }
  }

  T* data_ = inline_data();
  uint32_t size_ = 0;
  uint32_t capacity_ = kInline;
  alignas(T) std::byte inline_[kInline * sizeof(T)];
};

}  // namespace sinter
