//! The async spans that a thread has entered.

// Clippy 1.63 objects to what `thread_local!` expands to.
#![allow(clippy::declare_interior_mutable_const)]

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use crate::sys::{self, kind};
use crate::value::Text;

/// What pairs the markers of an async span.
pub struct Identity {
    name: Text,
    group: Option<Text>,
    id: u64,
}

impl Identity {
    pub fn new(name: Text, group: Option<Text>) -> Arc<Identity> {
        Arc::new(Identity { name, group, id: sys::new_id() })
    }

    pub fn fire(&self, kind: u32) {
        sys::fire(kind, Some(&self.name), self.group.as_ref(), None, self.id);
    }
}

type Visits = Vec<Arc<Identity>>;

thread_local! {
    static VISITS: RefCell<Visits> = const { RefCell::new(Vec::new()) };
    /// Apart, because a value with no destructor is quicker to reach.
    static HAS_VISITS: Cell<bool> = const { Cell::new(false) };
}

/// Does nothing once the thread is being torn down.
fn with_visits(change: impl FnOnce(&mut Visits)) {
    let _ = VISITS.try_with(|visits| {
        let mut visits = visits.borrow_mut();
        change(&mut visits);
        HAS_VISITS.with(|flag| flag.set(!visits.is_empty()));
    });
}

/// Visits nest, so to get at one, those that began since have to be left, and entered again.
fn step_out(visits: &[Arc<Identity>], meanwhile: impl FnOnce()) {
    for _ in visits {
        sys::fire(kind::ASYNC_LEAVE, None, None, None, 0);
    }
    meanwhile();
    for span in visits {
        span.fire(kind::ASYNC_ENTER);
    }
}

#[cfg(feature = "tracing")]
#[inline]
pub fn any() -> bool {
    HAS_VISITS.with(Cell::get)
}

pub fn enter(span: &Arc<Identity>) {
    with_visits(|visits| {
        span.fire(kind::ASYNC_ENTER);
        visits.push(span.clone());
    });
}

/// Does nothing if the thread entered it while untraced.
pub fn leave(span: &Arc<Identity>) {
    with_visits(|visits| {
        if let Some(index) = visits.iter().rposition(|other| Arc::ptr_eq(span, other)) {
            visits.remove(index);
            step_out(&visits[index..], || sys::fire(kind::ASYNC_LEAVE, None, None, None, 0));
        }
    });
}

/// Fires markers as if `parent`, or else no async span, were the one entered last.
#[cfg(feature = "tracing")]
pub fn under(parent: Option<&Arc<Identity>>, fire: impl FnOnce()) {
    with_visits(|visits| match (parent, visits.last()) {
        (None, _) => step_out(visits, fire),
        (Some(parent), Some(last)) if Arc::ptr_eq(parent, last) => fire(),
        (Some(parent), _) => {
            parent.fire(kind::ASYNC_ENTER);
            fire();
            sys::fire(kind::ASYNC_LEAVE, None, None, None, 0);
        }
    });
}
