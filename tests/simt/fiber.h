// Switching between stacks. swapcontext makes a system call, which is thirty times slower than the
// assembly, so it serves only on other processors.
#pragma once

#include <cstddef>

#ifdef __x86_64__

extern "C" void simt_switch(void** save, void* load);
asm(R"(
  .text
  .globl simt_switch
  .hidden simt_switch
simt_switch:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
)");

struct Fiber {
  void* top;

  // `entry` must never return.
  void start(char* stack, size_t bytes, void (*entry)()) {
    void** frame = reinterpret_cast<void**>(stack + bytes) - 8;  // six registers, entry, padding
    frame[6] = reinterpret_cast<void*>(entry);
    frame[7] = nullptr;
    top = frame;
  }
  void switch_to(Fiber& other) { simt_switch(&top, other.top); }
};

#else

#include <ucontext.h>

struct Fiber {
  ucontext_t context;

  void start(char* stack, size_t bytes, void (*entry)()) {
    getcontext(&context);
    context.uc_stack = {stack, 0, bytes};
    makecontext(&context, entry, 0);
  }
  void switch_to(Fiber& other) { swapcontext(&context, &other.context); }
};

#endif
