//! The markers that are no spans.

use std::fmt::Display;

use crate::sys::{self, enabled, kind};
use crate::value::{fire_all, Argument, Arguments, Text};

/// The traced part of `annotate!`.
#[inline(always)]
pub fn annotate(arguments: &Arguments) {
    if !arguments.is_empty() {
        fire_all(arguments, 0);
    }
}

/// The traced part of `instant!`.
#[cold]
pub fn instant(name: &dyn Display, arguments: &Arguments) {
    let name = Text::of(name);
    fire_all(arguments, kind::FOR_NEXT);
    sys::fire(kind::INSTANT, Some(&name), None, None, 0);
}

/// The traced part of `log!`.
#[cold]
pub fn log(line: &dyn Display) {
    sys::fire(kind::LOG, None, None, Some(&Text::of(line)), 0);
}

/// The traced part of `counter!`.
#[cold]
pub fn counter(name: &dyn Display, value: Argument) {
    let (kind, bits) = match value {
        Argument::Integer(number) => (kind::COUNTER_INT, number as u64),
        Argument::Real(number) => (kind::COUNTER_DOUBLE, number.to_bits()),
        Argument::Text(text) => return log(&format_args!("{name} = {text}")),
    };
    sys::fire(kind, Some(&Text::of(name)), None, None, bits);
}

#[inline]
fn fire_number(kind: u32, number: u64) {
    if enabled() {
        sys::fire(kind, None, None, None, number);
    }
}

/// Starts an arrow from the current span. Ids hold for the whole trace, so never use addresses.
#[inline]
pub fn flow_out(id: u64) {
    fire_number(kind::FLOW_OUT, id);
}

/// Ends the arrow with this id at the current span.
#[inline]
pub fn flow_in(id: u64) {
    fire_number(kind::FLOW_IN, id);
}

/// The attached tracer leaves out this process's spans that begin before [`resume`].
pub fn pause() {
    fire_number(kind::PAUSE, 0);
}

/// Ends a pause.
pub fn resume() {
    fire_number(kind::RESUME, 0);
}

/// Marks a moment worth keeping, which fires the flight recorder.
pub fn snapshot(reason: impl Display) {
    if enabled() {
        sys::fire(kind::SNAPSHOT, Some(&Text::of(&reason)), None, None, 0);
    }
}
