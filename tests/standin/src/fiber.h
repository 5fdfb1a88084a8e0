// Stacks that take turns on one thread. swapcontext would make a system call at every turn.
#pragma once

#include <sanitizer/asan_interface.h>

#include <cstddef>
#include <cstdint>

// Saves the registers that x86-64 calls preserve, and carries on from another such save.
__attribute__((naked, noinline)) static void swap_stacks(void **save, void *resume) {
    asm("push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15;"
        "mov %rsp, (%rdi); mov %rsi, %rsp;"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret");
}

class Fiber {
  public:
    // `body` must call entered() first, and never return.
    void prepare(char *stack, size_t size, void (*body)()) {
        stack_ = stack;
        size_ = size;
        // Six registers, where to go, and a return address for `body` that ends backtraces.
        void **frame = reinterpret_cast<void **>(stack + size) - 8;
        frame[6] = reinterpret_cast<void *>(body);
        saved_ = frame;
    }

    void resume() {
        leaving_for(stack_, size_);
        swap_stacks(&caller_, saved_);
        arrived(nullptr, nullptr);
    }

    void yield() {
        leaving_for(caller_stack_, caller_size_);
        swap_stacks(&saved_, caller_);
        entered();
    }

    void entered() {
        arrived(&caller_stack_, &caller_size_);
    }

  private:
    // ASan must be told which stack is in use.
    void leaving_for([[maybe_unused]] const void *stack, [[maybe_unused]] size_t size) {
#if __has_feature(address_sanitizer)
        __sanitizer_start_switch_fiber(&fake_stack_, stack, size);
#endif
    }

    void arrived([[maybe_unused]] const void **from, [[maybe_unused]] size_t *size) {
#if __has_feature(address_sanitizer)
        __sanitizer_finish_switch_fiber(fake_stack_, from, size);
#endif
    }

    const void *stack_, *caller_stack_;
    size_t size_, caller_size_;
    void *saved_, *caller_;
    [[maybe_unused]] void *fake_stack_; // always null: the launcher turns ASan's fake stacks off
};
