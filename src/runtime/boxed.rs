//! Builds a large value on the heap, without a copy on the stack.
//!
//! Most of a new future is room for the state that it will have later. `Box::pin` copies all of that room
//! from the stack, which costs a call several kilobytes of cache misses. If the box is allocated first, the
//! compiler writes only what the future starts with.

use std::pin::Pin;

#[inline(always)]
pub fn boxed<T>(make: impl FnOnce() -> T) -> Box<T> {
    let place = Box::new_uninit();
    Box::write(place, make())
}

#[inline(always)]
pub fn pinned<F>(make: impl FnOnce() -> F) -> Pin<Box<F>> {
    Box::into_pin(boxed(make))
}
