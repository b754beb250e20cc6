//! Spans on a thread's stack.

use std::fmt::Display;
use std::marker::PhantomData;

use crate::sys::{self, kind, Begun};
use crate::value::Text;

/// The constants of one `span!`.
pub struct Site {
    /// As tracebpf/abi.h lays it out, with the NUL.
    pub text: &'static str,
    /// The name as it is written.
    pub source: &'static str,
}

impl Site {
    /// Whether the tracer can take the name from the site, so that no marker has to copy it.
    pub const fn holds_name(&self) -> bool {
        let bytes = self.source.as_bytes();
        if bytes.len() < 2
            || bytes.len() > 255
            || bytes[0] != b'"'
            || bytes[bytes.len() - 1] != b'"'
        {
            return false;
        }
        let mut index = 1;
        while index < bytes.len() - 1 {
            if matches!(bytes[index], b'"' | b'\\' | 0..=31) {
                return false;
            }
            index += 1;
        }
        true
    }
}

/// A span that ends when this is dropped. It stays on its thread, so it is not `Send`.
#[must_use = "the span ends at once unless a variable keeps it: write `let _span = ...`"]
pub struct Guard {
    site: &'static Site,
    begun: Begun,
    /// A name that the site lacks, in case the span ends as an async one.
    name: Option<Box<Text>>,
    thread: PhantomData<*const ()>,
}

#[doc(hidden)]
impl Guard {
    #[inline(always)]
    pub fn untraced(site: &'static Site) -> Guard {
        Guard { site, begun: Begun::default(), name: None, thread: PhantomData }
    }

    /// Always inlined, since the tracer tells calls apart by the caller's frame.
    #[inline(always)]
    pub fn begin(site: &'static Site) -> Guard {
        // SAFETY: the tracer alone reads a site.
        let begun = unsafe { sys::tracebpf_rust_begin(site.text.as_ptr().cast()) };
        Guard { site, begun, name: None, thread: PhantomData }
    }

    #[inline(always)]
    pub fn begin_named(
        site: &'static Site,
        name: &dyn Display,
        group: Option<&dyn Display>,
    ) -> Guard {
        let (name, group) = (Box::new(Text::of(name)), group.map(Text::of));
        let text = site.text.as_ptr().cast();
        // SAFETY: likewise, and the strings end in NULs.
        let begun = unsafe {
            sys::tracebpf_rust_begin_named(text, name.as_ptr(), sys::chars(group.as_ref()))
        };
        Guard { site, begun, name: Some(name), thread: PhantomData }
    }
}

#[cold]
fn end_async(site: &Site, name: Option<&Text>, id: u64) {
    let literal = Text::of(&site.source.trim_matches('"'));
    sys::fire(kind::ASYNC_END, name.or(Some(&literal)), None, None, id);
}

/// Tells the compiler to lay the code that calls it out of the way.
#[cold]
#[inline(always)]
pub fn rarely() {}

impl Drop for Guard {
    #[inline(always)]
    fn drop(&mut self) {
        let site = self.site.text.as_ptr().cast();
        if self.begun.serial != 0 {
            rarely();
            // SAFETY: the tracer alone reads a site.
            let id = unsafe { sys::tracebpf_rust_end(site, self.begun.serial, self.begun.frame) };
            if id != 0 {
                end_async(self.site, self.name.as_deref(), id);
            }
        } else if sys::enabled() {
            rarely();
            // SAFETY: likewise.
            unsafe { sys::tracebpf_rust_end_unseen(site) }
        }
    }
}
