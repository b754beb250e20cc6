//! Turns values into what markers carry.

use std::borrow::Cow;
use std::fmt::{self, Display, Write};
use std::os::raw::c_char;
use std::panic::{catch_unwind, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use crate::sys::{self, kind};

/// The tracer reads no more than this of a name, and less of other text.
const MAX_BYTES: usize = 4096;

/// UTF-8 that ends in its only NUL.
pub struct Text(Vec<u8>);

impl Write for Text {
    /// Drops the excess, and does not fail, since some implementations of `Display` unwrap.
    fn write_str(&mut self, more: &str) -> fmt::Result {
        let taken = &more.as_bytes()[..more.len().min(MAX_BYTES.saturating_sub(self.0.len()))];
        for (index, part) in taken.split(|&byte| byte == 0).enumerate() {
            if index > 0 {
                self.0.extend_from_slice(b"\\x00");
            }
            self.0.extend_from_slice(part);
        }
        Ok(())
    }
}

impl Display for Text {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(String::from_utf8_lossy(&self.0).trim_end_matches('\0'))
    }
}

impl Text {
    /// Formatting happens only while traced, so it must not be what makes a program panic.
    pub fn of(value: &dyn Display) -> Text {
        let mut text = Text(Vec::with_capacity(64));
        if catch_unwind(AssertUnwindSafe(|| write!(text, "{value}"))).is_err() {
            text.0.extend_from_slice(b"(panicked)");
        }
        text.0.push(0);
        text
    }

    pub fn as_ptr(&self) -> *const c_char {
        self.0.as_ptr().cast()
    }
}

/// An argument as the tracer stores it.
pub enum Argument {
    Integer(i64),
    Real(f64),
    Text(Text),
}

impl Argument {
    pub fn text(value: &dyn Display) -> Argument {
        Argument::Text(Text::of(value))
    }
}

/// With their keys. All are made before any is fired, since making one may fire markers too.
pub type Arguments = [(&'static str, Argument)];

pub fn fire_all(arguments: &Arguments, flags: u32) {
    for (key, argument) in arguments {
        let (kind, text, bits) = match argument {
            Argument::Integer(number) => (kind::ARG_INT, None, *number as u64),
            Argument::Real(number) => (kind::ARG_DOUBLE, None, number.to_bits()),
            Argument::Text(text) => (kind::ARG_STR, Some(text), 0),
        };
        let key = Text::of(&key.trim_start_matches("r#"));
        sys::fire(kind | flags, Some(&key), None, text, bits);
    }
}

/// What can be an argument as it is. Before anything else, put `%` for `Display` or `?` for `Debug`.
pub trait Value {
    #[doc(hidden)]
    fn argument(&self) -> Argument;
}

macro_rules! values {
    (|$value:ident| $body:expr, $($type:ty),*) => {$(
        impl Value for $type {
            fn argument(&self) -> Argument {
                let $value = self;
                $body
            }
        }
    )*};
}

/// Our integers are signed and have 64 bits, so larger ones become text rather than wrong.
fn integer<T: Copy + Display + TryInto<i64>>(value: &T) -> Argument {
    (*value).try_into().map_or_else(|_| Argument::text(value), Argument::Integer)
}

values!(|value| integer(value), i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, u128, usize);
values!(|value| Argument::Real(f64::from(*value)), f32);
values!(|value| Argument::Real(*value), f64);
values!(|value| Argument::text(&value), bool, char, str, String, Cow<'_, str>, fmt::Arguments<'_>);
values!(|value| Argument::text(&value.display()), Path, PathBuf);

macro_rules! pointers {
    ($($type:ty),*) => {$(
        impl<T: Value + ?Sized> Value for $type {
            fn argument(&self) -> Argument {
                T::argument(self)
            }
        }
    )*};
}

pointers!(&T, &mut T, Box<T>, Rc<T>, Arc<T>);

impl<T: Value> Value for Option<T> {
    fn argument(&self) -> Argument {
        self.as_ref().map_or_else(|| Argument::text(&"None"), T::argument)
    }
}
