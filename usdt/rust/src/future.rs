//! Spans around futures.

use std::fmt::Display;
use std::future::Future;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use crate::sys::kind;
use crate::value::{fire_all, Arguments, Text};
use crate::visits::{self, Identity};

/// A span that belongs to no thread, and ends when this is dropped.
#[must_use = "the span ends at once unless something keeps it"]
pub struct AsyncSpan(Option<Arc<Identity>>);

/// While this lives, its thread works for an [`AsyncSpan`].
struct Visit<'span>(&'span Arc<Identity>);

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        visits::leave(self.0);
    }
}

impl AsyncSpan {
    #[doc(hidden)]
    #[inline]
    pub fn untraced() -> AsyncSpan {
        AsyncSpan(None)
    }

    #[doc(hidden)]
    #[cold]
    pub fn begin(
        name: &dyn Display,
        group: Option<&dyn Display>,
        arguments: &Arguments,
    ) -> AsyncSpan {
        let identity = Identity::new(Text::of(name), group.map(Text::of));
        fire_all(arguments, kind::FOR_NEXT);
        identity.fire(kind::ASYNC_BEGIN);
        AsyncSpan(Some(identity))
    }

    /// Does work for the span, which gets the spans that begin there, and the thread's time.
    #[inline]
    pub fn in_scope<T>(&self, work: impl FnOnce() -> T) -> T {
        let _visit = self.0.as_ref().map(|identity| {
            visits::enter(identity);
            Visit(identity)
        });
        work()
    }

    /// Makes each poll of a future work for the span, which ends with that future.
    pub fn wrap<F: Future>(self, future: F) -> InSpan<F> {
        InSpan { future, span: self }
    }
}

impl Drop for AsyncSpan {
    #[inline]
    fn drop(&mut self) {
        if let Some(identity) = &self.0 {
            identity.fire(kind::ASYNC_END);
        }
    }
}

/// What [`AsyncSpan::wrap`] returns.
#[must_use = "a future does nothing unless it is awaited"]
pub struct InSpan<F> {
    // First, so that the spans inside a cancelled future end before this one.
    future: F,
    span: AsyncSpan,
}

impl<F: Future> Future for InSpan<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        // SAFETY: `future` is never moved out, and `InSpan` is `Unpin` only if that is.
        let (future, span) = unsafe {
            let this = self.get_unchecked_mut();
            (Pin::new_unchecked(&mut this.future), &mut this.span)
        };
        let result = span.in_scope(|| future.poll(context));
        if result.is_ready() {
            *span = AsyncSpan::untraced();
        }
        result
    }
}
