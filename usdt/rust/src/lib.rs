//! Span markers that cost next to nothing until `sudo tracebpf -p PID` attaches.
//!
//! ```
//! fn parse(input: &str) -> usize {
//!     let _span = tracebpf::span!("parse", bytes = input.len());
//!     input.split_whitespace().count()
//! }
//! ```
//!
//! With the feature `tracing`, `layer()` records the spans of that crate. On any platform but Linux
//! on x86-64 or arm64, the markers do nothing.

#![warn(missing_docs)]

mod future;
mod guard;
#[cfg(feature = "tracing")]
mod layer;
mod macros;
mod markers;
mod sys;
mod value;
mod visits;

pub use future::{AsyncSpan, InSpan};
pub use guard::Guard;
#[cfg(feature = "tracing")]
pub use layer::{layer, Layer};
pub use markers::{flow_in, flow_out, pause, resume, snapshot};
pub use sys::enabled;
pub use value::Value;

/// What the macros expand to.
#[doc(hidden)]
pub mod __private {
    pub use crate::guard::{rarely, Site};
    pub use crate::markers::{annotate, counter, instant, log};
}
