//! The markers. None evaluates its arguments while untraced.

/// A span on this thread's stack, until the [`Guard`](crate::Guard) that it returns is dropped.
///
/// ```
/// # let (path, size) = (std::path::Path::new("a"), 3);
/// let _span = tracebpf::span!("parse");
/// let _span = tracebpf::span!(group: "io", "read", size, path = ?path);
/// let _span = tracebpf::span!(format_args!("shard {size}"));
/// ```
#[macro_export]
macro_rules! span {
    (group: $group:expr, $name:expr $(, $($fields:tt)*)?) => {
        $crate::__span!($name, false, ::core::option::Option::Some(&$group), $($($fields)*)?)
    };
    ($name:expr $(, $($fields:tt)*)?) => {
        $crate::__span!($name, true, ::core::option::Option::None, $($($fields)*)?)
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __span {
    ($name:expr, $may_be_bare:expr, $group:expr, $($fields:tt)*) => {{
        const __TRACEBPF_SITE: &$crate::__private::Site = &$crate::__private::Site {
            text: ::core::concat!(
                "\x01tracebpf2S\n", ::core::file!(), "\n", ::core::line!(),
                "\n(", ::core::stringify!($name), ")\n\0"
            ),
            source: ::core::stringify!($name),
        };
        const __TRACEBPF_IS_BARE: bool = $may_be_bare && __TRACEBPF_SITE.holds_name();
        if $crate::enabled() {
            $crate::__private::rarely();
            let arguments = $crate::__fields!([] $($fields)*);
            let guard = if __TRACEBPF_IS_BARE {
                $crate::Guard::begin(__TRACEBPF_SITE)
            } else {
                $crate::Guard::begin_named(__TRACEBPF_SITE, &$name, $group)
            };
            $crate::__private::annotate(&arguments);
            guard
        } else {
            $crate::Guard::untraced(__TRACEBPF_SITE)
        }
    }};
}

/// An [`AsyncSpan`](crate::AsyncSpan), for work that awaits or crosses threads. It is written like
/// [`span!`].
///
/// ```
/// # async fn serve(id: u64) {
/// tracebpf::async_span!("request", id).wrap(async { /* ... */ }).await;
/// # }
/// ```
#[macro_export]
macro_rules! async_span {
    (group: $group:expr, $name:expr $(, $($fields:tt)*)?) => {
        $crate::async_span!(@ $name, ::core::option::Option::Some(&$group), $($($fields)*)?)
    };
    (@ $name:expr, $group:expr, $($fields:tt)*) => {
        if $crate::enabled() {
            let arguments = $crate::__fields!([] $($fields)*);
            $crate::AsyncSpan::begin(&$name, $group, &arguments)
        } else {
            $crate::AsyncSpan::untraced()
        }
    };
    ($name:expr $(, $($fields:tt)*)?) => {
        $crate::async_span!(@ $name, ::core::option::Option::None, $($($fields)*)?)
    };
}

/// Puts values on the innermost span: `annotate!(rows = 3, error = %error)`.
#[macro_export]
macro_rules! annotate {
    ($($fields:tt)*) => {
        if $crate::enabled() {
            $crate::__private::annotate(&$crate::__fields!([] $($fields)*));
        }
    };
}

/// Marks a point in time: `instant!("cache miss", key)`.
#[macro_export]
macro_rules! instant {
    ($name:expr $(, $($fields:tt)*)?) => {
        if $crate::enabled() {
            $crate::__private::instant(&$name, &$crate::__fields!([] $($($fields)*)?));
        }
    };
}

/// A line of data inside the current span, written as for `format!`.
#[macro_export]
macro_rules! log {
    ($($format:tt)*) => {
        if $crate::enabled() {
            $crate::__private::log(&::core::format_args!($($format)*));
        }
    };
}

/// A plotted number: `counter!("queue", queue.len())`. A value that is no number is logged instead.
#[macro_export]
macro_rules! counter {
    ($name:expr, $value:expr $(,)?) => {
        if $crate::enabled() {
            $crate::__private::counter(&$name, $crate::Value::argument(&$value));
        }
    };
}

/// Turns `a, ?b, %c, d.e = 1, f = ?x, g = %y` into an array of keys and arguments.
#[doc(hidden)]
#[macro_export]
macro_rules! __fields {
    ([$($done:expr,)*]) => {
        [$($done),*]
    };
    ([$($done:expr,)*] $($key:ident).+ = ?$value:expr $(, $($rest:tt)*)?) => {
        $crate::__fields!(
            [$($done,)*] $($key).+ = ::core::format_args!("{:?}", $value), $($($rest)*)?
        )
    };
    ([$($done:expr,)*] $($key:ident).+ = %$value:expr $(, $($rest:tt)*)?) => {
        $crate::__fields!(
            [$($done,)*] $($key).+ = ::core::format_args!("{}", $value), $($($rest)*)?
        )
    };
    ([$($done:expr,)*] $($key:ident).+ = $value:expr $(, $($rest:tt)*)?) => {
        $crate::__fields!(
            [$($done,)* (::core::stringify!($($key).+), $crate::Value::argument(&$value)),]
            $($($rest)*)?
        )
    };
    ([$($done:expr,)*] ?$($key:ident).+ $(, $($rest:tt)*)?) => {
        $crate::__fields!([$($done,)*] $($key).+ = ?$($key).+, $($($rest)*)?)
    };
    ([$($done:expr,)*] %$($key:ident).+ $(, $($rest:tt)*)?) => {
        $crate::__fields!([$($done,)*] $($key).+ = %$($key).+, $($($rest)*)?)
    };
    ([$($done:expr,)*] $($key:ident).+ $(, $($rest:tt)*)?) => {
        $crate::__fields!([$($done,)*] $($key).+ = $($key).+, $($($rest)*)?)
    };
}
