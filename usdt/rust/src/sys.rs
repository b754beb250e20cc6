//! The functions of markers.c, and on other platforms their stand-ins.

use std::os::raw::c_char;
use std::ptr::null;

use crate::value::Text;

/// The kinds of marker, as in tracebpf/abi.h.
pub mod kind {
    pub const ARG_INT: u32 = 3;
    pub const ARG_DOUBLE: u32 = 4;
    pub const ARG_STR: u32 = 5;
    pub const ASYNC_BEGIN: u32 = 6;
    pub const ASYNC_END: u32 = 7;
    pub const INSTANT: u32 = 10;
    pub const LOG: u32 = 11;
    pub const COUNTER_INT: u32 = 12;
    pub const COUNTER_DOUBLE: u32 = 13;
    pub const FLOW_OUT: u32 = 14;
    pub const FLOW_IN: u32 = 15;
    pub const PAUSE: u32 = 16;
    pub const RESUME: u32 = 17;
    pub const SNAPSHOT: u32 = 18;
    pub const ASYNC_ENTER: u32 = 19;
    pub const ASYNC_LEAVE: u32 = 20;
    /// With an argument's kind: it is for the thread's next instant or async begin.
    pub const FOR_NEXT: u32 = 0x100;
}

/// A span on the stack. The serial number is 0 if it began untraced.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Begun {
    pub serial: u64,
    pub frame: usize,
}

macro_rules! declare {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {
        #[cfg(traceable)]
        extern "C" {
            $(pub fn $name($($argument: $type),*) $(-> $result)?;)*
        }
        $(
            #[cfg(not(traceable))]
            pub unsafe fn $name($(_: $type),*) $(-> $result)? {
                Default::default()
            }
        )*
    };
}

type Chars = *const c_char;

declare! {
    fn tracebpf_rust_new_id() -> u64;
    fn tracebpf_rust_fire(kind: u32, name: Chars, group: Chars, text: Chars, value: u64);
    fn tracebpf_rust_begin(site: Chars) -> Begun;
    fn tracebpf_rust_begin_named(site: Chars, name: Chars, group: Chars) -> Begun;
    fn tracebpf_rust_end(site: Chars, serial: u64, frame: usize) -> u64;
    fn tracebpf_rust_end_unseen(site: Chars);
}

/// Whether a tracer is attached.
#[inline(always)]
pub fn enabled() -> bool {
    #[cfg(traceable)]
    {
        #[derive(Clone, Copy)]
        #[repr(C, packed(2))]
        struct Semaphore(u32);
        extern "C" {
            static mut tracebpf_v2_semaphore: Semaphore;
        }
        // SAFETY: only the kernel writes it, and any value will do.
        let Semaphore(count) = unsafe { std::ptr::addr_of!(tracebpf_v2_semaphore).read_volatile() };
        count != 0
    }
    #[cfg(not(traceable))]
    false
}

pub fn new_id() -> u64 {
    // SAFETY: it takes nothing.
    unsafe { tracebpf_rust_new_id() }
}

pub fn chars(text: Option<&Text>) -> Chars {
    text.map_or(null(), Text::as_ptr)
}

pub fn fire(kind: u32, name: Option<&Text>, group: Option<&Text>, text: Option<&Text>, value: u64) {
    // SAFETY: each string is null or ends in a NUL, and none is kept.
    unsafe { tracebpf_rust_fire(kind, chars(name), chars(group), chars(text), value) }
}
