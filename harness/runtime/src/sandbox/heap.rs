//! The script's heap limit.
//!
//! QuickJS's own limit throws an error that a script can catch, and leaves no room to build that
//! error, which then arrives as `null`. This one remembers that it was hit, and then opens a
//! reserve for the error and its stack trace.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ptr;
use std::rc::Rc;

use rquickjs::allocator::{Allocator, RustAllocator};

const RESERVE: usize = 1 << 20;

pub struct Heap {
    used: usize,
    limit: usize,
    exhausted: Rc<Cell<bool>>,
}

impl Heap {
    /// `exhausted` is set at the first allocation that is refused.
    pub fn new(limit: usize, exhausted: Rc<Cell<bool>>) -> Self {
        Self {
            used: 0,
            limit: limit.min(isize::MAX as usize),
            exhausted,
        }
    }

    /// Calls `allocate` if a block of `size` bytes fits in place of one of `replaced` bytes.
    fn within_limit(
        &mut self,
        size: usize,
        replaced: usize,
        allocate: impl FnOnce() -> *mut u8,
    ) -> *mut u8 {
        let others = self.used - replaced;
        let limit = self.limit + if self.exhausted.get() { RESERVE } else { 0 };
        let fits = others.saturating_add(size) <= limit;
        let block = if fits { allocate() } else { ptr::null_mut() };
        if !block.is_null() {
            // SAFETY: every caller's `allocate` returns a live block from `RustAllocator`.
            self.used = others + unsafe { RustAllocator::usable_size(block) };
        } else if size > 0 {
            self.exhausted.set(true);
        }
        block
    }
}

// SAFETY: every block comes from `RustAllocator` and goes back to it unchanged. A refusal is a
// null pointer, which the trait allows.
unsafe impl Allocator for Heap {
    fn alloc(&mut self, size: usize) -> *mut u8 {
        self.within_limit(size, 0, || RustAllocator.alloc(size))
    }

    fn calloc(&mut self, count: usize, size: usize) -> *mut u8 {
        self.within_limit(count.saturating_mul(size), 0, || {
            RustAllocator.calloc(count, size)
        })
    }

    unsafe fn dealloc(&mut self, block: *mut u8) {
        // SAFETY: the caller passes a live block from this allocator.
        unsafe {
            self.used -= RustAllocator::usable_size(block);
            RustAllocator.dealloc(block);
        }
    }

    unsafe fn realloc(&mut self, block: *mut u8, size: usize) -> *mut u8 {
        if block.is_null() {
            return self.alloc(size);
        }
        // SAFETY: the caller passes a live block from this allocator.
        unsafe {
            let replaced = RustAllocator::usable_size(block);
            self.within_limit(size, replaced, || RustAllocator.realloc(block, size))
        }
    }

    unsafe fn usable_size(block: *mut u8) -> usize {
        // SAFETY: the caller passes a live block from this allocator.
        unsafe { RustAllocator::usable_size(block) }
    }
}
